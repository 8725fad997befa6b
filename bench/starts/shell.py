"""`mayfly shell` in a large repository, beside a sandbox with no mount and QEMU with a shared folder."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from jobs import REGISTRY, point_at_registry
from large_tree import make_repository
from measures import Samples, add_tap, interleave, milliseconds, output_of, pool, running, settle
from rig import HOST_ADDRESS, MEMORY_MIB, Command, Rig

SIZES = [1000, 100_000]
JOB_MEMORY_MIB = 1024
# A job is stopped then, so a figure of this size is only a lower bound.
LONGEST_JOB_SECONDS = 180
# In the order of a day's work, since each needs what the one before has done.
JOBS = {
    "npm ci": "npm ci --no-audit --no-fund --no-update-notifier",
    "git status": "git status",
    "test run": "npm test",
}
TIMED_JOBS = "export HOME=/tmp LANG=C.UTF-8 PATH=/usr/bin:/bin\n" + "".join(
    f"""began=$(date +%s%N)
timeout {LONGEST_JOB_SECONDS} {command} >/tmp/said 2>&1 || [ $? = 124 ] || exec cat /tmp/said
echo "{name} took $((($(date +%s%N) - began) / 1000000)) ms"
"""
    for name, command in JOBS.items()
)

# Mayfly's guest kernel has no shared filesystem, so this guest boots Debian's. With cache=mmap it sees the
# host's edits, as a live mount does.
PEER_MODULES = ["virtio_mmio", "virtio_blk", "virtio_net", "9pnet_virtio", "9p", "erofs", "crc32c_generic"]
PEER_INIT = """#!/busybox sh
b=/busybox
$b mount -t devtmpfs dev /dev; $b mount -t proc proc /proc
for module in /modules/*; do $b insmod $module; done
$b ifconfig lo up; $b ifconfig eth0 192.0.2.2 netmask 255.255.255.0
$b mount -t erofs -r /dev/vda /image; $b mount -t tmpfs tmp /image/tmp
$b mount -t 9p -o trans=virtio,msize=512000,cache=mmap share /image/mnt
$b mount -o bind /dev /image/dev; $b mount -o bind /proc /image/proc
echo '127.0.0.1 localhost' >/hosts; $b mount -o bind /hosts /image/etc/hosts
$b chroot /image /bin/sh -c 'cd /mnt; . ./jobs'
exec $b reboot -f
"""


def make_project(folder: Path, files: int, policy: dict[str, object]) -> None:
    make_repository(folder, files, 200)
    shutil.copytree(Path(os.environ["MAYFLY_BENCH_EXPRESS"]) / "project", folder, dirs_exist_ok=True)
    point_at_registry(folder / "package-lock.json")
    (folder / ".gitignore").write_text("node_modules\n")
    (folder / "jobs").write_text(TIMED_JOBS)
    (folder / "mayfly.json").write_text(json.dumps(policy))


def at(project: Path, *words: str) -> Command:
    return ["env", "-C", str(project), *words]


@contextlib.contextmanager
def named_pool(rig: Rig) -> Iterator[None]:
    with pool(rig, [{"count": 0}]):
        os.environ["MAYFLY_POOL"] = str(rig.pool_socket)
        try:
            yield
        finally:
            del os.environ["MAYFLY_POOL"]


def shell(rig: Rig, rounds: int) -> Samples:
    mayfly, sh = rig.program("mayfly"), rig.program("mayfly-sh")
    commands = {"exec with no mount": at(rig.folder, mayfly, "exec", "bare", "sh", "-c", "true")}
    edited: dict[str, Path] = {}
    for files in SIZES:
        project = rig.folder / f"project-{files}"
        make_project(project, files, {"memory": f"{MEMORY_MIB}M", "cpus": 1, "setup": "true"})
        output_of(at(project, mayfly, "trust", "--yes"))
        commands[f"true, {files:,} files"] = at(project, sh, "-c", "true")
        script = f"echo $$ >>src/0/0/file-1.c # {files}"
        commands[f"an edit each way, {files:,} files"] = at(project, sh, "-c", script)
        edited[script] = project / "src/0/0/file-2.c"

    def edit_and_time(command: Command) -> float:
        if file := edited.get(command[-1]):
            file.write_text(file.read_text() + "host\n")
        return milliseconds(command)

    with named_pool(rig):
        output_of([mayfly, "create", "--name=bare", "--image=dev", f"--memory={MEMORY_MIB}M", "--timeout=1h"])
        samples = interleave(commands, rounds, edit_and_time)
        for files in SIZES:
            project = rig.folder / f"project-{files}"
            for _ in range(min(rounds, 3)):
                output_of(at(project, mayfly, "rm", "."))
                settle()
                took = milliseconds(at(project, sh, "-c", "true"))
                samples.setdefault(f"first command, {files:,} files", []).append(took)
            output_of(at(project, mayfly, "rm", "."))
    return samples | interleave(
        {"start from a template": rig.run("--image=dev", "true")}, rounds, milliseconds
    )


def qemu_with_share(rig: Rig, project: Path) -> Command:
    emulator = rig.installed / "lib/mayfly/emulator"
    tree = rig.folder / "peer"
    for name in ["dev", "proc", "image", "modules", "lib"]:
        (tree / name).mkdir(parents=True)
    (tree / "lib/modules").symlink_to(emulator / "modules")
    (version,) = (emulator / "modules").iterdir()
    listed = output_of(
        ["modprobe", "-d", str(tree), "-S", version.name, "--show-depends", "-a", *PEER_MODULES]
    )
    for number, module in enumerate(dict.fromkeys(re.findall(r"insmod (\S+)", listed))):
        with (tree / f"modules/{number:02}.ko").open("wb") as unpacked:
            subprocess.run(["xz", "-dcf", module], stdout=unpacked, check=True)
    shutil.copy("/bin/busybox", tree)
    (tree / "init").write_text(PEER_INIT)
    (tree / "init").chmod(0o755)
    subprocess.run("find . | cpio --quiet -o -H newc >../peer.cpio", shell=True, cwd=tree, check=True)

    command = rig.qemu(
        "clearcpuid=cx16 mitigations=off",
        add_tap(),
        [rig.prefix / "lib/mayfly/dev-image/disk.erofs"],
        JOB_MEMORY_MIB,
    )
    command[command.index("-kernel") + 1] = str(emulator / "vmlinuz")
    command[command.index("-initrd") + 1] = str(rig.folder / "peer.cpio")
    command[command.index("-M") + 1] = "microvm"
    share = f"local,id=share,path={project},security_model=passthrough"
    return [*command, "-fsdev", share, "-device", "virtio-9p-device,fsdev=share,mount_tag=share"]


def shell_jobs(rig: Rig, rounds: int) -> Samples:
    project = rig.folder / "project-jobs"
    make_project(project, SIZES[-1], {"memory": f"{JOB_MEMORY_MIB}M", "cpus": 1, "allow_hosts": [REGISTRY]})
    mayfly = rig.program("mayfly")
    output_of(at(project, mayfly, "trust", "--yes"))
    commands = {"mayfly": at(project, mayfly, "shell", "sh", "jobs"), "qemu": qemu_with_share(rig, project)}
    registry = shutil.copytree(Path(os.environ["MAYFLY_BENCH_EXPRESS"]) / "registry", rig.folder / "express")
    server = ["sh", "-c", f"exec python3 -m http.server -b {HOST_ADDRESS} -d {registry} 5004 2>/dev/null"]
    samples: Samples = defaultdict(list)
    with running(server), named_pool(rig):
        for _ in range(min(rounds, 3)):
            for name, command in commands.items():
                print(f"  {name}", file=sys.stderr, flush=True)
                shutil.rmtree(project / "node_modules", ignore_errors=True)
                # The last guest's git may have rewritten the index for its own view of the files.
                output_of(at(project, "git", "status"))
                settle()
                output = output_of(command)
                for job in JOBS:
                    took = re.search(rf"{job} took (\d+) ms", output)
                    assert took, output
                    samples[f"{name} {job}"].append(int(took[1]))
                if name == "mayfly":
                    output_of(at(project, mayfly, "rm", "."))
    return samples
