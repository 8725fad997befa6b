"""A running mayfly-pool, and a client that holds every exchange with it to its OpenAPI file."""

import base64
import contextlib
import http.client
import json
import os
import socket
import subprocess
from pathlib import Path

import pytest

from support import TIMEOUT, wait_until
from support.cli import CGROUPS, Mayfly, processes_naming
from support.pool_spec import answer_judge, request_judge, route_of

# Says when it runs, and runs until it is stopped.
WAIT = "echo up; exec sleep 1000"


def sh(script, **fields):
    return {"command": ["sh", "-c", script], **fields}


class Answer:
    """An answer whose head has arrived."""

    def __init__(self, connection, route):
        self.connection = connection
        self.response = http.client.HTTPResponse(connection)
        self.response.begin()
        self.status = self.response.status
        self.content_type = self.response.headers.get_content_type()
        self.judge = answer_judge(route, self.status, self.content_type)

    def parse(self, text):
        value = json.loads(text)
        self.judge.validate(value)
        return value

    def event(self):
        return self.parse(self.response.readline())

    def read(self):
        """The rest of it: a value, a list of lines' values, or bytes."""
        with contextlib.closing(self):
            body = self.response.read()
        if self.content_type == "application/x-ndjson":
            return [self.parse(line) for line in body.splitlines()]
        return self.parse(body) if self.content_type == "application/json" else body

    def close(self):
        self.response.close()
        self.connection.close()


def fault_in(refusal):
    return refusal["code"], refusal.get("field")


def output_of(events, stream="stdout"):
    pieces = [event for event in events if event["event"] == stream]
    return b"".join(p["text"].encode() if "text" in p else base64.b64decode(p["base64"]) for p in pieces)


class Pool:
    """Once it has started, `mayfly` uses it."""

    fields = ""  # for the head of each request

    def __init__(self, mayfly, warm=0, config=None, wrapper=(), env=None, warns=False):
        self.mayfly = mayfly
        self.folder = mayfly.cwd.parent
        self.socket = self.folder / "pool.sock"
        self.argv = [*mayfly.wrapper, *wrapper, f"{mayfly.program}-pool"]
        self.argv += [f"--socket={self.socket}", f"--warm={warm}"]
        if config is not None:
            (self.folder / "pool.json").write_text(json.dumps(config))
            self.argv.append(f"--config={self.folder}/pool.json")
        self.process = subprocess.Popen(
            self.argv, env=mayfly.env | (env or {}), cwd="/", stderr=subprocess.PIPE, text=True
        )
        self.warning = self.process.stderr.readline() if warns else None
        said = self.process.stderr.readline()
        while "died when its pool was killed" in said:
            said = self.process.stderr.readline()
        assert said == f"mayfly-pool: listening on {self.socket}\n", said
        mayfly.env["MAYFLY_POOL"] = str(self.socket)

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        with self.process:
            try:
                if not failure and self.process.returncode is None:
                    said = self.stop()
                    assert said == "", said
            finally:
                self.process.kill()
                print("" if self.process.stderr.closed else self.process.stderr.read())

    def stop(self):
        """Drains it, and returns what it had to say."""
        self.process.terminate()
        return self.wait()

    def wait(self):
        said = self.process.communicate(timeout=TIMEOUT)[1]
        assert self.process.returncode == 0, said
        assert not self.socket.exists() and self.mayfly.leftovers() == [] and self.jailers() == []
        return said

    def connect(self):
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(str(self.socket))
        connection.settimeout(TIMEOUT)
        return connection

    def send(self, method, target, body=b"", length=None):
        """Returns the connection, without waiting for an answer."""
        if not isinstance(body, bytes):
            body = json.dumps(body).encode()
        connection = self.connect()
        head = f"{method} {target} HTTP/1.1\r\n{self.fields}Content-Length: {length or len(body)}\r\n\r\n"
        connection.sendall(head.encode() + body)
        return connection

    def open(self, method, target, body=b""):
        route = route_of(method, target)
        answer = Answer(self.send(method, target, body), route)
        if answer.status < 400 and isinstance(body, dict):
            request_judge(route).validate(body)
        return answer

    def __call__(self, method, target, body=b"", status=200):
        answer = self.open(method, target, body)
        value = answer.read()
        assert answer.status == status, value
        return value

    def run(self, script, **fields):
        return self("POST", "/v1/run", sh(script, **fields))

    def create(self, **policy):
        return Sandbox(self, self("POST", "/v1/sandboxes", policy, 201))

    def metrics(self):
        lines = self("GET", "/metrics").decode().splitlines()
        pairs = (line.removeprefix("mayfly_").split() for line in lines if not line.startswith("#"))
        return {name: float(value) for name, value in pairs}

    def await_state(self, state, count):
        name = f'sandboxes{{state="{state}"}}'
        wait_until(lambda: self.metrics()[name] == count, f"{count} sandboxes to be {state}")

    def jailers(self):
        return processes_naming(str(self.mayfly.home / "run"))

    def cgroups(self):
        """Those of its warm VMs too."""
        return [CGROUPS / jail.name for jail in self.mayfly.home.glob("run/mayfly-vmm/*")]

    def descriptors(self):
        return os.listdir(f"/proc/{self.process.pid}/fd")


class Sandbox:
    def __init__(self, pool, created):
        self.pool = pool
        self.created = created
        self.id = created["id"]
        self.target = f"/v1/sandboxes/{self.id}"

    def __call__(self, method, route="", body=b"", status=200):
        return self.pool(method, self.target + route, body, status)

    def sh(self, script, **fields):
        return self("POST", "/exec", sh(script, **fields))

    def stream(self, script, **fields):
        """Returns once the script has said "up". The answer's `command` is the route that steers it."""
        answer = self.pool.open("POST", self.target + "/exec", sh(script, stream=True, **fields))
        answer.command = "/v1/commands/" + answer.event()["command_id"]
        assert answer.event()["text"].strip() == "up"
        return answer

    def hold(self):
        """Returns a connection on which end_of() learns how the sandbox ended."""
        return self.pool.send("POST", self.target + "/hold")

    def records(self, event):
        return [record for record in self("GET", "/log") if record["event"] == event]

    def vmm_pid(self):
        return int((CGROUPS / f"mayfly-{self.id}/cgroup.procs").read_text())


def end_of(hold):
    return Answer(hold, ("POST", "/v1/sandboxes/{id}/hold")).read()


def writable(folder):
    """The policy that makes a host folder the task's working folder."""
    Path(folder).mkdir(exist_ok=True)
    return {"mounts": [f"{folder}:/w:rw"], "workdir": "/w"}


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    """One for all the tests of a file."""
    mayfly = Mayfly(tmp_path_factory.mktemp("pool"))
    with Pool(mayfly, warm=1, env={"OWN": "the pool's", "GIT_AUTHOR_NAME": "Pool"}) as running:
        yield running
        # It reports each write-back that went wrong, which some tests cause.
        running.stop()
