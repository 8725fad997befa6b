"""What the jailer needs cgroup v2 and a real /dev/kvm for."""

import os
import signal
import stat
from pathlib import Path

import pytest
from support import wait_until
from support.jailer import caller, process_status

MOUNT = Path("/sys/fs/cgroup")
IOCTL, OPENAT, AT_FDCWD, KVM_GET_API_VERSION = 16, 257, -100, 0xAE00


class Subtree:
    """A cgroup that is delegated to the caller, who sits in its leaf."""

    def __init__(self, caller):
        self.name = f"mayfly-test-{os.getpid()}"
        self.path = MOUNT / self.name
        (MOUNT / "cgroup.subtree_control").write_text("+cpu +memory +pids")
        (self.path / "leaf").mkdir(parents=True)
        for path in (
            self.path,
            *self.path.glob("cgroup.*"),
            self.path / "leaf",
            *self.path.glob("leaf/cgroup.*"),
        ):
            os.chown(path, caller.uid, caller.gid)
        procs = os.open(self.path / "leaf/cgroup.procs", os.O_WRONLY)
        self.procs = procs
        self.inside = {"preexec_fn": lambda: os.write(procs, b"0")}

    def remove(self):
        os.close(self.procs)
        (self.path / "cgroup.kill").write_text("1")
        wait_until(lambda: "populated 0" in (self.path / "cgroup.events").read_text(), "the cgroup to empty")
        for folder, _, _ in os.walk(self.path, topdown=False):
            os.rmdir(folder)


@pytest.fixture
def subtree(caller):
    delegated = Subtree(caller)
    yield delegated
    delegated.remove()


def cgroup_of(jail):
    return (jail.proc / "cgroup").read_text().split("0::/")[1].strip()


def test_limits_are_set_and_enforced(caller, subtree):
    limits = {"memory.max": str(16 << 20), "memory.swap.max": "0", "cpu.max": "90000 100000", "pids.max": "4"}
    settings = [f"--cgroup={file}={value}" for file, value in limits.items()]
    parent = f"{subtree.name}/a/b"
    jail = caller.start("--sealed", "--parent-cgroup", parent, *settings, **subtree.inside)
    assert cgroup_of(jail) == f"{parent}/one"
    assert {file: (MOUNT / parent / "one" / file).read_text().strip() for file in limits} == limits
    assert (MOUNT / parent / "one/cgroup.procs").read_text().split() == [str(jail.pid)]
    assert "is in use" in caller.refusal(
        "--chroot-base-dir", "other", "--parent-cgroup", parent, *settings, **subtree.inside
    )
    assert jail.order("allocate", 2) == 2
    assert (jail.order("allocate", 64), jail.wait()) == (None, 128 + signal.SIGKILL)
    assert not (MOUNT / parent / "one").exists()


def test_a_limit_that_cannot_be_set_stops_the_start(caller, subtree):
    for parent, setting, words in [
        (subtree.name, "memory.max=lots", "cannot write lots to"),
        (subtree.name, "memory.nothing=1", "memory.nothing"),
        (subtree.name, "nothing.max=1", "no nothing controller"),
        (f"{subtree.name}/leaf", "memory.max=1G", "holds processes itself"),
    ]:
        assert words in caller.refusal("--parent-cgroup", parent, "--cgroup", setting, **subtree.inside)
        assert not (MOUNT / parent / "one").exists()
        assert caller.leftovers() == []


def test_a_parent_cgroup_is_honoured_without_limits(caller, subtree):
    (subtree.path / "prepared").mkdir()
    os.chown(subtree.path / "prepared/cgroup.procs", caller.uid, caller.gid)
    jail = caller.start("--parent-cgroup", f"{subtree.name}/prepared", **subtree.inside)
    assert cgroup_of(jail) == f"{subtree.name}/prepared"
    assert jail.finish() == 0
    assert (subtree.path / "prepared").exists()

    (subtree.path / "cgroup.subtree_control").write_text("+memory")
    jail = caller.start("--parent-cgroup", subtree.name, **subtree.inside)
    assert cgroup_of(jail) == f"{subtree.name}/one"


@pytest.mark.parametrize("layout", [["--sealed"], []], ids=["sealed", "writable"])
def test_kvm_works_inside(caller, layout):
    kvm = os.stat("/dev/kvm")
    caller.groups = [kvm.st_gid]
    assert kvm.st_mode & stat.S_IWGRP, "/dev/kvm should be writable by its group"
    jail = caller.start(*layout)
    assert jail.order(IOCTL, jail.order(OPENAT, AT_FDCWD, "/dev/kvm", os.O_RDWR), KVM_GET_API_VERSION) == 12
    assert (jail.order(OPENAT, AT_FDCWD, "/dev/net/tun", os.O_RDWR) > 0) == (not layout)


@pytest.mark.parametrize("caller", ["root"], indirect=True)
def test_the_supplementary_groups_of_root_are_dropped(caller):
    assert process_status(caller.start(extra_groups=[4242]).pid)["Groups"] == ""
