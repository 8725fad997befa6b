"""`mayfly create --emulate`, and the commands that find its pool."""

import json
import os
import signal
from pathlib import Path

import pytest
from support import TIMEOUT, wait_until
from support.cli import mayfly, processes_naming
from support.own_pool import folders, keepers, own_pools
from support.site import children_of, soon


def create_with_work(mayfly):
    box = mayfly("create", "--emulate", "-v", "p:/w:rw").stdout.strip()
    mayfly("exec", box, "sh", "-c", "echo made >/w/file")
    return box


def assert_one_whole_log(mayfly, box):
    assert len(json.loads(mayfly("log", "--list", "--json").stdout)) == 1
    events = [json.loads(line)["event"] for line in mayfly("log", "--json", box).stdout.splitlines()]
    assert [events.count(event) for event in ("exec", "file_out", "end")] == [1, 1, 1]


def test_the_changes_of_a_sandbox_that_ends_by_itself_come_back_and_the_pool_ends(mayfly):
    with own_pools(mayfly):
        box = create_with_work(mayfly)
        assert mayfly("ls", "-q").stdout.split() == [box]
        assert (folders(mayfly)[0] / "address").stat().st_mode & 0o077 == 0
        assert "echo made" in mayfly("log", box).stdout
        mayfly("update", "--timeout=1ms", box)
        wait_until(lambda: not folders(mayfly), "the pool to end")
    assert (mayfly.cwd / "p/file").read_text() == "made\n"
    assert_one_whole_log(mayfly, box)


@pytest.mark.slow
def test_changes_that_the_emulated_pool_is_storing_survive_a_sweep_on_the_real_host(mayfly):
    with own_pools(mayfly):
        box = create_with_work(mayfly)
        mayfly("exec", box, "sh", "-c", "head -c 20M /dev/urandom >/w/large")
        (serve,) = processes_naming(f"--config={folders(mayfly)[0]}/serve.json")
        (qemu,) = children_of(serve)
        with mayfly.start("rm", box, text=True) as removal:
            (stream,) = soon(lambda: list(mayfly.home.glob("depots/*/*/.draft-*/0")), "the draft")
            os.kill(qemu, signal.SIGSTOP)
            try:
                mayfly("gc")
                assert stream.exists()
            finally:
                os.kill(qemu, signal.SIGCONT)
            assert removal.wait(TIMEOUT) == 0
    assert (mayfly.cwd / "p/large").stat().st_size == 20 << 20


@pytest.mark.slow
def test_the_changes_wait_if_the_keeper_is_killed(mayfly):
    with own_pools(mayfly):
        box = create_with_work(mayfly)
        config = f"--config={folders(mayfly)[0]}/serve.json"
        assert processes_naming(config)
        os.kill(*keepers(mayfly), signal.SIGKILL)
        wait_until(lambda: not processes_naming(config), "the emulated host to end")
        mayfly.env["MAYFLY_POOL_LINGER"] = "30s"
        mayfly("sync", box)
    assert (mayfly.cwd / "p/file").read_text() == "made\n"
    assert_one_whole_log(mayfly, box)


@pytest.mark.slow
def test_a_project_stays_emulated_for_as_long_as_kvm_is_unusable(mayfly):
    has_virtualisation = {"vmx", "svm"} & set(Path("/proc/cpuinfo").read_text().split())
    has_kvm = bool(has_virtualisation) and os.access("/dev/kvm", os.R_OK | os.W_OK)
    (mayfly.cwd / "mayfly.json").write_text(json.dumps({"image": "default", "memory": "128M", "disk": "64M"}))
    mayfly("trust", "--yes")
    with own_pools(mayfly):
        mayfly.env["MAYFLY_POOL_LINGER"] = "30s"
        mayfly("shell", "--emulate", "-c", "true")
        # The second has it from a sandbox that was not given the flag either.
        for _ in range(2):
            mayfly("rm", ".")
            mayfly("shell", "-c", "echo ran >>count")
        assert all(folder.name.endswith("-emulated") for folder in folders(mayfly)) != has_kvm
    assert (mayfly.cwd / "count").read_text() == "ran\nran\n"
