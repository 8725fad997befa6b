"""Runs mayfly-jailer on a stand-in for the VMM (tests/unit/jailer/prisoner.cpp)."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from support import BIN, BUILD, TIMEOUT

ORDINARY_ID = 54321
AUTO_ID_BASE = 0x7000_0000


def process_status(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {name: value.strip() for name, value in (line.split(":", 1) for line in lines)}


def has_ended(pid):
    try:
        return process_status(pid)["State"].startswith("Z")
    except (FileNotFoundError, ProcessLookupError):
        return True


def is_stopped(pid):
    return process_status(pid)["State"].startswith("T")


class Jail:
    """A running jail. `proc` is the prisoner's folder under /proc."""

    def __init__(self, supervisor, root):
        self.supervisor = supervisor
        self.root = root
        self.greeting = supervisor.stdout.readline().rstrip("\n")
        assert self.greeting, supervisor.stderr.read()
        self.pid = int((root / "prisoner.pid").read_text())
        self.proc = Path(f"/proc/{self.pid}")

    def order(self, *words):
        """The prisoner's answer, or None if the order ended it."""
        print(*words, file=self.supervisor.stdin, flush=True)
        answer = self.supervisor.stdout.readline()
        return int(answer) if answer else None

    def wait(self):
        return self.supervisor.wait(TIMEOUT)

    def finish(self):
        self.supervisor.stdin.close()
        return self.wait()


class Caller:
    """Somebody who starts jails, with a folder of their own that holds the programs."""

    def __init__(self, folder, uid, gid):
        self.folder, self.uid, self.gid = folder, uid, gid
        self.base = folder / "jails"
        self.groups = []
        self.started = []
        shutil.copy(BIN / "mayfly-jailer", folder)
        shutil.copy(BUILD / "tests/unit/jailer/prisoner", folder)
        self.base.mkdir()
        for path in (folder, self.base):
            os.chown(path, uid, gid)

    def spawn(self, command, **settings):
        if self.uid != os.getuid():
            settings |= {"user": self.uid, "group": self.gid, "extra_groups": self.groups}
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(command, text=True, cwd=self.folder, **(streams | settings))
        self.started.append(process)
        return process

    def jailer(self, *options, name="one", **settings):
        fixed = (
            f"./mayfly-jailer --id {name} --exec-file prisoner --uid auto --gid auto --chroot-base-dir jails"
        )
        return self.spawn([*fixed.split(), *map(str, options)], **settings)

    def root(self, name="one"):
        return self.base / "prisoner" / name / "root"

    def start(self, *options, name="one", **settings):
        return Jail(self.jailer(*options, name=name, **settings), self.root(name))

    def refusal(self, *options, **settings):
        """The one line with which the jailer refuses to run anything."""
        process = self.jailer(*options, **settings)
        out, err = process.communicate(timeout=TIMEOUT)
        assert (process.returncode, out, err.count("\n")) == (125, "", 1), err
        return err

    def leftovers(self):
        return sorted(str(path.relative_to(self.base)) for path in self.base.rglob("*"))


@pytest.fixture(params=["root", "user"] if os.getuid() == 0 else ["user"])
def caller(request):
    ids = (ORDINARY_ID,) * 2 if request.param == "user" and os.getuid() == 0 else (os.getuid(), os.getgid())
    with tempfile.TemporaryDirectory(prefix="mayfly-jail-", dir="/tmp") as folder:
        somebody = Caller(Path(folder), *ids)
        yield somebody
        for process in somebody.started:
            with process:
                process.kill()
