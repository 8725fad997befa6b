"""Counts that carry over to hardware. They cover the whole machine, so keep it quiet."""

import ctypes
import os
import struct
import subprocess
from pathlib import Path

TRACING = Path("/sys/kernel/tracing")
TRACEPOINTS = {"vm_exits": "kvm/kvm_exit", "system_calls": "raw_syscalls/sys_enter"}
SYS_PERF_EVENT_OPEN = 298
PERF_TYPE_TRACEPOINT = 2
PERF_FLAG_FD_CLOEXEC = 8


def open_counter(tracepoint: str, cpu: int) -> int:
    number = int((TRACING / "events" / tracepoint / "id").read_text())
    attributes = struct.pack("<IIQ48x", PERF_TYPE_TRACEPOINT, 64, number)
    libc = ctypes.CDLL(None, use_errno=True)
    fd = int(libc.syscall(SYS_PERF_EVENT_OPEN, attributes, -1, cpu, -1, PERF_FLAG_FD_CLOEXEC))
    if fd < 0:
        raise OSError(ctypes.get_errno(), f"cannot count {tracepoint}")
    return fd


def page_faults() -> int:
    """Unlike perf's count, this has the faults that KVM takes for a guest."""
    return int(Path("/proc/vmstat").read_text().split("\npgfault ")[1].split()[0])


def count_to_first_output(command: list[str]) -> dict[str, int]:
    """The command prints "hi", perhaps after its kernel's warnings."""
    if not (TRACING / "events").exists():
        subprocess.run(["mount", "-t", "tracefs", "tracefs", TRACING], check=True)
    cpus = os.sched_getaffinity(0)
    faults = page_faults()
    counters = {name: [open_counter(point, cpu) for cpu in cpus] for name, point in TRACEPOINTS.items()}
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        assert process.stdout and any(line.strip() == b"hi" for line in process.stdout), command
        counts = {
            name: sum(int.from_bytes(os.read(fd, 8), "little") for fd in fds)
            for name, fds in counters.items()
        }
        counts["page_faults"] = page_faults() - faults
        process.communicate()
    for fds in counters.values():
        for fd in fds:
            os.close(fd)
    return counts
