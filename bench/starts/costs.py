"""What a job costs beyond its start: edits to a mount, syncs, and memory that is touched or freed."""

import os
import time
from pathlib import Path

from measures import Samples, interleave, milliseconds, output_of, pool, running
from processes import family, memory
from rig import MEMORY_MIB, Command, Rig

MIB = 1 << 20
FREED_MIB = 128
SECONDS_TO_GIVE_BACK = 30


def fill(folder: Path, files: int, size: int) -> Path:
    block = os.urandom(size)
    for n in range(files):
        (folder / str(n // 100)).mkdir(parents=True, exist_ok=True)
        (folder / f"{n // 100}/file-{n}").write_bytes(block)
    return folder


def edits(rig: Rig, rounds: int) -> Samples:
    tree = fill(rig.folder / "edited", 10_000, 130 * MIB // 10_000)
    commands = {
        f"{state}{mode}": rig.run("-v", f"{tree}:/work{mode.replace(':', '-')}{mode}", "echo", state)
        for mode in ("", ":rw")
        for state in ("after an edit", "unchanged")
    }

    def start(command: Command) -> float:
        if command[-1] != "unchanged":
            (tree / "50/file-5000").write_text(str(time.time()))
            time.sleep(0.1)
        return milliseconds(command)

    return interleave(commands, rounds, start)


def syncs(rig: Rig, _: int) -> Samples:
    """What the pool and mayfly-writeback read, in KiB, after a task has written 32 MiB in 32 files."""
    (rig.folder / "synced").mkdir()
    samples: Samples = {}
    with pool(rig, [{"count": 0}]) as pid:

        def bytes_read() -> int:
            return int(Path(f"/proc/{pid}/io").read_text().split()[1])

        output_of(rig.client("create", "--name=synced", "-v", f"{rig.folder}/synced:/work:rw", "-w", "/work"))
        output_of(rig.client("exec", "synced", "sh", "-c", "yes | head -c 32M | split -b 1M"))
        for name in "first sync", "sync with nothing new":
            before = bytes_read()
            samples[f"{name}, ms"] = [milliseconds(rig.client("sync", "synced"))]
            samples[name] = [(bytes_read() - before) / 1024]
    return samples


def fresh_memory(rig: Rig, rounds: int) -> Samples:
    script = f"""import mmap, time
began = time.perf_counter()
pages = mmap.mmap(-1, {FREED_MIB * MIB}, mmap.MAP_PRIVATE | mmap.MAP_POPULATE)
print(1000 * (time.perf_counter() - began))"""
    commands = {
        "clone": rig.run("python3", "-Sc", script),
        "booted": rig.run("--cold", "python3", "-Sc", script),
    }
    return interleave(commands, min(rounds, 5), lambda command: float(output_of(command)))


def scratch_mib(vmm: int) -> float:
    """The scratch disk is the largest file that the VMM has open."""
    files = [fd.stat() for fd in Path(f"/proc/{vmm}/fd").iterdir()]
    return max(files, key=lambda status: status.st_size).st_blocks * 512 / MIB


def freed(rig: Rig, _: int) -> Samples:
    """In MiB. Each task has just freed what it took when it says so."""
    tasks = {
        "memory": f"dd if=/dev/zero of=/dev/null bs={FREED_MIB}M count=1 status=none",
        "disk": f"dd if=/dev/zero of=/file bs=1M count={FREED_MIB} conv=fsync status=none; rm /file",
    }
    samples: Samples = {}
    for name, task in tasks.items():
        with running(rig.run("sh", "-c", f"{task}; echo freed; exec sleep 1000"), b"freed") as cli:
            pids = family(cli)
            for when, pause in ("at once", 0), ("later", SECONDS_TO_GIVE_BACK):
                time.sleep(pause)
                private = sum(memory(pid, MEMORY_MIB).private for pid in pids)
                samples[f"{name} {when}"] = [private if name == "memory" else scratch_mib(pids[-1])]
    return samples
