/* The program that names a kernel address for the worker. */
#pragma once

#include "daemon/bpf/core/kernel.h"
#include "daemon/wire/kernel_query.h"

/* A helper cannot write to a context, and the stack is too small. Only one thread asks. */
static __u64 address_text[KERNEL_QUERY_WORDS];

/* The worker runs this, and learns no more than kallsyms would tell it. */
SEC("syscall")
int name_address(struct kernel_query *query)
{
	static const char format[] = "%pS";
	__u64 address = query->address;

	bpf_snprintf((char *)address_text, sizeof(address_text), format, &address, sizeof(address));
#pragma unroll
	for (int i = 0; i < KERNEL_QUERY_WORDS; i++)
		query->text[i] = address_text[i];
	return 0;
}
