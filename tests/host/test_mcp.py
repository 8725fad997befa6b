"""The MCP server: its tools through the official client, and its protocol beside a stand-in for a pool."""

import base64
import json
import shutil
import socket
import subprocess

import pytest
from support import BIN, CHECKOUT, TIMEOUT
from support.cli import Mayfly, mayfly
from support.mcp import Server, texts


class OfficialClient:
    def __init__(self, process):
        self.process = process

    def __call__(self, method, *arguments):
        print(json.dumps([method, *arguments]), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def call(self, tool, client_timeout=TIMEOUT, **arguments):
        answer = self(
            "callTool", {"name": tool, "arguments": arguments}, None, {"timeout": client_timeout * 1000}
        )
        return answer.get("result") or answer["error"]


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """Its server runs real guests, on an emulated host."""
    bundle = subprocess.check_output(CHECKOUT / "tests/fixtures/mcp/build", text=True).strip()
    cli = Mayfly(tmp_path_factory.mktemp("mcp"))
    (cli.cwd / "given").write_text("given")
    cli.program = shutil.which("node")
    server = [
        BIN / "mayfly",
        "mcp",
        "--emulate",
        "--cold",
        "-v",
        "out:/out:rw",
        "-v",
        "given:/given",
        "-w/out",
    ]
    with cli.start(f"{bundle}/client.mjs", *server, stdin=subprocess.PIPE, stderr=None, text=True) as process:
        official = OfficialClient(process)
        official.out = cli.cwd / "out"
        yield official
        process.communicate(timeout=TIMEOUT)
    assert process.returncode == 0


def test_the_client_learns_the_tools_and_the_policy(client):
    tools = {tool["name"] for tool in client("listTools")["result"]["tools"]}
    assert tools == {"run_command", "read_file", "write_file", "reset_sandbox"}
    assert "It has no network. /out is a writable mount." in client("getInstructions")["result"]
    assert client("ping") == {"result": {}}


def test_commands(client):
    done = client.call("run_command", command="cat - /given; pwd >&2; exit 3", stdin="数\0", workdir="/etc")
    assert done["isError"] and texts(done) == ["exit code 3\nstdout:\n数\0given\nstderr:\n/etc\n"]
    assert done["structuredContent"]["exit_code"] == 3
    done = client.call("run_command", command="yes | head -c 100K")
    assert not done["isError"] and texts(done)[0].startswith("exit code 0\nstdout (cut at 64 KiB):\ny\n")
    assert len(done["structuredContent"]["stdout"]) == 64 << 10
    done = client.call("run_command", command="sleep 1000", timeout=0.2)
    assert texts(done) == ["exit code 124", "mayfly: the command ran out of time (200ms)"]
    # The client cancels what it has given up on, or the next call would never run.
    assert "timed out" in client.call("run_command", command="sleep 1000", client_timeout=0.5)
    assert texts(client.call("run_command", command="true")) == ["exit code 0"]


def test_files(client):
    client.call("write_file", path="/tmp/a/笔记", content="text\r\n")
    assert texts(client.call("read_file", path="/tmp/a/笔记")) == ["text\r\n"]
    for data, kind in [(b"\x89PNG\r\n\x1a\n\0", "image"), (b"\0\xff", "resource")]:
        encoded = base64.b64encode(data).decode()
        client.call("write_file", path="/tmp/binary", content=encoded, base64=True)
        (part,) = client.call("read_file", path="/tmp/binary")["content"]
        assert part["type"] == kind and (part.get("data") or part["resource"]["blob"]) == encoded
    for path, words in [("absent", "/out/absent"), ("/usr/bin/python3", "is over 1 MiB")]:
        refused = client.call("read_file", path=path)
        assert refused["isError"] and words in texts(refused)[0]


def test_no_call_widens_the_policy(client):
    for tool, arguments in [("run_command", {"command": "true"}), ("reset_sandbox", {})]:
        for key, value in [
            ("mounts", ["given:/other:rw"]),
            ("allow_hosts", ["unused.test"]),
            ("memory", "1G"),
        ]:
            refused = client.call(tool, **arguments, **{key: value})
            assert refused["isError"] and f"unknown key '{key}'" in texts(refused)[0]
    assert "read-only" in texts(client.call("write_file", path="/given", content="changed"))[0]


def test_a_reset_keeps_only_the_mounts_changes(client):
    client.call("run_command", command="echo work | tee made /tmp/made")
    assert not client.call("reset_sandbox")["isError"] and (client.out / "made").read_text() == "work\n"
    assert texts(client.call("run_command", command="ls /tmp; cat made")) == ["exit code 0\nstdout:\nwork\n"]


@pytest.fixture
def server(mayfly):
    """Its pool answers the first request, which only checks that it is there, and then nothing."""
    with socket.socket(socket.AF_UNIX) as pool:
        pool.bind(str(mayfly.cwd / "pool"))
        pool.listen()
        with Server(mayfly, "--pool=pool") as started, pool.accept()[0] as check:
            check.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")
            started.pool = pool
            yield started


def test_a_known_revision_is_agreed_and_another_gets_the_newest(server):
    assert server.ask("initialize", protocolVersion="2024-11-05")["protocolVersion"] == "2024-11-05"
    assert server.ask("initialize", protocolVersion="1999")["protocolVersion"] == "2025-11-25"


def test_bad_messages_get_errors_and_the_server_goes_on(server):
    for line, code in [
        ("{", -32700),
        ("[" * 99, -32700),
        ("[]", -32600),
        ('{"id": {}, "method": "ping"}', -32600),
        ('"' + "x" * (16 << 20) + '"', -32600),
        ('{"id": 1, "method": "absent"}', -32601),
        ('{"id": 1, "method": "tools/call", "params": {"name": "absent"}}', -32602),
        ('{"id": 1, "method": "tools/call", "params": 7}', -32602),
    ]:
        server.write(line + "\n")
        assert server.read()["error"]["code"] == code
    for tool, arguments, key in [
        ("run_command", {}, "command"),
        ("run_command", {"command": "true", "timeout": "soon"}, "timeout"),
        ("write_file", {"path": "a", "content": "!", "base64": True}, "content"),
    ]:
        refused = server.call(tool, **arguments)
        assert refused["isError"] and texts(refused)[0].startswith(key + ": ")
    server.write('\r\n\n{"method": "notifications/new"}\n\ufeff{"id": "last", "method": "ping"}\r\n')
    assert server.result("last") == {}


def test_only_so_many_calls_wait_and_a_signal_ends_them_all(server):
    server.begin("run_command", command="true")
    with server.pool.accept()[0]:
        *_, last = (server.begin("reset_sandbox") for _ in range(65))
        refusal = server.read()
        assert (refusal["id"], refusal["error"]["message"]) == (last, "64 calls are waiting already")
        server.process.terminate()
        assert server.process.wait(TIMEOUT) == 0 and server.process.stdout.read() == ""
