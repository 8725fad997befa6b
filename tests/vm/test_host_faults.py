"""Hosts on which no sandbox can start: `doctor`, `run` and the pool must all say so, and say why."""

import json
import os
import subprocess

from support import BIN, PRIVATE, TIMEOUT
from support.cli import mayfly, mayfly_as_user

# As on Ubuntu 24.04, a user namespace can be made but not set up.
LIKE_UBUNTU = """mount -t tmpfs none /proc/sys/kernel
    echo 1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns
    mount -o remount,bind,ro /proc"""


def after(setup):
    """Words that run a command once these mounts, which only it sees, are made."""
    return ["unshare", "--mount", "sh", "-ec", f'{setup}; exec "$@"', "sh"]


def examine(mayfly, *flags, status):
    report = json.loads(mayfly("doctor", "--json", *flags, status=status).stdout)
    return report, {check["name"]: check for check in report["checks"]}


def test_doctor_finds_what_only_a_real_start_shows(mayfly):
    mayfly.wrapper = after(f"mount --bind /bin/false {BIN}/mayfly-proxy")
    report, checks = examine(mayfly, "--report", status=0)
    assert [checks[name]["status"] for name in ("boot", "restore", "proxy")] == ["ok", "ok", "warning"]
    assert "the proxy did not start" in checks["proxy"]["detail"]
    assert report["host"]["kernel"].startswith(os.uname().release)
    assert "sse2" in report["host"]["cpu_flags"].split() and "free" in report["host"]["cache_folder"]
    assert [path.name for path in mayfly.home.rglob("*.jsonl")] == [] and mayfly.leftovers() == []

    mayfly.wrapper = after(f"mount --bind /etc/passwd {PRIVATE}/vmlinux")
    report, checks = examine(mayfly, status=1)
    assert not report["can_run"] and "cannot load the kernel" in checks["boot"]["detail"]
    text = mayfly("doctor", "--report", status=1).stdout
    assert text.startswith("mayfly ") and "\nclock_source " in text and "\nfailed   boot " in text


def test_ubuntus_restriction_of_user_namespaces_is_named_with_its_fix(mayfly_as_user):
    mayfly = mayfly_as_user
    mayfly.wrapper = [*after(LIKE_UBUNTU), *mayfly.wrapper]
    said = mayfly("run", "true", status=125).stderr
    assert "\n  sudo apparmor_parser -r /etc/apparmor.d/mayfly\n" in said
    assert "/etc/apparmor.d/mayfly" in examine(mayfly, status=1)[1]["boot"]["fix"]


def test_a_pool_that_cannot_start_a_vm_is_never_ready(mayfly):
    def refusal(wrapper):
        command = [*wrapper, BIN / "mayfly-pool", "--socket", mayfly.cwd / "socket", "--warm=0"]
        done = subprocess.run(command, env=mayfly.env, capture_output=True, text=True, timeout=TIMEOUT)
        assert done.returncode == 125 and "listening" not in done.stderr and "module" not in done.stderr
        assert not (mayfly.cwd / "socket").exists()
        return done.stderr

    assert "no VM can start" in refusal(after("mount --bind /dev/null /dev/kvm"))
    assert "--device /dev/kvm" in refusal(after("mount -t tmpfs none /dev"))
    # A pod's device cgroup answers so.
    denied = ["strace", "-o", "/dev/null", "-P", "/dev/kvm", "-e", "inject=openat:error=EPERM"]
    assert "device plugin" in refusal(denied)
