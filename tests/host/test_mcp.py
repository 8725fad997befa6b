"""The MCP server: its tools through the official client, and its protocol beside a stand-in for a pool."""

import base64
import re
import socket

import pytest
from support import CHECKOUT, TIMEOUT
from support.cli import Mayfly, mayfly
from support.mcp import Server, official_client, texts


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """Its server runs real guests, on an emulated host."""
    cli = Mayfly(tmp_path_factory.mktemp("mcp"))
    (cli.cwd / "given").write_text("given")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = ["--emulate", "--cold", "-v", "out:/out:rw", "-v", "given:/given", "-w/out", f"-p{port}:8000"]
    with official_client(cli, *flags) as official:
        official.out, official.port = cli.cwd / "out", port
        yield official


def test_the_client_learns_the_tools_and_the_policy(client):
    tools = {tool["name"] for tool in client("listTools")["result"]["tools"]}
    assert tools == set(re.findall(r"^\| `(\w+)`", (CHECKOUT / "docs/mcp.md").read_text(), re.MULTILINE))
    assert "It has no network. /out is a writable mount." in client("getInstructions")["result"]
    assert client("getNegotiatedProtocolVersion") == {"result": "2026-07-28"}


def test_a_client_of_the_earlier_revisions(mayfly):
    with official_client(mayfly, "--emulate", revision="legacy") as client:
        assert client("getNegotiatedProtocolVersion") == {"result": "2025-11-25"}
        assert client("ping") == {"result": {}} and client("listTools")["result"]["tools"]


def test_commands(client):
    done = client.call("run_command", command="cat - /given; pwd >&2; exit 3", stdin="数\0", workdir="/etc")
    assert done["isError"] and texts(done) == ["exit code 3\nstdout:\n数\0given\nstderr:\n/etc\n"]
    assert done["structuredContent"]["exit_code"] == 3
    done = client.call("run_command", command="yes | head -c 100K; [[ $BASH ]] && echo FAILED")
    assert not done["isError"] and texts(done)[0].startswith("exit code 0\nstdout (cut at 64 KiB):\ny\n")
    stdout = done["structuredContent"]["stdout"]
    assert 63 << 10 < len(stdout) <= 64 << 10 and stdout.endswith("y\nFAILED\n") and "left out here" in stdout
    (denied,) = client.call("run_command", command="getent hosts a.test")["structuredContent"]["notes"]
    assert "--allow-host a.test" in denied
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


def test_editing_reading_a_range_and_listing(client):
    client.text("write_file", path="/tmp/e/f", content="one\r\ntwo\r\ntwo\r\nend")
    for old, words in [("two", "occurs 2 times"), ("absent", "does not occur"), ("", "cannot be empty")]:
        assert words in texts(client.call("edit_file", path="/tmp/e/f", old_text=old, new_text="x"))[0]
    client.text("edit_file", path="/tmp/e/f", old_text="one\ntwo", new_text="1\n2")
    assert client.text("read_file", path="/tmp/e/f", first_line=2, line_count=2) == "2\r\ntwo\r\n"
    client.text("edit_file", path="/tmp/e/f", old_text="\n", new_text=" ", replace_all=True)
    assert client.text("read_file", path="/tmp/e/f") == "1 2 two end"
    assert "ends before line 9" in texts(client.call("read_file", path="/tmp/e/f", first_line=9))[0]
    assert "e/\ne/f (11 B)\n" in client.text("list_folder", path="/tmp", depth=2)


def test_python_and_a_server_in_the_background_whose_port_is_published(client):
    client.text("run_python", code="import socket; server = socket.create_server(('127.0.0.1', 8000))")
    with socket.create_connection(("127.0.0.1", client.port), TIMEOUT) as visitor:
        visitor.sendall(b"hello")
        visitor.shutdown(socket.SHUT_WR)
        code = "with server.accept()[0] as c: c.sendall(c.makefile('rb').read().upper())\n6 * 7"
        assert client.text("run_python", code=code) == "42\n" and visitor.recv(100) == b"HELLO"
    assert "ZeroDivisionError" in texts(client.call("run_python", code="1 / 0"))[0]

    script = "trap 'echo bye; exit 3' TERM; echo up; touch /tmp/up; sleep 1000 & wait"
    command = client.text("start_command", command=script).split()[-1]
    client.text("run_command", command="until [ -e /tmp/up ]; do sleep 0.1; done")
    assert client.text("read_output", command_id=command) == "still running\nstdout:\nup\n"
    assert client.text("read_output", command_id=command, wait=0.2) == "still running"
    assert client.text("stop_command", command_id=command) == "exit code 143\nstdout:\nbye\n"
    assert client.text("read_output", command_id=command, from_start=True).endswith("up\nbye\n")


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
    server.request("tools/list", _meta={"io.modelcontextprotocol/protocolVersion": "2099-01-01"})
    refusal = server.read()["error"]
    assert refusal["code"] == -32022 and refusal["data"]["supported"][0] == "2026-07-28"
    server.request("tools/list", _meta={"io.modelcontextprotocol/protocolVersion": "2026-07-28"})
    refusal = server.read()["error"]
    assert refusal["code"] == -32602 and "clientCapabilities" in refusal["message"]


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
        refusal = server.read()
        assert refusal["error"]["code"] == code and refusal.get("id", 1) == 1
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
