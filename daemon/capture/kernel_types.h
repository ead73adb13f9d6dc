/*
 * Gives libbpf only the kernel's types that our programs name. Left alone, it makes two copies of
 * all 6 MB, and searches them once for each of ours, which takes longer than the verifier does.
 */
#pragma once

#include <bpf/libbpf.h>

/* Call it before opening an object for kernel_types_supply(). */
void kernel_types_prepare(void);

/*
 * Writes the types that @object relocates against to @fd, which its btf_custom_path must name, and
 * tells each tracing program that is to load where it attaches.
 */
int kernel_types_supply(struct bpf_object *object, int fd);
