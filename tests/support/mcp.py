"""`mayfly mcp`, spoken to in plain JSON-RPC or through the official client."""

import contextlib
import itertools
import json
import shutil
import subprocess

from support import CHECKOUT, TIMEOUT


class Server:
    def __init__(self, mayfly, *flags):
        self.process = mayfly.start("mcp", *flags, stdin=subprocess.PIPE, text=True)
        self.ids = itertools.count(1)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.process:
            self.process.kill()

    def write(self, text):
        self.process.stdin.write(text)
        self.process.stdin.flush()

    def read(self):
        return json.loads(self.process.stdout.readline())

    def send(self, message):
        self.write(json.dumps({"jsonrpc": "2.0", **message}) + "\n")

    def request(self, method, **params):
        id = next(self.ids)
        self.send({"id": id, "method": method, "params": params})
        return id

    def result(self, id):
        answer = self.read()
        assert (answer["jsonrpc"], answer["id"]) == ("2.0", id)
        return answer["result"]

    def ask(self, method, **params):
        return self.result(self.request(method, **params))

    def begin(self, tool, **arguments):
        return self.request("tools/call", name=tool, arguments=arguments)

    def call(self, tool, **arguments):
        return self.result(self.begin(tool, **arguments))


def texts(result):
    return [part["text"] for part in result["content"]]


class OfficialClient:
    def __init__(self, process):
        self.process = process

    def __call__(self, method, *arguments):
        print(json.dumps([method, *arguments]), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def call(self, tool, client_timeout=TIMEOUT, **arguments):
        answer = self("callTool", {"name": tool, "arguments": arguments}, {"timeout": client_timeout * 1000})
        return answer.get("result") or answer["error"]

    def text(self, tool, **arguments):
        """What a call that must succeed says."""
        result = self.call(tool, **arguments)
        assert not result["isError"], result
        return texts(result)[0]


@contextlib.contextmanager
def official_client(mayfly, *flags, revision="2026-07-28"):
    """At the end its sandbox is reset, since the client gives a server little time to write back."""
    bundle = subprocess.check_output(CHECKOUT / "tests/fixtures/mcp/build", text=True).strip()
    argv = [shutil.which("node"), f"{bundle}/client.mjs", revision, mayfly.program, "mcp", *flags]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(argv, cwd=mayfly.cwd, env=mayfly.env, **pipes) as process:
        client = OfficialClient(process)
        yield client
        client.text("reset_sandbox")
        process.communicate(timeout=TIMEOUT)
    assert process.returncode == 0
