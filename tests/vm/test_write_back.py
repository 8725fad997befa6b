"""Write-back when disks fill, processes die and sandboxes meet: nothing is damaged, and nothing is lost."""

import concurrent.futures
import os
import random
import signal
import subprocess
import time
from pathlib import Path

import pytest
from support import TIMEOUT, wait_until
from support.cli import Mayfly, mayfly, mayfly_as_user
from support.pool import Pool, pool, writable
from support.working_set import logged_changes, shell
from support.write_back import children_of, fill_up, small_disk_at, stopped_writer, texts_in

COPY_OVER = "for f in /w/*; do cp /in/data $f; done"


@pytest.fixture
def crowded(mayfly, tmp_path):
    """Twelve files for the task to overwrite, with more data than the guest's memory holds."""
    shell(mayfly, "mkdir in w; for n in $(seq 12); do echo old > w/$n; done")
    (mayfly.cwd / "in/data").write_bytes(random.Random(1).randbytes(8 << 20))
    mayfly.env["MAYFLY_RUN_DIR"] = str(tmp_path / "small")
    return ("run", "-m", "96M", "-v", "in:/in", "-v", "w:/w:rw", "--", "sh", "-c")


def test_nothing_is_applied_from_a_guest_whose_disk_failed(mayfly, crowded, tmp_path):
    with small_disk_at(tmp_path / "small", "16M") as disk:
        done = mayfly(*crowded, f"{COPY_OVER}; true", status=125)
    assert set(texts_in(mayfly.cwd / "w").values()) == {"old\n"}
    assert str(disk) in done.stderr and "no space left" in done.stderr
    (end,) = mayfly.records("end")
    assert end["writeback"] == "lost" and str(disk) in end["error"]
    assert not mayfly.records("file_out") and list(mayfly.home.glob("kept/*/w/*"))


def test_a_vm_waits_for_room_on_the_host_and_goes_on(mayfly, crowded, tmp_path):
    with small_disk_at(tmp_path / "small", "32M") as disk:
        (disk / "filler").write_bytes(bytes(26 << 20))
        with mayfly.start(
            *crowded, "cp /in/data /w/1; sync /w/1; sync; echo 3 >/proc/sys/vm/drop_caches"
        ) as task:
            wait_until(lambda: os.statvfs(disk).f_bavail == 0 or task.poll() is not None, "the disk to fill")
            time.sleep(1)
            assert task.poll() is None
            (disk / "filler").unlink()
            (said,) = task.communicate(timeout=TIMEOUT)[1].decode().splitlines()
            assert said.startswith(f"mayfly: warning: this sandbox may write 2 GiB, but {disk} has only ")
            assert task.returncode == 0
    shell(mayfly, "cmp in/data w/1")


def test_renames_and_holes_cost_no_disk_quota(mayfly):
    shell(
        mayfly,
        "mkdir -p w/data/in w/src; cd w; echo old > src/main.py; echo a > data/linked; ln data/linked twin",
    )
    big = random.Random(2).randbytes(24 << 20)
    for name in ("data/in/big", "single"):
        (mayfly.cwd / "w" / name).write_bytes(big)
    script = """
        cd /w; mv data dataset; mv single dataset/in/other; chmod 600 dataset/in/big; echo new >> src/main.py
        echo b >> twin; echo start > sparse; truncate -s 64M sparse; echo end >> sparse
    """
    mayfly.sh("set -e\n" + script, "-v", "w:/w:rw", "--disk", "16M")
    assert shell(mayfly, "cd w; ls; cat src/main.py dataset/linked; stat -c %a dataset/in/big").split() == [
        *("dataset", "sparse", "src", "twin", "old", "new", "a", "b", "600")
    ]
    assert all((mayfly.cwd / "w/dataset/in" / name).read_bytes() == big for name in ("big", "other"))
    sparse = mayfly.cwd / "w/sparse"
    assert (
        sparse.read_bytes() == b"start\n".ljust(64 << 20, b"\0") + b"end\n" and sparse.stat().st_blocks < 100
    )


def test_changes_come_back_past_a_state_folder_that_is_too_small_for_them(mayfly):
    with small_disk_at(mayfly.home, "2M"):
        script = "cd /w; echo a > a; seq 600000 > big; echo z > z"
        mayfly.sh(script, "-v", "w:/w:rw", env={"MAYFLY_RUN_DIR": str(mayfly.cwd.parent / "run")})
        assert sorted(logged_changes(mayfly)) == ["/w/a", "/w/big", "/w/z"]
    assert shell(mayfly, "cd w; ls -A; cat a z; seq 600000 | cmp - big") == "a\nbig\nz\na\nz\n"


