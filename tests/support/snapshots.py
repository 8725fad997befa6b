"""Reads and forges the fields of a state file that tests need. vmm/vm_state.cpp has the layout."""

import struct
import zlib

HEADER_SIZE, STAMP_SIZE, CHIPSET_SIZE, REGISTERS_SIZE = 20, 4 + 16, 1576, 2072
XCRS_IN_REGISTERS = 464
TSC = 0x10


class State:
    def __init__(self, snapshot):
        self.memory = snapshot[1]
        self.bytes = bytearray(snapshot[0].read_bytes())
        at = HEADER_SIZE + 4 + self.count(HEADER_SIZE) + STAMP_SIZE + CHIPSET_SIZE
        self.saved_at = at - 8  # the place of the host's time
        self.counters = []  # and of each vCPU's TSC
        self.xcr_counts = []  # and of the number of its extended control registers
        vcpus, at = self.count(at), at + 4
        self.leaves = range(at + 4, at + 4 + 40 * self.count(at), 40)  # of the first vCPU's CPUID
        for _ in range(vcpus):
            at += 4 + 40 * self.count(at)
            self.tsc_hz = 1000 * self.count(at + 4)
            self.xcr_counts.append(at + XCRS_IN_REGISTERS)
            at += REGISTERS_SIZE
            at += 4 + self.count(at)
            msrs = range(at + 4, at + 4 + 16 * self.count(at), 16)
            self.counters += [msr + 8 for msr in msrs if self.count(msr) == TSC]
            at = msrs.stop

    def count(self, at):
        return struct.unpack_from("<I", self.bytes, at)[0]

    def __getitem__(self, at):
        return struct.unpack_from("<Q", self.bytes, at)[0]

    def __setitem__(self, at, value):
        struct.pack_into("<Q", self.bytes, at, value)

    def add_feature(self, leaf, ecx):
        (at,) = [at + 20 for at in self.leaves if self.count(at) == leaf]
        struct.pack_into("<I", self.bytes, at, self.count(at) | ecx)

    def save(self, path):
        """The snapshot with these bytes as its state file, under a checksum that fits them."""
        struct.pack_into("<I", self.bytes, 16, zlib.crc32(self.bytes[HEADER_SIZE:]))
        path.write_bytes(self.bytes)
        return path, self.memory
