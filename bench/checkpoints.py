#!/usr/bin/python3
"""Measures checkpoints and copies of a sandbox that has written 64 MiB, beside starts from a template.

    bench/checkpoints.py PREFIX

It needs KVM and root, so without those run it inside `mayfly emulate --memory 8G`.
"""

import argparse
import contextlib
import http.client
import json
import os
import re
import shutil
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

MIB = 1 << 20


class Pool:
    def __init__(self, path: Path) -> None:
        self.path = path

    def __call__(self, method: str, target: str, **body: Any) -> Any:
        with contextlib.closing(http.client.HTTPConnection("localhost")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.connect(str(self.path))
            connection.request(method, target, json.dumps(body) if body else None)
            response = connection.getresponse()
            answer = json.load(response)
        assert response.status < 400, answer
        return answer

    def create(self, **policy: Any) -> str:
        return f"/v1/sandboxes/{self('POST', '/v1/sandboxes', timeout='1h', **policy)['id']}"

    def run(self, box: str, *command: str) -> None:
        assert self("POST", f"{box}/exec", command=command)["exit_code"] == 0

    def write(self, box: str, name: str, mib: int) -> None:
        self.run(box, "dd", "if=/dev/urandom", f"of=/{name}", "bs=1M", f"count={mib}", "status=none")

    def remove(self, box: str) -> None:
        """Waits for the VM's teardown too, which would slow whatever is timed next."""
        self("DELETE", box)
        while cgroup_of(box).exists():
            time.sleep(0.02)


@contextlib.contextmanager
def running_pool(prefix: Path) -> Iterator[Pool]:
    with tempfile.TemporaryDirectory(prefix="mayfly-bench-", dir="/var/tmp") as name:
        # A copy, so that nothing pays for an emulated host's slow shared folders.
        folder = Path(name)
        shutil.copytree(prefix, folder / "prefix", ignore=shutil.ignore_patterns("emulator"))
        command = [f"{folder}/prefix/bin/mayfly-pool", f"--socket={folder}/pool.sock", "--warm=0"]
        env = os.environ | {"MAYFLY_HOME": f"{folder}/home"}
        with subprocess.Popen(command, env=env, stderr=subprocess.PIPE) as process:
            try:
                assert process.stderr and b"listening" in process.stderr.readline()
                yield Pool(folder / "pool.sock")
            finally:
                process.terminate()


def cgroup_of(box: str) -> Path:
    return Path("/sys/fs/cgroup", "mayfly-" + box.rpartition("/")[2])


def private_mib(box: str) -> float:
    pid = (cgroup_of(box) / "cgroup.procs").read_text().split()[0]
    sizes = re.findall(r"Private_\w+: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())
    return sum(map(int, sizes)) / 1024


def timed(action: Callable[[], Any]) -> tuple[float, Any]:
    began = time.monotonic()
    result = action()
    return 1000 * (time.monotonic() - began), result


def answer_ms(pool: Pool, **policy: Any) -> float:
    """From the request for a sandbox to the end of its first command."""

    def start() -> str:
        box = pool.create(**policy)
        pool.run(box, "true")
        return box

    took, box = timed(start)
    pool.remove(box)
    return took


def save_twice(pool: Pool, memory: str) -> dict[str, float]:
    box = pool.create(memory=memory)
    pool.write(box, "first", 64)
    first_ms, first = timed(lambda: pool("POST", f"{box}/checkpoints"))
    pool.write(box, "second", 1)
    second_ms, second = timed(lambda: pool("POST", f"{box}/checkpoints"))
    pool.remove(box)
    for saved in (first, second):
        pool("DELETE", f"/v1/checkpoints/{saved['id']}")
    return {
        "pause": first["stood_still_ms"],
        "first_ms": first_ms,
        "second_ms": second_ms,
        "first_mib": first["own_bytes"] / MIB,
        "second_mib": second["own_bytes"] / MIB,
    }


def row(what: str, ours: list[float], other: list[float], unit: str) -> None:
    a, b = statistics.median(ours), statistics.median(other)
    print(f"| {what} | {a:.1f} {unit} | {b:.1f} {unit} | {a / b:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path, help="where Mayfly is installed")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--copies", type=int, default=50)
    options = parser.parse_args()
    with running_pool(options.prefix) as pool:
        # These two also put the image and both templates in the store, so that no later save pays for them.
        large = pool.create(memory="4G")
        pool("POST", f"{large}/checkpoints")
        pool.remove(large)
        parent = pool.create()
        pool.write(parent, "first", 64)
        copy = {"from": pool("POST", f"{parent}/checkpoints")["id"]}
        pool.remove(parent)

        print("| Median of | | Beside | Ratio |\n| --- | --- | --- | --- |")
        starts = [(answer_ms(pool, **copy), answer_ms(pool)) for _ in range(2 * options.rounds + 1)][1:]
        row(
            "a copy answering, beside a start from a template",
            [ours for ours, _ in starts],
            [other for _, other in starts],
            "ms",
        )
        rounds = [(save_twice(pool, "512M"), save_twice(pool, "4G")) for _ in range(options.rounds)]
        small = {key: [one[key] for one, _ in rounds] for key in rounds[0][0]}
        row(
            "the parent's pause at 4 GiB, beside 512 MiB",
            [one["pause"] for _, one in rounds],
            small["pause"],
            "ms",
        )
        row("a second checkpoint's time, beside the first's", small["second_ms"], small["first_ms"], "ms")
        row("a second checkpoint's size, beside the first's", small["second_mib"], small["first_mib"], "MiB")
        copies = [pool.create(**copy) for _ in range(options.copies)]
        clones = [pool.create() for _ in range(3)]
        time.sleep(5)
        what = f"private memory of {options.copies} idle copies, beside a template's clones"
        row(what, [private_mib(box) for box in copies], [private_mib(box) for box in clones], "MiB")
        print(f"\nThe largest copy has {max(map(private_mib, copies)):.1f} MiB.")


if __name__ == "__main__":
    main()
