"""Processes killed at random moments, a full disk and too few descriptors, under `mayfly run`."""

import contextlib
import os
import random
import shutil
import signal
import subprocess
import time

import pytest
from support import PATIENCE, wait_until
from support.cli import mayfly, processes_naming
from support.images import file, tar

FILES = 20
REWRITE = "for f in /w/*; do echo new >$f; done"
KILLS = int(os.environ.get("MAYFLY_TEST_KILLS") or 5)


def reset(folder):
    folder.mkdir(exist_ok=True)
    for number in range(FILES):
        (folder / str(number)).write_text("old\n")


def contents(folder):
    assert sorted(os.listdir(folder)) == sorted(map(str, range(FILES)))
    return {path.read_text() for path in folder.iterdir()}


def descendant(pid, depth):
    for _ in range(depth):
        with open(f"/proc/{pid}/task/{pid}/children") as children:
            pid = int(children.read().split()[0])
    return pid


@pytest.mark.parametrize("depth", [0, 1, 2], ids=["cli", "jailer", "vmm"])
def test_a_kill_at_any_moment_damages_nothing_and_leaves_nothing(mayfly, depth):
    source = mayfly.cwd / "w"
    words = ["run", "-v", "w:/w:rw", "sh", "-c", REWRITE]
    mayfly("run", "true")
    reset(source)
    began = time.monotonic()
    mayfly(*words)
    length = time.monotonic() - began

    moments = random.Random(depth)
    for step in range(KILLS):
        reset(source)
        task = mayfly.start(*words, text=True)
        time.sleep(length * (step + moments.random()) / KILLS)
        with contextlib.suppress(OSError, IndexError):
            os.kill(descendant(task.pid, depth), signal.SIGKILL)
        stderr = task.communicate(timeout=PATIENCE)[1]
        if task.returncode == 0:
            assert contents(source) == {"new\n"}
        elif depth > 0:
            assert (task.returncode, contents(source)) == (125, {"old\n"})
            assert stderr.startswith("mayfly: ")
        wait_until(lambda: processes_naming(str(mayfly.home / "run")) == [], "the jailer to end")
        mayfly("gc")
        for journal in source.glob(".mayfly-writeback-*"):
            assert depth == 0
            shutil.rmtree(journal)
        assert contents(source) <= {"old\n", "new\n"}
        wait_until(lambda: mayfly("gc") and mayfly.leftovers() == [], "the sweep")


@pytest.fixture
def small_disk(tmp_path):
    folder = tmp_path / "small"
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2M", "small", folder], check=True)
    yield folder
    subprocess.run(["umount", folder], check=True)


def test_a_full_disk_in_write_back_leaves_the_source_whole_and_keeps_the_work(mayfly, small_disk):
    reset(small_disk)
    done = mayfly.sh(f"{REWRITE}; head -c 3M /dev/zero >/w/big", "-v", f"{small_disk}:/w:rw", status=125)
    assert "no space left" in done.stderr and contents(small_disk) == {"old\n"}
    (kept,) = mayfly.home.glob("kept/*")
    assert str(kept) in done.stderr and (kept / "w/big").stat().st_size == 3 << 20


def test_a_full_disk_in_packing_a_snapshot_or_an_import_leaves_no_part(mayfly, small_disk):
    (mayfly.cwd / "big").write_bytes(b"x" * (3 << 20))
    (mayfly.cwd / "big.tar").write_bytes(tar(file("big", b"x" * (3 << 20))))
    for variable, words in [
        ("MAYFLY_CACHE_DIR", ["run", "-v", "big:/big", "true"]),
        ("MAYFLY_CACHE_DIR", ["run", "-m", "64M", "true"]),
        ("MAYFLY_HOME", ["image", "import", "--name", "big", "big.tar"]),
    ]:
        done = mayfly(*words, env={variable: str(small_disk)}, status=125)
        assert "no space left" in done.stderr
        assert [path for path in small_disk.rglob("*") if path.is_file() and path.stat().st_size] == []
    assert mayfly.leftovers() == []


def test_too_few_descriptors_at_any_step(mayfly):
    source = mayfly.cwd / "w"
    mayfly("run", "true")
    templates = sorted((path, path.stat().st_ino) for path in mayfly.cache.glob("templates/*/state"))
    for limit in range(4, 100, 2):
        reset(source)
        mayfly.wrapper = ["prlimit", f"--nofile={limit}:"]
        done = mayfly.sh(REWRITE, "-v", "w:/w:rw", status=None)
        assert mayfly.leftovers() == []
        if done.returncode == 0:
            break
        assert (done.returncode, contents(source)) == (125, {"old\n"})
        assert "too many open files" in done.stderr
    assert contents(source) == {"new\n"}
    assert templates == sorted((path, path.stat().st_ino) for path in mayfly.cache.glob("templates/*/state"))
