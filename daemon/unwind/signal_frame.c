#include "daemon/unwind/signal_frame.h"

#include "daemon/unwind/memory.h"

/* Where struct sigcontext's registers lie in each kernel's struct rt_sigframe. */
#define X86_REGISTERS_OFFSET 40
#define ARM64_REGISTERS_OFFSET (128 + 176 + 8)

bool signal_frame_read(const struct snapshot *snapshot, uint64_t sp, struct registers *ret)
{
	static const uint8_t x86_order[] = { 8,       9,       10,      11,      12,      13,
					     14,      15,      X86_RDI, X86_RSI, X86_RBP, X86_RBX,
					     X86_RDX, X86_RAX, X86_RCX, X86_RSP };
	bool is_x86 = snapshot->machine == MACHINE_X86_64;
	uint64_t slot = sp + (is_x86 ? X86_REGISTERS_OFFSET : ARM64_REGISTERS_OFFSET), value;

	ret->known = 0;
	for (unsigned i = 0; i < abi_of(snapshot->machine)->register_count; i++, slot += 8) {
		if (!snapshot_read(snapshot, slot, &value))
			return false;
		registers_set(ret, is_x86 ? x86_order[i] : i, value);
	}
	return snapshot_read(snapshot, slot, &ret->pc);
}
