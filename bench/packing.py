#!/usr/bin/env python3
"""Times the host's work for a mount, beside tar. Needs no KVM; run scripts/build first.

Each figure is the median of whole-process runs, with the source in the page cache.
"""

import os
import random
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

BUILD = Path(__file__).resolve().parents[1] / "build"
PROGRAM = "workspace/prepare-mount"
MIB = 1 << 20
RUNS = 5


def fill(folder: Path, count: int, size: Callable[[], int]) -> Path:
    for number in range(count):
        path = folder / f"{number // 100:03}" / f"file-{number}.dat"
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            for left in range(size(), 0, -MIB):
                file.write(random.randbytes(min(left, MIB)))
    os.sync()
    return folder


def seconds(command: list[str], output: Path | None = None) -> float:
    """Removes the output before each run."""
    times = []
    for _ in range(RUNS):
        if output:
            shutil.rmtree(output, ignore_errors=True)
            output.mkdir()
        start = time.perf_counter()
        subprocess.run(command, check=True)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def peak_mib(command: list[str], home: Path) -> float:
    """By GNU time, since a child of Python would count Python's own pages."""
    shutil.rmtree(home)
    done = subprocess.run(["time", "-f", "%M", *command], check=True, capture_output=True)
    return int(done.stderr) / 1024


def show(what: str, figure: str, target: str = "", met: bool = True) -> None:
    verdict = f"{target}: {'met' if met else 'MISSED'}" if target else ""
    print(f"{what:<50}{figure:>12}   {verdict}", flush=True)


def prepare(source: Path) -> list[str]:
    return [str(BUILD / PROGRAM), f"{source}:/data"]


def small_files(scratch: Path, home: Path) -> None:
    source = fill(scratch / "small", 50_000, lambda: random.randint(100, 4000))
    archive = scratch / "archive"
    tar = ["tar", "-cf", str(archive / "small.tar"), "-C", str(source), "."]
    plain = seconds(tar, archive)
    flushed = seconds(["sh", "-c", '"$@" && sync -d "$3"', "sh", *tar], archive)
    packed = seconds(prepare(source), home)
    show("50,000 small files: tar", f"{plain:.2f} s")
    show("50,000 small files: tar, flushed", f"{flushed:.2f} s")
    show(
        "50,000 small files: pack, hash, flush and log",
        f"{packed:.2f} s",
        "half tar's speed",
        packed <= 2 * plain,
    )
    show("50,000 small files: unchanged", f"{seconds(prepare(source)):.2f} s")


def dataset(scratch: Path, home: Path) -> None:
    source = fill(scratch / "dataset", 1024, lambda: MIB)
    show("1 GiB in 1,024 files: pack, hash, flush and log", f"{seconds(prepare(source), home):.2f} s")
    cached = seconds(prepare(source))
    show("1 GiB in 1,024 files: unchanged", f"{cached * 1000:.1f} ms", "under 50 ms", cached < 0.05)
    shutil.rmtree(source)


def memory(scratch: Path, home: Path) -> None:
    little = peak_mib(prepare(fill(scratch / "little", 1, lambda: 16 * MIB)), home)
    large = peak_mib(prepare(fill(scratch / "large", 1, lambda: 1024 * MIB)), home)
    show("peak memory, one file of 16 MiB", f"{little:.1f} MiB")
    show("peak memory, one file of 1 GiB", f"{large:.1f} MiB", "no growth", large < little + 1)


def main() -> None:
    subprocess.run(["ninja", "--quiet", "-C", str(BUILD), PROGRAM], check=True)
    random.seed(1)
    with tempfile.TemporaryDirectory(prefix="mayfly-bench-", dir="/var/tmp") as scratch:
        home = Path(scratch) / "home"
        os.environ["MAYFLY_HOME"] = str(home)
        for measure in (small_files, dataset, memory):
            measure(Path(scratch), home)


if __name__ == "__main__":
    main()
