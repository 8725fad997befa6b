#!/usr/bin/python3
"""Times `mayfly stats` over many runs, and a job that reads many files.

    bench/log.py stats [RUNS]       needs no KVM; beside jq, if that is installed
    bench/log.py reads [PREFIX...]  needs KVM; beside the builds that are installed there

Without KVM, run the second inside `mayfly emulate`, with the checkout and PREFIX shared.
"""

import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
from support import PREFIX

FILES = 10_000
ROUNDS = 7
STREAM = {"size": 0, "sha256": "e3b0" * 16}


def records_of(number: int) -> Iterator[dict[str, object]]:
    """A copy that runs one command, reads 8 of 200 files, writes one and fetches from one host."""
    command = ["sh", "-c", "git apply && python -m unittest"]
    named = {"name": f"try-{number}", "labels": {"batch": str(number // 1000)}}
    limits = {"cpus": 1, "memory": 1 << 29, "disk": 1 << 31, "pids": 512, "timeout_ms": 600_000}
    layers = ["kvm", "namespaces", "chroot", "own_uid", "no_capabilities", "rlimits", "seccomp", "cgroup"]
    yield named | {
        "event": "start",
        "version": 1,
        "command": [],
        "image": "default",
        "image_id": "ab" * 32,
        "limits": limits,
        "mounts": [{"host": "/home/ann/project", "guest": "/work", "mode": "rw"}],
        "allow_hosts": ["@pypi:read"],
        "confinement": layers,
        "logs_reads": True,
        "parent": "0" * 12,
        "state_age_ms": number,
    }
    yield {"event": "manifest", "version": 1, "of": "file_in", "pieces": ["cd" * 32]}
    yield {
        "event": "exec_start",
        "command_id": "1" * 24,
        "command": command,
        "user": "root",
        "workdir": "/work",
    }
    host = {"host": "pypi.org", "port": 443, "decision": "allow", "rule": "@pypi:read"}
    yield host | {"event": "dns", "address": "198.18.0.2"}
    yield host | {"event": "connect", "address": "192.0.2.1", "bytes_out": number, "bytes_in": 9000}
    for file in sorted(random.sample(range(200), 8)):
        yield {"event": "file_read", "path": f"/work/src/module_{file}.py"}
    streams = {"stdin": STREAM, "stdout": STREAM, "stderr": STREAM}
    yield {"event": "exec", "command": command, "exit_code": number % 2, "duration_ms": number, **streams}
    yield {"event": "file_out", "path": "/work/src/module_1.py", "change": "modified", **STREAM}
    delivery = {"writeback": "waiting", "changes": "kept", "usage": {"cpu_ms": 1, "disk_bytes": 1}}
    yield named | delivery | {"event": "end", "reason": "exit", "exit_code": 0, "lifetime_ms": number}


def measure(what: str, command: str, home: Path) -> None:
    """By GNU time, since a child of Python would count Python's own pages."""
    env = os.environ | {"MAYFLY_HOME": str(home), "PATH": f"{PREFIX}/bin:{os.defpath}", "MAYFLY_POOL": ""}
    timed = ["time", "-f", "%e %M", "sh", "-c", command]
    samples = [
        subprocess.run(timed, env=env, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        for _ in range(3)
    ]
    seconds, kib = sorted(tuple(map(float, done.stderr.split())) for done in samples)[1]
    print(f"{what:<50}{seconds:6.2f} s {kib / 1024:6.1f} MiB", flush=True)


def time_stats(home: Path, runs: int) -> None:
    (home / "logs").mkdir()
    for number in range(runs):
        start = {"time": "2026-01-01T00:00:00.000Z", "sandbox": f"{number:012x}", "event": ""}
        lines = (json.dumps(start | record, separators=(",", ":")) + "\n" for record in records_of(number))
        (home / f"logs/20260101T000000.000Z-{number:012x}.jsonl").write_text("".join(lines))
    for words in "stats", "stats --json", "stats --label batch=7", "log --list --path module_7.py":
        measure(f"{runs:,} runs: {words}", f"exec mayfly {words}", home)
    if shutil.which("jq"):
        only_reads = """jq -r 'select(.event == "file_read") | .path'"""
        measure("jq, for the reads alone", f"find $MAYFLY_HOME/logs -type f | xargs {only_reads}", home)


def time_reads(folder: Path, prefixes: list[Path]) -> None:
    """Half of the files are under 2 KiB, as in most source trees."""
    source = folder / "source"
    for number in range(FILES):
        path = source / f"{number // 100:03}/file-{number}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(random.randbytes(min(int(random.lognormvariate(7.6, 1.4)) + 1, 1 << 20)))
    job = ["run", "-v", f"{source}:/w", "--", "sh", "-c", "tar -c -C /w . | wc -c"]
    times: dict[Path, list[float]] = {prefix: [] for prefix in prefixes}
    for _ in range(ROUNDS + 1):
        for number, prefix in enumerate(prefixes):
            env = os.environ | {"MAYFLY_HOME": f"{folder}/home{number}", "MAYFLY_POOL": ""}
            began = time.perf_counter()
            subprocess.run([prefix / "bin/mayfly", *job], env=env, check=True, capture_output=True)
            times[prefix].append(time.perf_counter() - began)
    for number, (prefix, (_, *counted)) in enumerate(times.items()):
        (disk,) = folder.glob(f"home{number}/**/mounts/*/disk")
        spread = f"{statistics.median(counted):.2f} s ({min(counted):.2f} to {max(counted):.2f})"
        print(f"{prefix}: {spread}, with a disk of {disk.stat().st_size / (1 << 20):.1f} MiB")


def main(what: str, *more: str) -> None:
    random.seed(1)
    with tempfile.TemporaryDirectory(prefix="mayfly-bench-", dir="/var/tmp") as folder:
        if what == "stats":
            time_stats(Path(folder), int(more[0]) if more else 100_000)
        else:
            time_reads(Path(folder), [PREFIX, *map(Path, more)])


if __name__ == "__main__":
    main(*sys.argv[1:])
