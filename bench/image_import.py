#!/usr/bin/python3
"""Times `mayfly image import` against `umoci unpack`, on the default image as one gzip layer."""

import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
PREFIX = Path(os.environ.get("MAYFLY_PREFIX") or CHECKOUT / ".local")
ROUNDS = 3


def make_layout(layout: Path) -> None:
    root = subprocess.check_output([CHECKOUT / "rootfs/default/build"], text=True).strip()
    image = ["--image", f"{layout}:latest"]
    for step in (
        ["init", "--layout", str(layout)],
        ["new", *image],
        ["raw", "add-layer", *image, f"{root}/root.tar"],
    ):
        subprocess.run(["umoci", *step], check=True)


def measure(command: list[str], home: Path) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and peak MiB."""
    start = time.monotonic()
    process = subprocess.Popen(
        command, env=os.environ | {"MAYFLY_HOME": str(home)}, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise SystemExit(f"{command[0]} failed")
    return time.monotonic() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    results: dict[str, list[tuple[float, float, float]]] = {}
    with tempfile.TemporaryDirectory() as folder:
        layout = Path(folder, "layout")
        make_layout(layout)
        for _ in range(ROUNDS):
            with tempfile.TemporaryDirectory() as out:
                commands = {
                    "mayfly image import": [
                        str(PREFIX / "lib/mayfly/mayfly-image"),
                        "import",
                        "-q",
                        str(layout),
                    ],
                    "umoci unpack": [
                        "umoci",
                        "--log=error",
                        "unpack",
                        "--rootless",
                        f"--image={layout}",
                        f"{out}/bundle",
                    ],
                }
                for name, command in commands.items():
                    results.setdefault(name, []).append(measure(command, Path(out, "home")))
    for name, rounds in results.items():
        wall, cpu, memory = (statistics.median(column) for column in zip(*rounds, strict=True))
        print(f"{name:20} {wall:5.1f} s wall {cpu:5.1f} s CPU {memory:5.0f} MiB")


if __name__ == "__main__":
    main()
