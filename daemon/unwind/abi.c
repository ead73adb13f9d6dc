#include "daemon/unwind/abi.h"

static const struct abi x86_64 = {
	.machine = MACHINE_X86_64,
	.register_count = 16,
	.stack_pointer = X86_RSP,
	.frame_pointer = X86_RBP,
	.return_column = X86_RIP,
	.call_pushes = 8,
	.callee_saved = REGISTER_BIT(X86_RBX) | REGISTER_BIT(X86_RBP) | 0xf000, /* r12 to r15 */
};

static const struct abi arm64 = {
	.machine = MACHINE_ARM64,
	.register_count = 32,
	.stack_pointer = ARM64_SP,
	.frame_pointer = ARM64_FP,
	.return_column = ARM64_LR,
	.callee_saved = REGISTER_BIT(ARM64_LR) - REGISTER_BIT(19),
};

const struct abi *abi_of(enum machine machine)
{
	if (machine == MACHINE_X86_64)
		return &x86_64;
	return machine == MACHINE_ARM64 ? &arm64 : NULL;
}
