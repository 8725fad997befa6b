"""The host's work for a repository of 200,000 files, beside git's. It needs no VM and no emulator."""

import os
import resource
import shutil
import subprocess
from collections import defaultdict
from pathlib import Path

from measures import Samples

FILES = 200_000


def make_repository(folder: Path, files: int, size: int) -> None:
    """One commit, checked out, with 100 files in each folder."""
    subprocess.run(["git", "init", "-q", "-b", "main", folder], check=True)
    with subprocess.Popen(
        ["git", "-c", "core.compression=0", "fast-import", "--quiet"], cwd=folder, stdin=subprocess.PIPE
    ) as git:
        assert git.stdin
        git.stdin.write(b"commit refs/heads/main\ncommitter B <b@example.test> 0 +0000\ndata 0\n")
        for n in range(files):
            text = (b"line of file %d\n" % n * size)[:size]
            git.stdin.write(
                b"M 644 inline src/%d/%d/file-%d.c\ndata %d\n%s\n" % (n // 5000, n // 100, n, size, text)
            )
    subprocess.run(["git", "reset", "-q", "--hard"], cwd=folder, check=True)


def cpu_milliseconds(command: list[str]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return 1000 * (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)


def large_tree(prefix: Path, folder: Path, rounds: int) -> Samples:
    tree, programs, home = folder / "tree", folder / "bin", folder / "home"
    make_repository(tree, FILES, 500)
    programs.mkdir()
    shutil.copy(prefix / "bin/mayfly-writeback", programs)
    prepare = shutil.copy(prefix.parent / "build/workspace/prepare-mount", programs)
    os.environ["MAYFLY_HOME"] = str(home)
    read_only, writable = [prepare, f"{tree}:/ro"], [prepare, f"{tree}:/rw:rw"]
    commands = {
        "git status": ["git", "-C", str(tree), "status", "--short"],
        "mayfly after an edit": read_only,
        "mayfly after an edit, :rw": writable,
        "mayfly unchanged": read_only,
    }
    samples: Samples = defaultdict(list)
    # In the first rounds the mounts are packed, and git's index settles.
    for done in range(rounds + 2):
        (tree / "src/7/350/file-35000.c").write_text(f"edit {done}\n")
        for name, command in commands.items():
            (home / "bench.jsonl").unlink(missing_ok=True)
            samples[name].append(cpu_milliseconds(command))
        samples["log of the mount, KiB"].append((home / "bench.jsonl").stat().st_size / 1024)
    return {name: values[2:] for name, values in samples.items()}
