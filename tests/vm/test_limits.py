"""Each limit, broken on purpose; and hosts that give an ordinary user more or less to enforce them with."""

import os
import subprocess
from pathlib import Path

import pytest
from support import TIMEOUT, wait_until
from support.cli import CGROUPS, ORDINARY_USER, mayfly, mayfly_as_user
from support.own_pool import folders, own_pools
from support.write_back import small_disk_at


def hits(mayfly):
    return [(record["limit"], record["reported_by"]) for record in mayfly.records("limit")]


def test_a_spin_loop_gets_its_fraction_of_a_cpu(mayfly):
    script = "echo up; while :; do :; done"
    task = mayfly.start("run", "--cpus", "0.5", "--timeout", "8s", "--", "sh", "-c", script, text=True)
    assert task.stdout.readline() == "up\n"
    cgroup = CGROUPS / f"mayfly-{mayfly.records()[0]['sandbox']}"
    assert (cgroup / "cpu.max").read_text() == "50000 100000\n"
    assert int((cgroup / "memory.max").read_text()) <= (512 + 104 + 2048) << 20
    assert "slowed to 0.5 CPUs" in task.communicate(timeout=TIMEOUT)[1]
    assert task.returncode == 124
    assert hits(mayfly) == [("timeout", "host"), ("cpu", "host")]


def test_a_memory_hog_is_killed_and_its_work_comes_back(mayfly):
    done = mayfly.sh("echo saved >/out/f; tail /dev/zero", "--memory", "96M", "-v", "out:/out:rw", status=137)
    assert "mayfly: the task ran out of memory (96 MiB)" in done.stderr
    assert hits(mayfly) == [("memory", "guest")]
    assert mayfly.records("end")[0]["reason"] == "memory"
    assert (mayfly.cwd / "out/f").read_text() == "saved\n"


def test_a_disk_filler_gets_enospc_and_the_vm_lives(mayfly):
    done = mayfly.sh("cat /dev/zero >/tmp/fill; stat -c %s /tmp/fill", "--disk", "16M")
    assert 12 << 20 < int(done.stdout) <= 16 << 20
    assert (
        "No space left on device" in done.stderr
        and "mayfly: the task filled its disk (16 MiB)" in done.stderr
    )
    assert hits(mayfly) == [("disk", "guest")]


def test_the_sandbox_that_promises_more_disk_than_is_free_gets_a_warning(mayfly, tmp_path):
    mayfly.env["MAYFLY_RUN_DIR"] = str(tmp_path / "small")
    waiting = ["run", "-i", "--disk=64M", "sh", "-c", "echo up; cat"]
    with small_disk_at(tmp_path / "small", "100M"), mayfly.start(*waiting, stdin=subprocess.PIPE) as first:
        assert first.stdout.readline() == b"up\n"
        said = mayfly("run", "--disk=64M", "true").stderr
        assert first.communicate(timeout=TIMEOUT)[1] == b""
    assert f"warning: the running sandboxes may write 128 MiB, but {tmp_path}/small has only" in said


def test_a_fork_bomb_stops_at_the_limit(mayfly):
    bomb = "$| = 1; $n = 0; $n++ while (defined($p = fork) and ($p or sleep 1000)); print $n; fork while 1"
    done = mayfly("run", "--pids", "16", "--timeout", "8s", "perl", "-e", bomb, status=124)
    assert done.stdout == "15"
    assert "limit of 16 processes" in done.stderr
    assert hits(mayfly) == [("pids", "guest"), ("timeout", "host")]
    assert mayfly.leftovers() == []


def test_output_stops_at_its_cap(mayfly):
    done = mayfly("run", "--max-output", "100K", "yes", status=137)
    assert done.stdout == "y\n" * 51200
    assert done.stderr == "mayfly: the task wrote over 100 KiB and was killed; raise --max-output\n"
    assert hits(mayfly) == [("output", "host")]
    assert mayfly("run", "--max-output", "3", "echo", "ab").stdout == "ab\n"


@pytest.fixture
def delegated_cgroup():
    cgroup = CGROUPS / f"delegated-{os.getpid()}"
    (CGROUPS / "cgroup.subtree_control").write_text("+cpu +memory +pids")
    cgroup.mkdir()
    subprocess.run(["chown", "-R", str(ORDINARY_USER), cgroup], check=True)
    yield cgroup
    for folder in [*cgroup.glob("*/*/"), *cgroup.glob("*/"), cgroup]:
        if folder.is_dir():
            folder.rmdir()


def test_an_ordinary_user_with_and_without_a_cgroup(mayfly_as_user, delegated_cgroup):
    mayfly = mayfly_as_user
    done = mayfly.sh("echo hi >/out/f", "-v", "out:/out:rw")
    assert "warning: no cgroup is delegated" in done.stderr
    assert (mayfly.cwd / "out/f").stat().st_uid == ORDINARY_USER
    layers = mayfly.records("start")[0]["confinement"]
    assert "user_namespace" in layers and "cgroup" not in layers
    assert "--cpus 0.5 cannot be enforced" in mayfly("run", "--cpus", "0.5", "true", status=125).stderr

    # A stand-in for systemd-run, which is not on every test machine: it moves itself to a new scope.
    stand_in = Path(mayfly.env["HOME"]) / "systemd-run"
    stand_in.write_text(f"""#!/bin/sh
        case "$*" in *--user*--scope*Delegate=yes*) ;; *) exit 1 ;; esac
        while [ "$1" != -- ]; do shift; done; shift
        mkdir {delegated_cgroup}/$$.scope && echo $$ >{delegated_cgroup}/$$.scope/cgroup.procs && exec "$@"
    """)
    stand_in.chmod(0o755)
    session = delegated_cgroup / "user.slice/session"
    session.mkdir(parents=True)
    (delegated_cgroup / "cgroup.subtree_control").write_text("+cpu +memory +pids")
    mayfly.wrapper = ["sh", "-c", f'echo $$ >{session}/cgroup.procs; exec "$@"', "sh", *mayfly.wrapper]
    env = {"PATH": f"{stand_in.parent}:{mayfly.env['PATH']}", "XDG_RUNTIME_DIR": "/run"}
    done = mayfly("run", "--cpus", "0.9", "echo", "${HOME}", env=env)
    assert done.stdout == "${HOME}\n" and "warning" not in done.stderr
    assert {"cgroup", "cgroup_cpu"} <= set(mayfly.records("start")[0]["confinement"])
    with own_pools(mayfly):
        mayfly("rm", mayfly("create", "--cpus", "0.9", env=env).stdout.strip())
        assert {"cgroup", "cgroup_cpu"} <= set(mayfly.records("start")[0]["confinement"])
        wait_until(lambda: not folders(mayfly), "the pool to end")
    assert mayfly.leftovers() == []
