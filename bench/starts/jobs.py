"""Whole jobs in a sandbox, and in QEMU on the same kernel and image. The guest times them, so no boot counts.

The sandbox has its work tree as a :rw mount, and reaches the registry through the proxy. QEMU has the tree
on an ext4 disk, and a tap.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

from large_tree import make_repository
from measures import Samples, add_tap, output_of, running, settle
from rig import HOST_ADDRESS, Rig

MEMORY_MIB = 512
REGISTRY = f"{HOST_ADDRESS}:5004"
JOBS = {
    "compile": "make -s CFLAGS=-O0 bzip2",
    "npm": "npm ci --no-audit --no-fund --no-update-notifier",
    "python": "python3 -m unittest test.test_csv test.test_string test.test_textwrap",
    "git": "git status",
}


def script_for(job: str) -> str:
    return f"""export HOME=/tmp LANG=C.UTF-8 PATH=/usr/bin:/bin
cd "$(dirname "$0")"
began=$(date +%s%N)
{JOBS[job]} >/tmp/said 2>&1 || exec cat /tmp/said
echo "took $((($(date +%s%N) - began) / 1000000)) ms"
"""


def point_at_registry(lock_file: Path) -> None:
    lock = json.loads(lock_file.read_text())
    for path, package in lock["packages"].items():
        if path:
            package["resolved"] = f"http://{REGISTRY}/{path.rpartition('/')[2]}-{package['version']}.tgz"
    lock_file.write_text(json.dumps(lock))


def jobs(rig: Rig, rounds: int) -> Samples:
    built = Path(os.environ["MAYFLY_BENCH_JOBS"])
    shutil.copytree(built / "images", rig.folder / "home/images")
    (image,) = (rig.folder / "home/images/pieces").iterdir()
    work = Path(shutil.copytree(built / "work", rig.folder / "work"))
    registry = shutil.copytree(built / "registry", rig.folder / "registry")
    point_at_registry(work / "npm/package-lock.json")
    make_repository(work / "git", 5000, 4000)
    disk = rig.folder / "work.ext4"
    server = ["sh", "-c", f"exec python3 -m http.server -b {HOST_ADDRESS} -d {registry} 5004 2>/dev/null"]
    tap = add_tap()
    samples: Samples = defaultdict(list)
    with running(server):
        for job in JOBS:
            (work / job).mkdir(exist_ok=True)
            (work / job / "job").write_text(script_for(job))
            flags = ["--image=jobs", "--discard", "-v", f"{work / job}:/work:rw"]
            flags += [f"--allow-host={REGISTRY}"] * (job == "npm")
            commands = {
                "qemu": rig.qemu("job", tap, [image, disk], MEMORY_MIB),
                "mayfly": rig.run(*flags, "sh", "/work/job", memory=f"{MEMORY_MIB}M"),
            }
            for done in range(min(rounds, 3)):
                print(f"  {job}, round {done + 1}", file=sys.stderr, flush=True)
                disk.unlink(missing_ok=True)
                format_disk = [
                    "mke2fs",
                    "-q",
                    "-text4",
                    "-O^has_journal",
                    "-d",
                    str(work / job),
                    str(disk),
                    "256M",
                ]
                subprocess.run(format_disk, check=True, stdout=subprocess.DEVNULL)
                for name, command in commands.items():
                    settle()
                    took = re.search(r"took (\d+) ms", output := output_of(command))
                    assert took, output
                    samples[f"{name} {job}"].append(int(took[1]))
    return samples
