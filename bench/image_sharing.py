#!/usr/bin/python3
"""Measures what images that share the default image's root cost.

bench/image_sharing.py space      20 images, each 1 MiB over it, beside an OCI layout of the same
bench/image_sharing.py starts     a run from 9 pieces, beside one from a single file; needs KVM
"""

import io
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

from image_import import PREFIX, make_layout

MIB = 1 << 20


def seconds(*words: str | Path) -> float:
    start = time.monotonic()
    subprocess.run([PREFIX / "bin/mayfly", *words], check=True, stdout=subprocess.DEVNULL)
    return time.monotonic() - start


def used_mib(folder: str) -> float:
    return int(subprocess.check_output(["du", "-sk", folder]).split()[0]) / 1024


def measure_space() -> None:
    make_layout(Path("layout"))
    print(f"the base: {seconds('image', 'import', '-q', 'layout'):.2f} s, {used_mib('home'):.1f} MiB")
    base, times = used_mib("home"), []
    for number in range(20):
        member = tarfile.TarInfo(f"usr/share/own-{number}")
        member.size = MIB
        with tarfile.open("layer.tar", "w") as layer:
            layer.addfile(member, io.BytesIO(os.urandom(MIB)))
        name = f"app:{number}"
        subprocess.run(
            ["umoci", "raw", "add-layer", "--image=layout", f"--tag={name}", "layer.tar"], check=True
        )
        times.append(seconds("image", "import", "-q", "--name", name, "layout"))
    ratio = (used_mib("home") - 20) / base
    print(f"each further image: {statistics.median(times):.2f} s")
    print(f"all 21: {used_mib('home'):.1f} MiB, which is {ratio:.3f} times the base plus their own data")
    print(f"the same as gzip layers: {used_mib('layout'):.1f} MiB")


def measure_starts() -> None:
    Path("context").mkdir()
    Path("context/data").write_bytes(os.urandom(MIB))
    Path("context/Dockerfile").write_text(
        "FROM default\n" + "".join(f"COPY data /usr/{n}\n" for n in range(8))
    )
    seconds("image", "build", "-q", "-t", "layered", "context")
    images = ["default", "layered"]
    rounds = [[seconds("run", "--image", image, "--", "true") for image in images] for _ in range(12)]
    for image, times in zip(images, zip(*rounds[1:], strict=True), strict=True):
        print(f"{image}: {statistics.median(times) * 1000:.0f} ms")


if __name__ == "__main__":
    if sys.argv[1:] not in (["space"], ["starts"]):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["MAYFLY_HOME"] = f"{scratch}/home"
        {"space": measure_space, "starts": measure_starts}[sys.argv[1]]()
