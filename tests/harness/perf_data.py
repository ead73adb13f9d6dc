"""Makes up perf.data files, in the pipe form, with registers and stacks that a test chooses."""

import struct

MMAP, COMM, SAMPLE, ATTR, FEATURE = 1, 3, 9, 64, 80
FEATURE_ARCH = 6
USER_MODE = 2
TID, TIME, REGS_USER, STACK_USER = 1 << 1, 1 << 2, 1 << 12, 1 << 13
SAMPLE_ID_ALL = 1 << 18
PID = 100

# In the order of asm/perf_regs.h, and which of its registers they are.
X86_REGISTERS = "ax bx cx dx si di bp sp pc r8 r9 r10 r11 r12 r13 r14 r15".split()
ARM64_REGISTERS = [f"x{number}" for number in range(31)] + ["sp", "pc"]
LAYOUTS = {"x86_64": (X86_REGISTERS, 0xff01ff), "aarch64": (ARM64_REGISTERS, (1 << 33) - 1)}


def _padded(text):
    return text.encode() + bytes(8 - len(text.encode()) % 8)


class PerfData:
    def __init__(self, arch="x86_64"):
        self.names, mask = LAYOUTS.get(arch, LAYOUTS["x86_64"])
        self.bytes = bytearray(b"PERFILE2" + struct.pack("<Q", 16))
        self.time = 1_000_000
        self.add(ATTR, struct.pack("<IIQQQQQ32xQQ", 1, 96, 0, 1000,
                                   TID | TIME | REGS_USER | STACK_USER, 0, SAMPLE_ID_ALL, mask, 0))
        self.feature(FEATURE_ARCH, struct.pack("<I", len(_padded(arch))) + _padded(arch))
        self.add(COMM, struct.pack("<II", PID, PID) + _padded("made-up") + self._stamp())

    def add(self, kind, body=b""):
        self.bytes += struct.pack("<IHH", kind, USER_MODE, 8 + len(body)) + body

    def feature(self, number, data=b""):
        self.add(FEATURE, struct.pack("<Q", number) + data)

    def map(self, start, end, offset, path):
        self.add(MMAP, struct.pack("<IIQQQ", PID, PID, start, end - start, offset) + _padded(path)
                 + self._stamp())

    def sample(self, registers, stack):
        values = [registers.get(name, 0) for name in self.names]
        size = struct.pack("<Q", len(stack))
        self.add(SAMPLE, self._stamp() + struct.pack(f"<Q{len(values)}Q", 2, *values)
                 + size + stack + size)

    def _stamp(self):
        self.time += 1000
        return struct.pack("<IIQ", PID, PID, self.time)
