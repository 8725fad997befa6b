"""Host folders, as the tests of mounts make and inspect them."""

import hashlib
import os
import stat
import subprocess


def shell(mayfly, script):
    """Runs a script on the host, in the folder and with the variables that `mayfly` gets."""
    done = subprocess.run(
        ["sh", "-ec", script], cwd=mayfly.cwd, env=mayfly.env, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def snapshot(folder, guest_path):
    """Every file and symlink under the folder, by guest path: its mode, its time and its hash."""
    found = {}
    for parent, folders, files in os.walk(folder):
        for name in folders + files:
            path = folder / parent / name
            status = path.lstat()
            if stat.S_ISDIR(status.st_mode):
                continue
            content = os.fsencode(os.readlink(path)) if path.is_symlink() else path.read_bytes()
            facts = (status.st_mode, status.st_mtime_ns, hashlib.sha256(content).hexdigest())
            found[f"{guest_path}/{path.relative_to(folder)}"] = facts
    return found


def differences(before, after):
    """What the log should say of the way from one snapshot to another."""
    changes = {path: ("deleted", None) for path in before.keys() - after.keys()}
    for path, facts in after.items():
        if before.get(path) != facts:
            changes[path] = ("modified" if path in before else "added", facts[2])
    return changes


def logged_changes(mayfly):
    records = [record for record in mayfly.records("file_out") if record.get("type") != "directory"]
    return {record["path"]: (record["change"], record.get("sha256")) for record in records}


def logged_inputs(mayfly):
    return {record["path"]: record["sha256"] for record in mayfly.records("file_in")}


def withheld(mayfly, direction):
    records = mayfly.records("file_withheld")
    return {record["path"]: record["reason"] for record in records if record["direction"] == direction}
