"""A client's folders and a pool for it, local or behind a gateway, that a test can kill and start again."""

import contextlib
import functools
import http.client
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import tarfile
import tempfile
import time
from pathlib import Path

from support import BIN, BUILD, PRIVATE, TIMEOUT
from support.cli import Mayfly, shared_cache
from support.gateway import SERVERS_MEMORY, key_of, tenant

MOUNT = ("-v", "p:/w:rw", "-w", "/w", "--memory=128M")


def soon(condition, what):
    """As wait_until(), for what takes about a millisecond."""
    deadline = time.monotonic() + TIMEOUT
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.001)
    return value


@functools.cache
def stand_in_prefix():
    """The installed programs, with the pool of tests/stand_in and an empty image."""
    prefix = Path(shared_cache()) / "stand-in"
    (prefix / "lib/mayfly/default-image").mkdir(parents=True)
    shutil.copytree(BIN, prefix / "bin")
    shutil.copy(BUILD / "tests/stand_in/mayfly-pool", prefix / "bin")
    shutil.copy(PRIVATE / "mayfly-image", prefix / "lib/mayfly")
    shutil.copytree(PRIVATE / "agents", prefix / "lib/mayfly/agents")
    with tarfile.open(prefix / "root.tar", "w") as root:
        root.addfile(tarfile.TarInfo("empty"))
    make = [
        PRIVATE / "mayfly-image",
        "make-default",
        prefix / "root.tar",
        prefix / "lib/mayfly/default-image",
    ]
    subprocess.run(make, check=True, capture_output=True)
    return prefix


def children_of(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def state_of(path):
    with contextlib.suppress(OSError):
        return (Path(path) / "stat").read_text().rpartition(")")[2].split()[0]
    return "Z"


class Site:
    """`cli` is the client, and `server` has the pool's state folder. For a local pool they are the same."""

    def __init__(self, is_remote, has_vms, tenant_settings=None):
        self.is_remote = is_remote
        self.folder = Path(tempfile.mkdtemp(prefix="mayfly-site-", dir="/tmp" if has_vms else "/dev/shm"))
        self.cli = self.server = self.make_side("client", has_vms)
        self.source = self.cli.cwd / "p"
        self.source.mkdir()
        if is_remote:
            self.server = self.make_side("server", has_vms)
            ann = tenant("ann", max_sandboxes=8, **tenant_settings or {})
            config = {"tenants": [ann, tenant("bob")]} | ({"max_memory": SERVERS_MEMORY} if has_vms else {})
            (self.server.cwd / "serve.json").write_text(json.dumps(config))
            with socket.create_server(("127.0.0.1", 0)) as free:
                self.port = free.getsockname()[1]
            self.cli.env |= {"MAYFLY_POOL": f"http://127.0.0.1:{self.port}", "MAYFLY_KEY": key_of("ann")}
        else:
            self.cli.env["MAYFLY_POOL"] = str(self.folder / "pool")
        self.failpoints = self.folder / "failpoints"
        self.stderr = self.folder / "stderr"
        self.process = None

    def make_side(self, name, has_vms):
        (self.folder / name).mkdir()
        side = Mayfly(self.folder / name)
        if not has_vms:
            side.program = stand_in_prefix() / "bin/mayfly"
            side.env["MAYFLY_CACHE_DIR"] = str(self.folder / name / "cache")
        return side

    def start(self):
        """Starts the pool, and returns what it said before it was ready."""
        if self.is_remote:
            words = [self.server.program, "serve", f"--listen=127.0.0.1:{self.port}", "--config=serve.json"]
        else:
            words = [self.server.program.with_name("mayfly-pool")]
        env = self.server.env | {"MAYFLY_FAILPOINTS": str(self.failpoints)}
        with self.stderr.open("w") as said:
            self.process = subprocess.Popen(
                [*self.server.wrapper, *words, "--warm=0", "--socket", self.folder / "pool"],
                env=env,
                cwd=self.server.cwd,
                stdout=subprocess.DEVNULL,
                stderr=said,
            )
        soon(lambda: "listening on" in self.stderr.read_text() or self.process.poll(), "the pool")
        assert self.process.poll() is None, self.stderr.read_text()
        self.pool_pid = self.child("mayfly-pool") if self.is_remote else self.process.pid
        return self.stderr.read_text()

    def child(self, program):
        for pid in children_of(self.process.pid):
            with contextlib.suppress(OSError):
                if os.readlink(f"/proc/{pid}/exe").endswith(program):
                    return pid
        return None

    def pool_state(self):
        return state_of(f"/proc/{self.pool_pid}")

    @contextlib.contextmanager
    def pool_stopped(self):
        os.kill(self.pool_pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(self.pool_pid, signal.SIGCONT)

    def kill_pool(self):
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.pool_pid, signal.SIGKILL)
        self.process.wait(TIMEOUT)

    def kill_gateway(self):
        """`mayfly serve` starts another."""
        pid = soon(lambda: self.child("mayfly-gateway"), "the gateway")
        os.kill(pid, signal.SIGKILL)
        soon(lambda: state_of(f"/proc/{pid}") == "Z", "the gateway to die")

    def call(self, method, target, body=None, as_owner=False):
        """Returns the status and the answer."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port if self.is_remote else 1, TIMEOUT)
        if as_owner or not self.is_remote:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.connect(str(self.folder / "pool"))
        with contextlib.closing(connection):
            data = json.dumps(body) if isinstance(body, dict) else body
            connection.request(method, target, data, {"Authorization": f"Bearer {key_of('ann')}"})
            response = connection.getresponse()
            text = response.read()
            return response.status, json.loads(text) if text.startswith(b"{") else text

    def states(self):
        return {one["id"]: one["state"] for one in self.call("GET", "/v1/sandboxes")[1]["sandboxes"]}

    def is_busy(self):
        metrics = self.call("GET", "/metrics", as_owner=True)[1].decode()
        return bool(re.search(r'state="(queued|starting|running|ending)"} [1-9]', metrics))

    def create(self, *flags):
        return self.cli("create", *MOUNT, *flags).stdout.strip()

    def sh(self, sandbox, script):
        status, answer = self.call(
            "POST", f"/v1/sandboxes/{sandbox}/exec", {"command": ["sh", "-ec", script]}
        )
        assert status == 200 and answer["exit_code"] == 0, answer
        return answer["stdout"]

    def expire(self, sandbox):
        self.cli("update", sandbox, "--timeout=1ms")
        soon(lambda: self.call("GET", f"/v1/sandboxes/{sandbox}")[0] == 404, "the sandbox to end")

    def files(self, folder=None):
        folder = Path(folder or self.source)
        while True:
            # A write-back that is under way may remove its own folder while this looks.
            with contextlib.suppress(FileNotFoundError):
                found = (path for path in folder.rglob("*") if path.is_file())
                return {
                    str(one.relative_to(folder)): one.read_text(errors="replace").strip() for one in found
                }

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, failure, *_):
        self.failpoints.write_text("")
        if failure:
            print(self.stderr.read_text()[-4000:])
        self.kill_pool()
        shutil.rmtree(self.folder, ignore_errors=True)
