/* The generated view of the BPF programs, their maps and their variables: struct programs. */
#pragma once

#include "daemon/wire/bpf_maps.h"
#include "daemon/wire/clock.h"
#include "daemon/wire/descriptors.h"
#include "daemon/wire/probes.h"

/* It uses the structures above without including them. */
#include "daemon/bpf/programs.skel.h"

static inline void select_program(struct bpf_program *program)
{
	bpf_program__set_autoload(program, true);
}