def test_an_ordinary_user_is_refused_a_source_that_cannot_be_written_and_loses_only_a_foreign_folder(
    mayfly_as_user,
):
    cli = mayfly_as_user
    owner = cli.cwd.stat().st_uid
    shell(cli, f"mkdir -p foreign w/foreign; echo old | tee w/a w/foreign/f w/z; chown {owner} w w/a w/z")
    done = cli.sh("echo ran", "-v", "foreign:/w:rw", status=125)
    assert done.stdout == "" and "cannot write changes back in" in done.stderr
    done = cli.sh("cd /w; echo new | tee a foreign/f z", "-v", "w:/w:rw", status=125)
    assert "/w/foreign/f: cannot change it: permission denied" in done.stderr
    assert shell(cli, f"cat w/a w/foreign/f w/z {cli.home}/kept/*/w/foreign/f") == "new\nold\nnew\nnew\n"


def test_a_read_only_filesystem_is_refused_before_the_task(mayfly):
    with small_disk_at(mayfly.cwd / "w", "1M,ro"):
        done = mayfly.sh("echo ran", "-v", "w:/w:rw", status=125)
    assert done.stdout == "" and "read-only file system" in done.stderr


@pytest.mark.parametrize("finisher", [("gc",), ("run", "true")], ids=lambda words: words[0])
def test_a_killed_write_back_is_finished_and_logged(mayfly, finisher):
    source = mayfly.cwd / "w"
    source.mkdir()
    for number in range(600):
        (source / str(number)).write_text("old\n")
    words = ("run", "--log=run.log", "-v", "w:/w:rw", "sh", "-c", "for f in /w/*; do echo new >$f; done")
    with mayfly.start(*words, env={"MAYFLY_FAILPOINTS": "stop@rename:2"}) as task:
        writer = stopped_writer(task)
        status = Path(f"/proc/{writer}/status").read_text()
        assert (
            "Seccomp:\t2" in status and "NoNewPrivs:\t1" in status and "CapEff:\t000000000000001b" in status
        )
        assert "Max data size             unlimited" not in Path(f"/proc/{writer}/limits").read_text()
        task.kill()
        task.wait()
        os.kill(writer, signal.SIGKILL)
    assert shell(mayfly, "cat w/* | grep -c new") == "1\n"
    assert "finished an interrupted write-back" in mayfly(*finisher).stderr
    assert texts_in(source) == {str(number): "new\n" for number in range(600)}
    log = (mayfly.cwd / "run.log").read_text()
    assert (log.count('"file_out"'), log.count('"writeback_resumed"')) == (600, 1)
    assert all(f'"writeback_{layer}"' in log for layer in ("seccomp", "memory_limit", "landlock"))
    mayfly("log", "run.log")


def test_two_sandboxes_write_into_one_new_folder_at_once(pool, tmp_path):
    boxes = [pool.create(**writable(tmp_path / "w")) for _ in range(2)]
    for number, box in enumerate(boxes):
        box.sh(f"for n in $(seq 50); do mkdir $n; echo {number} > $n/{number}; done")
    with concurrent.futures.ThreadPoolExecutor() as threads:
        reports = list(threads.map(lambda box: box("POST", "/sync"), boxes))
    assert reports == [{"writeback": "complete", "changes": "applied", "changes_at": None, "notes": []}] * 2
    assert len(list(tmp_path.glob("w/*/[01]"))) == 100
    for box in boxes:
        box("DELETE")


def test_an_upload_replaces_a_file_whole_or_not_at_all(pool, tmp_path):
    policy = writable(tmp_path / "w")
    for name in ("w/f", "w/g", "single"):
        (tmp_path / name).write_text("old\n")
    (tmp_path / "w/f").chmod(0o750)
    os.link(tmp_path / "w/g", tmp_path / "w/twin")
    box = pool.create(**policy | {"mounts": [*policy["mounts"], f"{tmp_path}/single:/single:rw"]})
    for path in ("/w/f", "/w/g", "/single"):
        box("PUT", f"/files?path={path}", b"new\n", status=204)
    for path in ("/w/f", "/w/g", "/single", "/w/more/new"):
        with pool.send("PUT", f"{box.target}/files?path={path}", b"0123456789", length=1000):
            box.sh("true")
    with pool.send("PUT", f"{box.target}/files?path=/w/f", b"0123456789", length=1000):
        box.sh("true")
        assert box("DELETE")["writeback"] == "complete"
    assert texts_in(tmp_path / "w") == dict.fromkeys(["f", "g", "twin"], "new\n")
    assert (tmp_path / "single").read_text() == "new\n" and (tmp_path / "w/f").stat().st_mode & 0o777 == 0o750


