"""The three steps of scripts/compare-builds, each run in its folder: `buildah`, `mayfly` and `report`."""

import hashlib
import json
import os
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

MAYFLY = Path(__file__).resolve().parents[1] / ".local/bin/mayfly"
BASES = ["busybox", "alpine", "centos:7", "debian", "ubuntu", "ubuntu:18.04", "golang:1.9"]
CASES = sorted(path for path in Path("cases").rglob("Dockerfile*") if path.is_file())

# What buildah leaves of the places that it mounts for a RUN.
MOUNT_POINTS = {
    "dev",
    "proc",
    "run",
    "sys",
    "run/.containerenv",
    "etc/hostname",
    "etc/hosts",
    "etc/resolv.conf",
}

Words = list[str | Path]


def say(*words: str | Path) -> str:
    return subprocess.check_output(words, text=True, stderr=subprocess.DEVNULL).strip()


def archive_of(tool: str, case: Path) -> Path:
    return Path(tool, "-".join(case.parts[1:]) + ".tar")


def storage(scratch: str) -> Words:
    return ["--storage-driver=vfs", f"--root={scratch}/root", f"--runroot={scratch}/run"]


def builds(command: Words, case: Path, archive: Path) -> bool:
    archive.parent.mkdir(exist_ok=True)
    with open(f"{archive}.log", "w") as log:
        words = [*command, "-f", case, "-t", "localhost/built", case.parent]
        return subprocess.run(words, stdin=subprocess.DEVNULL, stdout=log, stderr=log).returncode == 0


def run_buildah(scratch: str) -> None:
    buildah = ["buildah", *storage(scratch)]
    container = say(*buildah, "from", "scratch")
    say(*buildah, "add", container, "base.tar", "/")
    say(*buildah, "config", "--env=PATH=/usr/bin:/bin", "--cmd=sh", container)
    say(*buildah, "commit", "--identity-label=false", container, "base")
    say(*buildah, "tag", "base", *BASES)
    say(*buildah, "push", "base", "oci-archive:base-oci.tar")
    build = [*buildah, "build", "--isolation=chroot", "--pull-never", "--identity-label=false"]
    for case in CASES:
        if builds(build, case, archive := archive_of("buildah", case)):
            say(*buildah, "push", "localhost/built", f"oci-archive:{archive}")


def run_mayfly(scratch: str) -> None:
    os.environ["MAYFLY_HOME"] = scratch
    for name in BASES:
        say(MAYFLY, "image", "import", "--name", name, "base-oci.tar")
    for case in CASES:
        if builds([MAYFLY, "image", "build"], case, archive := archive_of("mayfly", case)):
            say(MAYFLY, "image", "export", "localhost/built", "-o", archive)


def describe(archive: Path) -> dict[str, object]:
    """Each path and each setting of an image."""
    with tempfile.TemporaryDirectory() as folder:
        layout, root = Path(folder, "layout"), Path(folder, "root")
        shutil.unpack_archive(archive, layout)
        say("skopeo", "copy", f"oci:{layout}", f"oci:{layout}-named:it")
        say("umoci", "raw", "unpack", f"--image={layout}-named:it", root)
        config = json.loads(say("skopeo", "inspect", "--config", f"oci:{layout}"))["config"]
        config["Env"] = sorted(config.get("Env") or [])
        keys = ["Cmd", "Entrypoint", "Env", "Labels", "User", "WorkingDir"]
        found: dict[str, object] = {key: config.get(key) or None for key in keys}
        for path in root.rglob("*"):
            status, name = path.lstat(), str(path.relative_to(root))
            content = str(path.readlink()) if path.is_symlink() else ""
            if stat.S_ISREG(status.st_mode):
                content = hashlib.sha256(path.read_bytes()).hexdigest()[:12]
            if name not in MOUNT_POINTS:
                found["/" + name] = (
                    f"{stat.filemode(status.st_mode)} {status.st_uid}:{status.st_gid} {content}"
                )
        return found


def differences(case: Path, scratch: str) -> list[str] | None:
    """None if neither tool builds it."""
    ours, theirs = archive_of("mayfly", case), archive_of("buildah", case)
    failed = [one for one in (ours, theirs) if not one.exists()]
    if failed:
        said = Path(f"{failed[0]}.log").read_text().splitlines()
        return None if len(failed) == 2 else [f"only {failed[0].parent} fails: {said[-1]}"]
    say("podman", *storage(scratch), "load", "-i", ours)
    one, other = describe(ours), describe(theirs)
    keys = sorted(key for key in one | other if one.get(key) != other.get(key))
    return [f"{key}: mayfly has {one.get(key)}, buildah has {other.get(key)}" for key in keys]


def report(scratch: str) -> None:
    results = {case: differences(case, scratch) for case in CASES}
    for case, lines in results.items():
        if lines:
            print(case, *lines, sep="\n  ")
    outcomes = list(results.values())
    same, neither = outcomes.count([]), outcomes.count(None)
    print(f"{len(CASES)} Dockerfiles: {same} give the same image, and {neither} fail in both")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        {"buildah": run_buildah, "mayfly": run_mayfly, "report": report}[sys.argv[1]](temporary)
