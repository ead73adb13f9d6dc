/*
 * All the BPF programs. They are compiled as one unit because they share their maps, and a session
 * loads only those that it needs. They use only what Linux 6.1 has.
 */
#include "daemon/bpf/core/kernel_names.h"
#include "daemon/bpf/core/membership.h"
#include "daemon/bpf/runtimes/php.h"
#include "daemon/bpf/runtimes/python.h"
#include "daemon/bpf/runtimes/ruby.h"
#include "daemon/bpf/runtimes/v8.h"
#include "daemon/bpf/sources/clock.h"
#include "daemon/bpf/sources/counter.h"
#include "daemon/bpf/sources/heap_probes.h"
#include "daemon/bpf/sources/irqs.h"
#include "daemon/bpf/sources/memory.h"
#include "daemon/bpf/sources/off_cpu.h"
#include "daemon/bpf/sources/probe.h"
#include "daemon/bpf/sources/syscalls.h"
#include "daemon/bpf/sources/tracepoint.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";
