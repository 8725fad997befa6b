"""The commands that use a pool, and the examples."""

import json
import os
import random
import signal
import subprocess
import sys

import pytest
from support import BIN, CHECKOUT, TIMEOUT, wait_until
from support.cli import mayfly, shared_cache
from support.pool import WAIT, pool
from support.terminal import Terminal


@pytest.fixture
def client(mayfly, pool):
    """It shares neither state nor variables with the pool."""
    mayfly.env["MAYFLY_POOL"] = str(pool.socket)
    return mayfly


def test_every_kind_of_flag_has_the_same_effect_through_a_pool(client):
    (client.cwd / "in").mkdir()
    for name in ["given", "left.out", ".env"]:
        (client.cwd / "in" / name).write_text(name)
    (client.cwd / "link").symlink_to("in")
    (client.cwd / "vars").write_bytes(b"\xef\xbb\xbfFILED=a b\r\n")
    (client.cwd / "policy.json").write_text('{"pids": 99, "env": {"COPIED": null}, "entrypoint": "sh"}')
    script = 'env | grep -v HOSTNAME | sort; id -u; ls -A; cat; echo "$0" >&2; echo made >/out/made; exit 7'
    data = random.Random(1).randbytes(300_000)

    def run(name, *flags):
        flags += ("-i", "-v", "link:/in", "--exclude=*.out", "-w/in", "-u", "nobody", "--env-file=vars")
        flags += ("-e", b"RAW=\xff\n", "-e", "UNSET", "--secret-plain=TOKEN", "--policy=policy.json")
        flags += ("-v", "out:/out:rw", f"--changes-to={name}", f"--log={name}.log", f"--result={name}.json")
        env = {"COPIED": "yes", "TOKEN": "hunter2"}
        done = client("run", *flags, "--", "-c", script, b"\xfe", input=data, env=env, text=False, status=7)
        assert b"TOKEN=hunter2\n65534\ngiven\n" + data in done.stdout
        log = [json.loads(line) for line in (client.cwd / f"{name}.log").read_text().splitlines()]
        assert json.loads((client.cwd / f"{name}.json").read_text()) == log[-1]
        assert (client.cwd / name / "out/made").read_text() == "made\n"
        assert ("not_dumpable" in log[0]["confinement"]) == (name == "pooled")
        log[0]["confinement"] = [layer for layer in log[0]["confinement"] if layer != "not_dumpable"]
        varies = [
            "time",
            "sandbox",
            "started_from",
            "usage",
            "lifetime_ms",
            "kept_in",
            "changes_at",
            "command_id",
            "duration_ms",
        ]
        facts = [{key: value for key, value in record.items() if key not in varies} for record in log]
        return done.stdout, done.stderr.replace(name.encode(), b""), *facts

    for pooled, direct in zip(run("pooled"), run("direct", "--pool", ""), strict=True):
        assert pooled == direct


@pytest.mark.parametrize(
    "words, status",
    [
        (["no-such\x1b[2J"], 127),
        (["-u", "nemo", "true"], 125),
        (["--image=absent", "true"], 125),
        (["--timeout=200ms", "sleep", "1000"], 124),
        (["--max-output=5", "yes"], 137),
    ],
)
def test_a_failure_reads_the_same_through_a_pool(client, words, status):
    pooled, direct = (client("run", *flags, *words, status=status) for flags in ([], ["--pool", ""]))
    assert (pooled.stdout, pooled.stderr) == (direct.stdout, direct.stderr)


def test_timings_and_a_log_on_a_stream(client):
    done = client("run", "--timings", "--log=/dev/stdout", "true")
    events = [json.loads(line)["event"] for line in done.stdout.splitlines()]
    assert events == ["start", "exec_start", "exec", "end"]
    assert {"claim", "task", "socket", "total"} <= {line.split()[1] for line in done.stderr.splitlines()}


def test_a_signal_reaches_the_task_and_its_changes_come_back(client):
    script = "trap 'echo bye | tee /w/bye; exit' INT; echo up; sleep 1000 & wait"
    task = client.start("run", "-v", ".:/w:rw", "sh", "-c", script)
    assert task.stdout.readline() == b"up\n"
    task.send_signal(signal.SIGINT)
    assert task.communicate(timeout=TIMEOUT) == (b"bye\n", b"")
    assert (task.returncode, os.listdir(client.cwd)) == (130, ["bye"])


def test_readers_that_leave_stall_or_fill_up(client):
    task = client.start("run", "yes")
    assert task.stdout.readline() == b"y\n"
    task.stdout.close()
    assert task.wait(TIMEOUT) == 128 + signal.SIGPIPE
    task = client.start("run", "--timeout=1s", "yes")
    assert task.wait(TIMEOUT) == 124 and b"ran out of time (1s)" in task.stderr.read()
    with open("/dev/full", "w") as full:
        assert "no space left" in client("run", "echo", "lost", stdout=full, status=125).stderr


