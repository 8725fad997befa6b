"""Processes that are killed, a full disk and too few descriptors, under `mayfly run`."""

import contextlib
import os
import signal
import time

import pytest
from support import TIMEOUT, wait_until
from support.cli import mayfly, processes_naming
from support.images import file, tar
from support.kills import kill_moments
from support.write_back import small_disk_at, stopped_writer

FILES = 20
REWRITE = "for f in /w/*; do echo new >$f; done"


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
def test_a_kill_at_any_moment_leaves_nothing(mayfly, depth):
    mayfly("run", "true")
    began = time.monotonic()
    mayfly("run", "true")
    length = time.monotonic() - began

    hits = []
    for moment in kill_moments(depth, length, lambda: any(hits)):
        logs = mayfly.count_logs()
        task = mayfly.start("run", "true", text=True)
        time.sleep(moment)
        with contextlib.suppress(OSError, IndexError):
            os.kill(descendant(task.pid, depth), signal.SIGKILL)
        stderr = task.communicate(timeout=TIMEOUT)[1]
        hits.append(task.returncode != 0 and mayfly.count_logs() > logs)
        if task.returncode != 0 and depth > 0:
            assert task.returncode == 125 and stderr.startswith("mayfly: ")
        wait_until(lambda: processes_naming(str(mayfly.home / "run")) == [], "the jailer to end")
        wait_until(lambda: mayfly("gc") and mayfly.leftovers() == [], "the sweep")


@pytest.mark.parametrize(
    ("depth", "failpoint", "left"),
    [
        (0, "stage:1", "old"),
        (0, "plan:1", "new"),
        (0, "rename:2", "new"),
        (2, "stage:1", "old"),
        (1, "rename:2", "new"),
    ],
)
def test_a_kill_in_write_back_leaves_all_of_the_changes_or_none(mayfly, depth, failpoint, left):
    source = mayfly.cwd / "w"
    reset(source)
    # The stream is too long to wait in a socket's buffer.
    script = f"{REWRITE}; head -c 4M /dev/zero >/w/big"
    with mayfly.start(
        "run", "-v", "w:/w:rw", "sh", "-c", script, env={"MAYFLY_FAILPOINTS": f"stop@{failpoint}"}
    ) as task:
        writer = stopped_writer(task)
        os.kill(descendant(task.pid, depth), signal.SIGKILL)
        wait_until(lambda: processes_naming(str(mayfly.home / "run")) == [], "the jailer to end")
        os.kill(writer, signal.SIGCONT)
        assert task.wait(TIMEOUT) == (-signal.SIGKILL if depth == 0 else 125 if left == "old" else 0)
    wait_until(lambda: mayfly("gc") and not os.listdir(mayfly.home / "staging"), "the sweep")
    if left == "new":
        (source / "big").unlink()
    assert contents(source) == {f"{left}\n"} and mayfly.leftovers() == []


@pytest.fixture
def small_disk(tmp_path):
    with small_disk_at(tmp_path / "small", "2M") as folder:
        yield folder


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
