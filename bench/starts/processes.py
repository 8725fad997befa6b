"""What /proc says of a running sandbox's processes."""

import re
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Memory:
    """In MiB."""

    beside_guest: float  # resident, shared or not
    private: float  # anonymous pages, the guest's included


def family(pid: int) -> list[int]:
    """The process and its descendants, parents first."""
    children = [
        word for file in Path(f"/proc/{pid}/task").glob("*/children") for word in file.read_text().split()
    ]
    return [pid, *(member for child in children for member in family(int(child)))]


def memory(pid: int, guest_mib: int) -> Memory:
    total = Memory(0, 0)
    pattern = r"([^\n]*)\nSize: +(\d+).*?^Rss: +(\d+).*?^Anonymous: +(\d+).*?^VmFlags:([^\n]*)"
    maps = Path(f"/proc/{pid}/smaps").read_text()
    for heading, size, resident, anonymous, flags in re.findall(pattern, maps, re.M | re.S):
        total.private += int(anonymous) / 1024
        # A clone's RAM is many mappings: parts of its template's file, and anonymous areas between them.
        # The VMM marks all of them, and nothing else, to be left out of core dumps.
        is_guest = int(size) >= guest_mib * 1024 or ("dd" in flags.split() and " rw-p " in heading)
        if not is_guest:
            total.beside_guest += int(resident) / 1024
    return total


def wake_ups(pids: list[int]) -> dict[str, int]:
    """How often the vCPU threads, and all the others, have gone to sleep so far."""
    counts = {"vcpu": 0, "host": 0}
    for status in (file for pid in pids for file in Path(f"/proc/{pid}/task").glob("*/status")):
        fields = dict(line.split(":", 1) for line in status.read_text().splitlines())
        counts["vcpu" if "vcpu" in fields["Name"] else "host"] += int(fields["voluntary_ctxt_switches"])
    return counts