def test_a_terminal_resizes_and_takes_ctrl_c(client):
    terminal = Terminal(30, 100)
    modes = terminal.modes()
    script = "trap 'stty size' WINCH; trap 'exit 9' INT; stty size; while :; do sleep 1000 & wait; done"
    task = terminal.start(client, "run", "-it", "sh", "-c", script)
    terminal.expect(b"30 100\r\n")
    terminal.resize(40, 120)
    terminal.expect(b"40 120\r\n")
    terminal.type(b"\x03")
    assert task.wait(TIMEOUT) == 9 and terminal.modes() == modes


def test_the_manuals_session_runs_as_it_is_written(client):
    script = (CHECKOUT / "docs/pool.md").read_text().split("## From a shell")[1].split("## Configuration")[0]
    script = "".join(block.partition("```")[0] for block in script.split("```sh")[1:])
    client.program = "sh"
    *lines, answer = client("-ec", script, env={"PATH": f"{BIN}:{client.env['PATH']}"}).stdout.splitlines()
    assert lines == ["one command", "several", "commands"] and json.loads(answer)["stdout"] == "FROM CURL"


def test_a_kept_sandbox_from_a_shell(client):
    id = client("create", "-v", "out:/out:rw", "-w", "/tmp").stdout.removesuffix("\n")
    assert client("ls", "-q").stdout == id + "\n"
    assert client("ls").stdout.splitlines()[1].split()[:2] == [id, "idle"]
    assert [sandbox["id"] for sandbox in json.loads(client("ls", "--json").stdout)] == [id]

    tool = client.cwd / "a:tool"
    tool.write_text("#!/bin/sh\necho $A $B $PWD $*; exit 5\n")
    tool.chmod(0o755)
    client("cp", "./a:tool", f"{id}:/opt/")
    done = client("exec", "-e", "A=1", id, "-e", "B", "-w/out", "/opt/a:tool", "-w", env={"B": "2"}, status=5)
    assert done.stdout == "1 2 /out -w\n"
    with subprocess.Popen(["yes"], stdout=subprocess.PIPE) as endless:
        assert client("exec", "-i", id, "--", "head", "-n1", stdin=endless.stdout).stdout == "y\n"
        endless.kill()
    assert "ran out of time" in client("exec", "--timeout=100ms", id, "sleep", "1000", status=124).stderr

    (client.cwd / "old").write_text("mine")
    assert "/tmp/absent" in client("cp", f"{id}:absent", "old", status=125).stderr
    assert (client.cwd / "old").read_text() == "mine"
    client("cp", f"{id}:/opt/a:tool", "old")
    assert (client.cwd / "old").read_text() == tool.read_text()
    assert sorted(os.listdir(client.cwd)) == ["a:tool", "old", "out"]

    command = client.start("exec", id, "sh", "-c", "touch /out/made; " + WAIT)
    assert command.stdout.readline() == b"up\n"
    done = client("rm", "--json", "absent", id, status=125)
    assert done.stderr == "mayfly: there is no sandbox 'absent'\n"
    assert json.loads(done.stdout)["writeback"] == "complete" and (client.cwd / "out/made").exists()
    assert command.wait(TIMEOUT) == 128 + signal.SIGTERM
    assert "has ended" in client("exec", id, "true", status=125).stderr


def test_a_sandbox_whose_id_cannot_be_printed_is_not_kept(client):
    with open("/dev/full", "w") as full:
        client("create", stdout=full, status=125)
    assert client("ls", "-q").stdout == ""


def test_the_ci_example_reports_a_failing_test_and_leaves_the_checkout_alone(client):
    (client.cwd / "a checkout").mkdir()
    test = "import unittest\nclass T(unittest.TestCase):\n  def test(self): self.fail('as planned')\n"
    (client.cwd / "a checkout/test_it.py").write_text(test)
    client.program = CHECKOUT / "examples/ci.sh"
    client("a checkout", "report", env={"PATH": f"{BIN}:{client.env['PATH']}"}, status=1)
    assert "AssertionError: as planned" in (client.cwd / "report").read_text()
    assert os.listdir(client.cwd / "a checkout") == ["test_it.py"]
    client.program = BIN / "mayfly"
    assert client("ls", "-q").stdout == ""


def test_the_python_example_needs_only_the_standard_library(pool):
    argv = [sys.executable, "-I", "-S", CHECKOUT / "examples/pool_client.py", pool.socket]
    assert subprocess.check_output(argv, timeout=TIMEOUT) == b"Linux\n1\n2\n3\n"


def test_a_short_soak():
    argv = [sys.executable, CHECKOUT / "scripts/soak.py", "--runs", "10"]
    report = subprocess.check_output(argv, env=os.environ | {"MAYFLY_CACHE_DIR": shared_cache()})
    assert [json.loads(line)["runs"] for line in report.splitlines()] == [5, 10]
