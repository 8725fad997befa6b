#!/usr/bin/env python3
"""Runs many sandboxes in a row through one pool, and fails if anything of theirs piles up.

It needs KVM, so elsewhere run it as `.local/bin/mayfly emulate -- scripts/soak.py`.
"""

import argparse
import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PREFIX = Path(os.environ.get("MAYFLY_PREFIX") or Path(__file__).resolve().parent.parent / ".local")

# What the allocator and cached thread stacks may add once every kind of task has run.
MEMORY_SLACK_KIB = 1024


class Soak:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.socket = str(folder / "pool.sock")
        self.env = os.environ | {"MAYFLY_HOME": str(folder / "home"), "MAYFLY_POOL": self.socket}
        self.env.pop("MAYFLY_RUN_DIR", None)
        (folder / "work").mkdir()
        self.pool = subprocess.Popen(
            [str(PREFIX / "bin/mayfly-pool"), "--socket", self.socket, "--warm", "1"], env=self.env
        )

    def mayfly(self, *words: str, status: int = 0) -> str:
        argv = [str(PREFIX / "bin/mayfly"), *words]
        done = subprocess.run(argv, env=self.env, input="in", capture_output=True, text=True, timeout=600)
        if done.returncode != status:
            sys.exit(f"{words} ended with {done.returncode}: {done.stderr}")
        return done.stdout

    def run_task(self, number: int) -> None:
        """Five kinds in turn: plain, with input, with write-back, with a network, and kept."""
        word = f"task-{number}"
        kind = number % 5
        if kind == 0:
            said = self.mayfly("run", "printf", word)
        elif kind == 1:
            said = self.mayfly("run", "-i", "sh", "-c", f"cat >/dev/null; printf {word}; exit 3", status=3)
        elif kind == 2:
            self.mayfly("run", "-v", f"{self.folder}/work:/work:rw", "sh", "-c", f"printf {word} >/work/last")
            said = (self.folder / "work/last").read_text()
        elif kind == 3:
            said = self.mayfly("run", "--allow-host", "unused.test", "printf", word)
        else:
            sandbox = self.mayfly("create").strip()
            self.mayfly("exec", sandbox, "sh", "-c", f"printf {word} >/word; sleep 1000 &")
            said = self.mayfly("cp", f"{sandbox}:/word", "-")
            self.mayfly("rm", sandbox)
        if said != word:
            sys.exit(f"{word} said {said!r}")

    def is_at_rest(self) -> bool:
        with socket.socket(socket.AF_UNIX) as client:
            if client.connect_ex(self.socket) != 0:
                return False
            client.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
            metrics = client.makefile().read()
        return '{state="warm"} 1' in metrics and "mayfly_memory_admitted_bytes 0" in metrics

    def measure(self) -> dict[str, int]:
        """The least of a few looks, since a connection's thread ends a moment after its answer."""
        deadline = time.monotonic() + 600
        while not self.is_at_rest():
            if self.pool.poll() is not None or time.monotonic() > deadline:
                sys.exit("the pool did not come to rest")
            time.sleep(0.2)
        looks: list[dict[str, int]] = []
        while len(looks) < 3:
            time.sleep(0.3)
            # A thread may end while it is being looked at.
            with contextlib.suppress(ProcessLookupError, FileNotFoundError):
                looks.append(self.look())
        return {name: min(look[name] for look in looks) for name in looks[0]}

    def look(self) -> dict[str, int]:
        process = Path(f"/proc/{self.pool.pid}")
        status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
        logged = {log.stem.split("-")[-1] for log in self.folder.glob("home/logs/*")}
        cgroups = [path.name.removeprefix("mayfly-") for path in Path("/sys/fs/cgroup").rglob("mayfly-*")]
        return {
            "descriptors": len(os.listdir(process / "fd")),
            "threads": int(status["Threads"]),
            "children": sum(len(file.read_text().split()) for file in process.glob("task/*/children")),
            "memory_kib": int(status["RssAnon"].split()[0]),
            "cgroups": len(logged.intersection(cgroups)),
            "mounts": len((process / "mounts").read_text().splitlines()),
            # Each sandbox is meant to leave its log, and each packed mount its entry in a bounded cache.
            "files": sum(not {"logs", "cache"} & set(path.parts) for path in self.folder.rglob("*")),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=500, help="how many sandboxes (default: 500)")
    runs = parser.parse_args().runs
    with tempfile.TemporaryDirectory(prefix="mayfly-soak-") as folder:
        soak = Soak(Path(folder))
        try:
            soak.measure()
            samples = []
            for done in range(1, runs + 1):
                soak.run_task(done)
                if done in (5, runs) or done % 100 == 0:
                    samples.append(soak.measure())
                    print(json.dumps({"runs": done} | samples[-1]), flush=True)
        finally:
            soak.pool.terminate()
            soak.pool.wait()
    allowed = samples[0] | {"memory_kib": samples[0]["memory_kib"] + MEMORY_SLACK_KIB}
    if grown := [name for name, most in allowed.items() if samples[-1][name] > most]:
        sys.exit(f"these grew: {', '.join(grown)}")


if __name__ == "__main__":
    main()