def test_a_conflict_ends_when_the_hosts_version_is_copied_in(pool, tmp_path):
    client = Mayfly(tmp_path)
    client.env["MAYFLY_POOL"] = str(pool.socket)
    shell(client, "mkdir -p w/d; echo old | tee w/f w/d/g")
    box = pool.create(**writable(client.cwd / "w"))
    box.sh("echo guest > f; mv d e")
    shell(client, "echo host > w/f")
    client("sync", box.id, status=125)
    client("cp", "w/f", f"{box.id}:/w/f")
    box.sh("echo more >> f; mv e d")
    client("sync", box.id)
    assert client("rm", box.id).stderr == ""
    assert shell(client, "cd w; ls; cat f d/g") == "d\nf\nhost\nmore\nold\n"
    assert len(list(pool.mayfly.home.glob(f"kept/{box.id}*"))) == 1


def test_a_state_disk_that_is_full_for_a_moment_lets_nothing_cross_unlogged(mayfly, tmp_path):
    mayfly.env["MAYFLY_RUN_DIR"] = str(tmp_path / "run")
    logs = mayfly.home / "logs"
    logs.mkdir(parents=True)
    # Only the log's disk fills, so that write-back gets as far as its records.
    with small_disk_at(logs, "1M"), Pool(mayfly) as running:
        box = running.create(**writable(tmp_path / "w"))
        box.sh("for n in $(seq 50); do echo new > $n; done")
        filler = fill_up(logs)
        report = box("POST", "/sync")
        assert report["writeback"] == "lost" and "no space left" in report["notes"][0]
        assert not os.listdir(tmp_path / "w")
        assert "no space left" in box("POST", "/exec", {"command": ["touch", "unlogged"]})["error"]
        filler.unlink()
        assert box.sh("ls | wc -l")["stdout"] == "50\n"
        assert box("POST", "/sync")["writeback"] == "complete"
        assert len(box.records("file_out")) == len(os.listdir(tmp_path / "w")) == 50
        assert box("DELETE")["exit_code"] == 0


def memory_of(pid):
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, rights = line.split()[:2]
            if rights.startswith("rw"):
                start, end = (int(number, 16) for number in span.split("-"))
                memory.seek(start)
                yield memory.read(end - start)


def test_the_pool_is_not_dumpable_and_keeps_no_secret(pool):
    values = {"SHORT": "hunter2-9f3a", "LONG": "ghp_" + random.Random(3).randbytes(30).hex()}
    secrets = [f"{name}@unused.test" for name in values]
    policy = {"allow_hosts": ["unused.test"], "secrets": secrets, "secret_values": values}
    box = pool.create(**policy)
    box("PATCH", body={"secret_values": values})
    running = pool.open(
        "POST", "/v1/run", policy | {"command": ["sh", "-c", "echo up; sleep 1000"], "stream": True}
    )
    while running.event()["event"] != "stdout":
        pass
    pool("POST", "/v1/sandboxes", policy | {"no_such_field": 1}, status=400)
    assert "not_dumpable" in box.records("start")[0]["confinement"]
    needles = [form for value in values.values() for form in (value.encode(), value.encode().hex().encode())]
    found = [needle for region in memory_of(pool.process.pid) for needle in needles if needle in region]
    running.close()
    box("DELETE")
    assert found == []


def test_the_reader_of_a_built_image_is_confined(mayfly):
    with mayfly.start(
        "image", "build", "--name=new", "--", "sh", "-c", "head -c 64M /dev/zero > /big"
    ) as build:

        def confined_reader():
            assert build.poll() is None
            for child in children_of(build.pid):
                if Path(f"/proc/{child}/comm").read_text() == "mayfly-image\n":
                    for pid in children_of(child):
                        status = Path(f"/proc/{pid}/status").read_text()
                        if "Seccomp:\t2" in status:
                            return status, Path(f"/proc/{pid}/limits").read_text()
            return None

        status, limits = wait_until(confined_reader, "the confined reader")
        assert build.wait(TIMEOUT) == 0
    assert {"seccomp", "memory_limit", "landlock"} <= set(mayfly.records("file_out")[0]["confinement"])
    assert "CapPrm:\t0000000000000000" in status
    assert f"Max data size {4 << 30} {4 << 30}" in " ".join(limits.split())


def test_what_the_task_moves_to_an_excluded_path_stays_where_it_was(mayfly):
    shell(
        mayfly,
        "mkdir -p w/docs/deep; cd w; for f in notes gone report docs/deep/page; do echo text >$f; done",
    )
    script = """cd /w; mkdir -p out/in; echo more >>notes; mv notes out/in; mv docs out; mv report report.log
        rm gone; sync; echo 2 >/proc/sys/vm/drop_caches"""
    done = mayfly.sh(script, "-v", "w:/w:rw", "--exclude=out", "--exclude=*.log")
    assert shell(mayfly, "cd w; find . -type f | sort") == "./docs/deep/page\n./notes\n./report\n"
    assert "/w/notes" in done.stderr
