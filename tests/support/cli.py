"""The `mayfly` command as tests use it. Import the `mayfly` fixture, which gives each test its own state."""

import atexit
import functools
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from support import BIN, PREFIX, TIMEOUT

ORDINARY_USER = 4242
CGROUPS = Path("/sys/fs/cgroup")


@functools.cache
def shared_cache():
    """One cache for all tests, so that a template is built once."""
    folder = tempfile.mkdtemp(prefix="mayfly-cache-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


class Mayfly:
    def __init__(self, folder):
        self.home = folder / "mayfly-home"
        self.cwd = folder / "work"
        self.cwd.mkdir()
        self.wrapper = []
        self.said = ""
        self.program = BIN / "mayfly"
        self.env = {
            "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
            "HOME": str(folder / "user"),
            "MAYFLY_HOME": str(self.home),
            "MAYFLY_CACHE_DIR": shared_cache(),
        }
        (folder / "user").mkdir()

    def start(self, *words, env=None, **options):
        """Starts `mayfly WORDS` in self.cwd, with pipes for its output unless told otherwise."""
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            [*self.wrapper, self.program, *map(os.fspath, words)],
            env=self.env | (env or {}),
            **{"cwd": self.cwd, **streams, **options},
        )

    def __call__(self, *words, status=0, input=None, text=True, timeout=TIMEOUT, **options):
        """Runs `mayfly WORDS` to its end and checks the status, unless that is None."""
        if input is not None:
            options["stdin"] = subprocess.PIPE
        with self.start(*words, text=text, **options) as process:
            try:
                stdout, stderr = process.communicate(input, timeout)
            finally:
                process.kill()
        if text:
            self.said += (stdout or "") + (stderr or "")
        assert status in (None, process.returncode), (
            f"status {process.returncode}: {stderr}\n{stdout!r:.2000}"
        )
        return subprocess.CompletedProcess(words, process.returncode, stdout, stderr)

    def sh(self, script, *flags, **options):
        """`mayfly run FLAGS -- sh -c SCRIPT`."""
        return self("run", *flags, "--", "sh", "-c", script, **options)

    def records(self, event=None):
        """The latest run's boundary log, or its records of one event."""
        log = max((self.home / "logs").iterdir())
        records = []
        for record in map(json.loads, log.read_text().splitlines()):
            if record["event"] != "manifest":
                records.append(record)
                continue
            start = {"time": record["time"], "sandbox": record["sandbox"], "event": record["of"]}
            for piece in record["pieces"]:
                lines = (self.home / "manifests" / piece).read_text().splitlines()
                records += [start | json.loads(line) for line in lines]
        return [record for record in records if event in (None, record["event"])]

    @property
    def cache(self):
        return Path(self.env.get("MAYFLY_CACHE_DIR") or self.home / "cache")

    def count_logs(self):
        return len(list(self.home.glob("logs/*")))

    def vmm_pid(self):
        """The latest run's VMM."""
        pids = (CGROUPS / f"mayfly-{self.records()[0]['sandbox']}/cgroup.procs").read_text().split()
        # On Linux 6.1 a kernel thread of KVM's is listed too.
        (pid,) = [int(pid) for pid in pids if Path(f"/proc/{pid}/cmdline").read_bytes()]
        return pid

    def leftovers(self):
        """Every jail, socket, disk, cgroup and process that this state folder's sandboxes still have."""
        run = self.home / "run"
        lasting = [run / name for name in (".alive", "mayfly-vmm", "live", "pools")]
        found = [path for path in run.rglob("*") if path not in lasting]
        ids = [log.stem.split("-")[-1] for log in self.home.glob("logs/*")]
        found += [path for id in ids for path in CGROUPS.rglob(f"mayfly-{id}")]
        return found + [pid for id in ids for pid in processes_naming(f"mayfly-{id}")]


def write_log(mayfly, number, *records):
    (mayfly.home / "logs").mkdir(parents=True, exist_ok=True)
    id = f"{number:03}abcdefabc"
    path = mayfly.home / f"logs/20260101T000000.{number:03}Z-{id}.jsonl"
    common = {"time": "2026-01-01T00:00:00.000Z", "sandbox": id}
    path.write_text("".join(json.dumps(common | record, separators=(",", ":")) + "\n" for record in records))
    return path


def processes_naming(word):
    """The pids whose command line holds this word."""
    pids = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            if word.encode() in Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0"):
                pids.append(int(pid))
        except OSError:
            pass
    return pids


def peak_memory(pid):
    """In bytes; 0 for a child that has ended."""
    _, found, rest = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")
    return int(rest.split()[0]) * 1024 if found else 0


@pytest.fixture
def mayfly(tmp_path):
    return Mayfly(tmp_path)


@pytest.fixture
def mayfly_as_user():
    """The same for an ordinary user who may open /dev/kvm and has no cgroup."""
    folder = Path(tempfile.mkdtemp(prefix="mayfly-user-"))
    cli = Mayfly(folder)
    del cli.env["MAYFLY_CACHE_DIR"]
    # The checkout may lie in a folder that only root can enter.
    (folder / "prefix").mkdir()
    subprocess.run(["chown", "-R", f"{ORDINARY_USER}:{ORDINARY_USER}", folder], check=True)
    subprocess.run(["mount", "--rbind", PREFIX, folder / "prefix"], check=True)
    cli.program = folder / "prefix/bin/mayfly"
    kvm = os.stat("/dev/kvm")
    os.chmod("/dev/kvm", kvm.st_mode | 0o060)
    ids = [f"--reuid={ORDINARY_USER}", f"--regid={ORDINARY_USER}", f"--groups={kvm.st_gid}"]
    cli.wrapper = ["setpriv", *ids]
    yield cli
    os.chmod("/dev/kvm", kvm.st_mode)
    subprocess.run(["umount", "--recursive", "--lazy", folder / "prefix"], check=True)
    shutil.rmtree(folder)
