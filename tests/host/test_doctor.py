"""`mayfly doctor`, on emulated hosts that are healthy and that are broken in known ways."""

import json
import shutil
import subprocess

from support import BIN, TIMEOUT

AS_NOBODY = "setpriv --reuid 65534 --regid 65534 --clear-groups"


def by_name(report):
    return {check["name"]: check for check in report["checks"]}


def complaints(report):
    return {name: check["status"] for name, check in by_name(report).items() if check["status"] != "ok"}


def test_each_fault_is_named_with_its_fix(tmp_path):
    script = f"""
        doctor() {{ "$@" "$0" doctor --json; echo $?; }}
        export MAYFLY_HOME=/tmp/root; doctor env
        export MAYFLY_HOME=/tmp/nobody MAYFLY_RUN_DIR=/tmp/nobody/run; doctor {AS_NOBODY}
        chmod 600 /dev/kvm /dev/net/tun; echo 0 >/proc/sys/user/max_user_namespaces
        rm /usr/bin/skopeo /usr/sbin/mke2fs
        export MAYFLY_HOME=/tmp/root; doctor {AS_NOBODY}"""
    command = [BIN / "mayfly", "emulate", "--", "env", "PATH=/usr/bin", "sh", "-c", script, BIN / "mayfly"]
    ran = subprocess.run(command, cwd=tmp_path, input="", capture_output=True, text=True, timeout=TIMEOUT)
    root, root_status, user, user_status, broken, broken_status = map(json.loads, ran.stdout.splitlines())

    assert (root_status, root["can_run"], complaints(root)) == (0, True, {})
    assert (user_status, user["can_run"], complaints(user)) == (0, True, {"cgroups": "warning"})
    assert (broken_status, broken["can_run"], broken["can_emulate"]) == (1, False, False)
    expected = {
        "kvm": ("failed", "kvm group"),
        "namespaces": ("failed", "user.max_user_namespaces="),
        "cgroups": ("warning", "Delegate=yes"),
        "tun": ("warning", "chmod 666 /dev/net/tun"),
        "state": ("failed", "MAYFLY_HOME"),
        "mke2fs": ("failed", "e2fsprogs"),
        "skopeo": ("warning", "install skopeo"),
    }
    assert complaints(broken) == {name: status for name, (status, _) in expected.items()}
    for name, (_, fix) in expected.items():
        assert fix in by_name(broken)[name]["fix"]


def test_missing_files_are_listed(tmp_path):
    (tmp_path / "bin").mkdir()
    mayfly = shutil.copy(BIN / "mayfly", tmp_path / "bin")
    ran = subprocess.run(
        [mayfly, "doctor"], env={"MAYFLY_HOME": tmp_path / "home"}, capture_output=True, text=True
    )
    assert ran.returncode == 1
    for words in (
        "bin/mayfly-vmm",
        "bin/mayfly-writeback",
        "lib/mayfly/vmlinux",
        f"scripts/setup {tmp_path}",
        "warning  emulator",
    ):
        assert words in ran.stdout
    assert ran.stdout.endswith("`mayfly run` cannot work here.\n")
