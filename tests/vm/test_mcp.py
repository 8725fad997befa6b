"""How the MCP server's sandbox lives and ends. tests/host/test_mcp.py has the protocol and the tools."""

import os
import signal

import pytest
from support import TIMEOUT, wait_until
from support.cli import mayfly, processes_naming
from support.mcp import Server, texts
from support.pool import Pool

# Not live, so that the changes come back only at the end.
MOUNT = ("-v", ".:/w:rw", "--sync-every=1h")


@pytest.mark.parametrize("number", [None, signal.SIGTERM, signal.SIGKILL], ids=["closes", "term", "kill"])
def test_changes_come_back_and_nothing_stays_however_the_client_leaves(mayfly, number):
    with Server(mayfly, *MOUNT) as server:
        assert not server.call("run_command", command="echo work >/w/made; sleep 1000 &")["isError"]
        assert os.listdir(mayfly.cwd) == []
        if number:
            server.begin("run_command", command="sleep 1000")
            server.process.send_signal(number)
            server.process.wait(TIMEOUT)
        # Its pool shares its stderr, so this waits for both.
        assert server.process.communicate(timeout=TIMEOUT) == ("", "")
    assert server.process.returncode == (-number if number == signal.SIGKILL else 0)
    assert (mayfly.cwd / "made").read_text() == "work\n" and mayfly.leftovers() == []


def test_a_pools_sandbox_is_bound_by_its_ceilings_and_replaced_when_it_ends(mayfly):
    with Pool(mayfly, config={"ceilings": {"memory": "512M", "timeout": "5m"}}) as pool:
        with Server(mayfly, "--memory=1G") as server:
            refused = server.call("run_command", command="true")
            assert refused["isError"] and "does not allow more than 512 MiB" in texts(refused)[0]

        with Server(mayfly, "-v", "w:/w:rw", "--changes-to=review") as server:
            server.call("write_file", path="/w/first", content="1")
            (first,) = pool("GET", "/v1/sandboxes")["sandboxes"]

            cancelled = server.begin("run_command", command="sleep 1000")
            pool.await_state("running", 1)
            assert server.ask("ping") == {}
            server.send({"method": "notifications/cancelled", "params": {"requestId": cancelled}})
            pool.await_state("idle", 1)

            pool("DELETE", f"/v1/sandboxes/{first['id']}")
            done = server.call("run_command", command="ls /w; touch /w/second")
            assert done["structuredContent"]["stdout"] == "" and "this is a new one" in texts(done)[-1]
            assert "review on the host" in done["structuredContent"]["notes"][0]
            server.process.kill()
        wait_until(lambda: pool("GET", "/v1/sandboxes")["sandboxes"] == [], "the sandbox to follow")
    assert (mayfly.cwd / "review/w/first").exists() and (mayfly.cwd / "review-2/w/second").exists()


def test_use_keeps_a_sandbox_alive_until_its_lifetime_is_over(mayfly):
    with Pool(mayfly) as pool:
        is_empty = lambda: pool("GET", "/v1/sandboxes")["sandboxes"] == []  # noqa: E731
        with Server(mayfly, "--idle-timeout=2s") as server:
            server.call("run_command", command="touch /mark; sleep 3")
            assert texts(server.call("run_command", command="ls /mark")) == ["exit code 0\nstdout:\n/mark\n"]
            assert pool("GET", "/v1/sandboxes")["sandboxes"][0]["limits"]["timeout_ms"] >= 4 * 3600_000
            wait_until(is_empty, "the idle sandbox to end")
            assert "this is a new one" in texts(server.call("list_folder"))[-1]
        with Server(mayfly, "--timeout=4s") as server:
            server.call("list_folder")
            wait_until(is_empty, "the sandbox to expire")
            _, note = texts(server.call("list_folder"))
            assert "this is a new one" in note


def test_a_conflict_at_the_end_is_the_servers_failure(mayfly):
    with Server(mayfly, *MOUNT) as server:
        server.call("write_file", path="/w/file", content="the agent's")
        (mayfly.cwd / "file").write_text("mine")
        stderr = server.process.communicate(timeout=TIMEOUT)[1]
    (kept,) = mayfly.home.glob("kept/*")
    assert server.process.returncode == 125 and str(kept) in stderr
    assert ((mayfly.cwd / "file").read_text(), (kept / "w/file").read_text()) == ("mine", "the agent's")
