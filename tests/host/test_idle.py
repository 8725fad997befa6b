"""`--idle-timeout`, and the warning before a sandbox's deadline."""

import contextlib
import http.server
import json
import socketserver
import threading
import time

import pytest
from support import TIMEOUT
from support.cli import mayfly
from support.mcp import Server, texts
from support.site import MOUNT, Site, soon
from support.terminal import Terminal

CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n\r\n"
IDLE = "--idle-timeout=1s"


def reasons(site):
    """Why each sandbox that has ended did so."""
    lines = [line for log in site.server.home.glob("logs/*") for line in log.read_text().splitlines()]
    return {one["sandbox"]: one["reason"] for one in map(json.loads, lines) if one["event"] == "end"}


@pytest.mark.parametrize("is_remote", [False, True])
def test_an_idle_sandbox_ends_however_it_started_and_loses_nothing(is_remote):
    with Site(is_remote, False) as site:
        parent = site.create("--idle-timeout=2s")
        site.cli("checkpoint", "--name=saved", parent)
        site.cli("pause", parent)
        copy = site.cli("create", "--from=saved").stdout.strip()
        site.cli("resume", parent)
        box = site.create(IDLE)
        site.sh(box, "sleep 1.3; echo made >file")

        def has_ended_under_watch():
            for route in "", "/commands", "/ports":
                site.call("GET", f"/v1/sandboxes/{box}{route}")
            site.cli("refresh", box, status=None)
            return not site.states()

        soon(has_ended_under_watch, "the sandboxes to end")
        assert reasons(site) == dict.fromkeys([parent, copy, box], "idle")
        if is_remote:
            site.cli("sync", box)
        assert site.files() == {"file": "made"}


def test_a_detached_command_and_a_single_run_are_use():
    with Site(False, False) as site:
        box = site.create(IDLE)
        site.cli("exec", "-d", box, "sh", "-c", "sleep 1.6; echo late >file")
        assert site.cli.sh("sleep 1.3; echo whole", IDLE, *MOUNT).stdout == "whole\n"
        soon(lambda: not site.states(), "the sandbox to end")
        assert site.files() == {"file": "late"} and reasons(site)[box] == "idle"


@contextlib.contextmanager
def pool_with_deadline(mayfly, life, left, lasts=0.0, ceiling=None):
    """It has a sandbox with `left` seconds of its life left, whose commands print `$ ` and take `lasts`."""
    deadline = time.monotonic() + left

    def left_ms():
        return int((deadline - time.monotonic()) * 1000)

    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self, *lines):
            """With no lines, it ends the answer."""
            chunk = b"".join(json.dumps(line).encode() + b"\n" for line in lines)
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))

        def do_GET(self):
            self.wfile.write(CHUNKED)
            times = {"age_ms": life * 1000 - left_ms(), "remaining_ms": left_ms()}
            self.answer({"id": "box", "max_lifetime_ms": ceiling and ceiling * 1000} | times)
            self.answer()

        def do_POST(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.wfile.write(CHUNKED)
            if self.path == "/v1/sandboxes":
                self.answer({"id": "box"})
            if self.path.endswith("/exec"):
                start = {"event": "start", "sandbox": "box", "command_id": "c", "timeout_ms": left_ms()}
                self.answer(start, {"event": "stdout", "text": "$ "})
                time.sleep(lasts)
                self.answer({"event": "exit", "exit_code": 0})
            self.answer()

    mayfly.env["MAYFLY_POOL"] = "pool"
    with socketserver.ThreadingUnixStreamServer(str(mayfly.cwd / "pool"), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    "life, left, ceiling, said",
    [
        (43200, 240, None, "ends in 4m, and its commands with it; `mayfly update --timeout 1h box` extends"),
        (43200, 320, None, None),
        (600, 50, 1800, "--timeout 20m box"),
        (600, 50, 600, "its pool does not allow a longer life"),
        (600, 70, None, None),
        (30, 2, None, None),
    ],
)
def test_a_command_that_starts_near_the_deadline_is_warned_at_once(mayfly, life, left, ceiling, said):
    with pool_with_deadline(mayfly, life, left, ceiling=ceiling):
        stderr = mayfly("exec", "box", "true").stderr
    assert said in stderr if said else stderr == ""


@pytest.mark.parametrize("left, is_warned", [(240, True), (320, False)])
def test_an_agent_is_warned_with_the_result_of_its_call(mayfly, left, is_warned):
    with pool_with_deadline(mayfly, 43200, left), Server(mayfly, "--timeout=12h") as server:
        said = texts(server.call("run_command", command="true"))
        server.process.kill()
    assert said[0].startswith("exit code 0") and len(said) == 1 + is_warned
    assert not is_warned or said[1].startswith("mayfly: the sandbox ends in ")


def test_a_running_command_is_warned_once_on_a_line_of_its_own(mayfly):
    terminal = Terminal(24, 80)
    with pool_with_deadline(mayfly, life=600, left=60.8, lasts=1.5):
        assert terminal.start(mayfly, "exec", "-it", "box", "sh").wait(TIMEOUT) == 0
    terminal.expect(b"extends it\r\n")
    assert terminal.seen.startswith(b"$ \r\nmayfly: warning: the sandbox ends in 1m,")
    assert terminal.seen.count(b"\n") == 2
