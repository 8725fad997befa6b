"""Sandboxes stay inside the unit or the container that started them, and within its memory."""

import os
import subprocess
from pathlib import Path

import pytest
from support import TIMEOUT, wait_until
from support.cli import CGROUPS, mayfly, mayfly_as_user
from support.pool import Pool


@pytest.fixture
def slice_():
    """It hands down what systemd's would: memory and pids, but no cpu."""
    (CGROUPS / "cgroup.subtree_control").write_text("+cpu +memory +pids")
    (top := CGROUPS / f"test-{os.getpid()}.slice").mkdir()
    (top / "cgroup.subtree_control").write_text("+memory +pids")
    yield top
    (top / "cgroup.kill").write_text("1")
    wait_until(lambda: "populated 0" in (top / "cgroup.events").read_text(), "the slice to empty")
    for folder, _, _ in os.walk(top, topdown=False):
        os.rmdir(folder)


def inside(unit, setup=":", *namespaces):
    """Words that run a command in the unit, beside a shell that stays there, with private mounts."""
    unit.mkdir(exist_ok=True)
    join = ["sh", "-c", f'echo $$ >{unit}/cgroup.procs && exec "$@"', "sh"]
    return [*join, "unshare", "--mount", *namespaces, "sh", "-c", f'{setup} && "$@"; exit $?', "sh"]


def cgroup_of_vmm(mayfly, *flags):
    """That cgroup during a run, and what the run said."""
    with mayfly.start(
        "run", "-i", *flags, "sh", "-c", "echo up; cat", stdin=subprocess.PIPE, text=True
    ) as run:
        assert run.stdout.readline() == "up\n", run.stderr.read()
        (pid_file,) = mayfly.home.glob("run/mayfly-vmm/*/root/mayfly-vmm.pid")
        path = Path(f"/proc/{pid_file.read_text()}/cgroup").read_text().split("0::/")[1].strip()
        said = run.communicate(timeout=TIMEOUT)[1]
    assert run.returncode == 0, said
    return CGROUPS / path, said


def test_roots_sandbox_has_its_cgroup_inside_the_callers_session(mayfly, slice_):
    mayfly.wrapper = inside(unit := slice_ / "session-1.scope")
    cgroup, said = cgroup_of_vmm(mayfly, "--cpus", "0.9")
    assert cgroup.parent == unit and "warning" not in said
    assert mayfly.leftovers() == []


def test_in_a_container_it_is_inside_the_containers(mayfly, slice_):
    own_hierarchy = f"umount -l {CGROUPS} && mount -t cgroup2 none {CGROUPS}"
    mayfly.wrapper = inside(container := slice_ / "one.scope", own_hierarchy, "--cgroup")
    assert cgroup_of_vmm(mayfly)[0].parent == container

    # This container sees the host's hierarchy, in which "/" is not its own cgroup.
    mayfly.wrapper = inside(container := slice_ / "two.scope", ":", "--cgroup")
    cgroup, said = cgroup_of_vmm(mayfly)
    assert cgroup == container and "does not show this process's own cgroup" in said


def test_a_systemd_service_is_rearranged_only_if_it_is_delegated(mayfly, slice_):
    booted = "mkdir -p /run/systemd && mount -t tmpfs none /run/systemd && mkdir /run/systemd/system"
    mayfly.wrapper = inside(unit := slice_ / "agent.service", booted)
    cgroup, said = cgroup_of_vmm(mayfly)
    assert cgroup == unit and "no cgroup is delegated to agent.service" in said
    os.setxattr(unit, "trusted.delegate", b"1")
    assert cgroup_of_vmm(mayfly)[0].parent == unit


def test_an_ordinary_user_does_not_leave_a_limit_behind_to_get_a_cgroup(mayfly_as_user, slice_):
    mayfly = mayfly_as_user
    stand_in = Path(mayfly.env["HOME"]) / "systemd-run"
    stand_in.write_text(f"#!/bin/sh\ntouch {stand_in}.asked; exit 1")
    stand_in.chmod(0o755)
    mayfly.env |= {"PATH": f"{stand_in.parent}:{mayfly.env['PATH']}", "XDG_RUNTIME_DIR": "/run"}
    mayfly.wrapper = [*inside(unit := slice_ / "job.service"), *mayfly.wrapper]
    for limit, asks in [("1G", False), ("max", True)]:
        (unit / "memory.max").write_text(limit)
        assert "cannot be enforced" in mayfly("run", "--cpus", "0.5", "true", status=125).stderr
        assert stand_in.with_suffix(".asked").exists() == asks


def test_a_pool_admits_only_what_its_cgroup_has_room_for(mayfly, slice_):
    mayfly("run", "true")  # so that the template's pages are charged elsewhere
    (slice_ / "memory.max").write_text("500M")
    (unit := slice_ / "pod.scope").mkdir()
    join = ["sh", "-c", f'echo $$ >{unit}/cgroup.procs && exec "$@"', "sh"]
    with Pool(mayfly, config={"queue_timeout": "1s"}, wrapper=join) as pool:
        pool.create()
        assert "less than 512 MiB of memory to spare" in pool("POST", "/v1/sandboxes", {}, 429)["error"]
        (slice_ / "memory.max").write_text("1G")
        pool.create()
