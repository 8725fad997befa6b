"""A session's limits, and its behaviour at the worst moments."""

import contextlib
import signal
import socket
import subprocess
import time

import pytest
from support import BIN, TIMEOUT, examples, wait_until
from support.cli import mayfly
from support.pool import WAIT, fault_in, output_of, pool, sh
from support.working_set import shell

HOLD_CONNECTIONS = """
import socket
server = socket.create_server(("127.0.0.1", 7000), backlog=1000)
print("up", flush=True)
held = []
while True:
    held.append(server.accept()[0])
    held[-1].send(b"x")
"""


@pytest.fixture
def box(pool):
    box = pool.create(timeout="30m")
    yield box
    pool.open("DELETE", box.target).read()


def evaluate(box, code, **fields):
    return box("POST", "/code", {"code": code, **fields})


def test_the_manuals_examples(pool):
    pool.mayfly.env["PATH"] += f":{BIN}"
    said = shell(pool.mayfly, "".join(examples("docs/sessions.md"))).splitlines()
    assert said[1].startswith("12.") and said[2].startswith("Serving HTTP") and "42" in said


def test_only_so_many_commands_and_readers_and_removal_ends_them_all(box):
    start = lambda status: box("POST", "/exec", {"command": ["sleep", "1000"], "detach": True}, status)  # noqa: E731
    commands = [start(201)["command_id"] for _ in range(64)]
    assert fault_in(start(429)) == ("full", None)
    readers = [box.pool.open("GET", f"{box.target}/commands/{commands[0]}/output") for _ in range(95)]
    watch = box.pool.open("GET", box.target + "/fs/watch?path=/tmp")
    assert fault_in(box("GET", "/fs/watch?path=/tmp", status=429)) == ("full", None)
    assert box.sh("echo room")["stdout"] == "room\n"
    assert box("DELETE")["writeback"] == "complete"
    assert {reader.read()[-1]["exit_code"] for reader in readers} == {143}
    assert watch.read()[-1] == {"event": "end"} and len(box.records("exec")) == 65


def test_the_table_forgets_the_oldest_commands_and_their_output(box):
    large = [
        box("POST", "/exec", sh("head -c 1M /dev/zero", detach=True), 201)["command_id"] for _ in range(10)
    ]
    wait_until(lambda: len(box.records("exec")) == 10, "the commands")
    box.sh("true")
    oldest, newest = (box("GET", f"/commands/{command}/output") for command in (large[0], large[-1]))
    assert (
        oldest[1] == {"event": "dropped", "offset": 0, "bytes": 1 << 20} and len(output_of(newest)) == 1 << 20
    )
    for _ in range(256):
        box("POST", "/exec", {"command": ["true"]})
    assert len(box("GET", "/commands")["commands"]) == 256
    assert fault_in(box("GET", f"/commands/{large[-1]}", status=404)) == ("not_found", None)


def test_a_detached_terminal_is_resized_and_a_time_out_holds(box):
    shell = {"command": ["sh"], "detach": True, "stdin_open": True, "terminal": {"rows": 5, "columns": 9}}
    command = box("POST", "/exec", shell, 201)["command_id"]
    box.pool("POST", f"/v1/commands/{command}/resize", {"rows": 11, "columns": 22}, 204)
    assert (
        "11 22"
        in box.pool.mayfly("attach", "-i", box.id, command, input="stty size; exit 4\n", status=4).stdout
    )
    late = box("POST", "/exec", sh("sleep 1000", detach=True, timeout=1), 201)["command_id"]
    box.pool.mayfly("attach", box.id, late, status=124)


def test_output_counts_once_against_max_output(pool):
    box = pool.create(max_output=10)
    script = "printf 12345678; read word; printf abcdef; sleep 1000"
    command = box("POST", "/exec", sh(script, detach=True, stdin_open=True), 201)["command_id"]
    output = f"/commands/{command}/output"
    for _ in range(3):
        wait_until(lambda: output_of(box("GET", output + "?follow=false")) == b"12345678", "the output")
    pool("POST", f"/v1/commands/{command}/stdin", b"\n", 204)
    for _ in range(2):
        events = box("GET", output)
        assert (output_of(events), events[-1]["exit_code"]) == (b"12345678ab", 137)
    box("DELETE")


def test_only_so_many_ports_and_connections(box):
    server = box.stream('python3 -c "$CODE"', env={"CODE": HOLD_CONNECTIONS})
    ports = [box("POST", "/ports", {"guest_port": 7000 + n}, 201)["host_port"] for n in range(32)]
    assert fault_in(box("POST", "/ports", {"guest_port": 1}, 429)) == ("full", None)
    with contextlib.closing(server), contextlib.ExitStack() as stack:
        connect = lambda port: stack.enter_context(socket.create_connection(("127.0.0.1", port), TIMEOUT))  # noqa: E731
        with pytest.raises(ConnectionResetError):
            connect(ports[1]).recv(1)
        clients = [connect(ports[0]) for _ in range(256)]
        assert {client.recv(1) for client in clients} == {b"x"}
        with pytest.raises(ConnectionResetError):
            connect(ports[0]).recv(1)
        assert box.sh("echo room")["stdout"] == "room\n"
        box("DELETE")
    records = box.records("inbound")
    assert len(records) == 258 and "256 connections" in records[1]["error"]
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", ports[0]))


def test_a_run_publishes_a_port_and_refuses_one_that_is_taken(mayfly):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "address already in use" in mayfly("run", "-p", f"{port}:80", "true", status=125).stderr
    code = "import socket; s = socket.create_server(('', 80)); print(flush=True)\n"
    code += "s.accept()[0].sendall(b'x' * 300000)"
    with mayfly.start("run", "-p", f"{port}:80", "python3", "-c", code) as run:
        run.stdout.readline()
        with (
            socket.create_connection(("127.0.0.1", port), TIMEOUT) as client,
            client.makefile("rb") as answer,
        ):
            assert answer.read() == b"x" * 300000
    assert run.returncode == 0 and mayfly.records("inbound")[0]["bytes_out"] == 300000


def test_a_long_list_says_that_it_is_cut(box):
    box.sh("mkdir /many; cd /many; seq 10001 | xargs touch")
    listing = box("GET", "/fs/list?path=/many")
    assert listing["truncated"] and len(listing["entries"]) == 10_000


def test_a_move_that_does_not_fit_loses_nothing(pool):
    box = pool.create(disk="8M")
    box.sh("mkdir /dev/shm/big; echo small >/dev/shm/big/a; head -c 20M /dev/zero >/dev/shm/big/b")
    refusal = box("POST", "/fs/move", {"path": "/dev/shm/big", "target": "/tmp/big"}, 413)
    assert refusal["code"] == "too_large" and box.sh("ls -A /tmp; ls /dev/shm/big")["stdout"] == "a\nb\n"
    box("DELETE")


def test_pythons_limits(box):
    large = evaluate(box, "class Big:\n _repr_html_ = lambda _: 'x' * (16 << 20)\nBig()")
    assert list(large["results"][0]["data"]) == ["text/plain"] and "text/html is left out" in large["stderr"]
    many = evaluate(box, "display(*range(100))", max_buffer="8K")
    assert many["results_truncated"] and 0 < len(many["results"]) < 100
    forged = evaluate(
        box, "import os, sys, time; os.write(display.__self__.results, b'\\xff' * 8); time.sleep(100)"
    )
    assert forged["exit_code"] == 137 and "size that none can have" in forged["notes"][0]

    stubborn = "import time\nwhile True:\n try: time.sleep(1000)\n except BaseException: pass"
    assert evaluate(box, stubborn, timeout=1)["exit_code"] == 124
    after = evaluate(box, "Big")
    assert after["exception"]["name"] == "NameError" and "its variables are gone" in after["notes"][0]
    assert evaluate(box, "x = b'x' * (1 << 30)")["reason"] == "memory"

    for number in range(15):
        evaluate(box, "", context=str(number))
    assert fault_in(box("POST", "/code", {"code": "", "context": "more"}, 429)) == ("full", "context")
    box("DELETE", "/contexts/0", status=204)
    assert evaluate(box, "1", context="more")["exit_code"] == 0


def test_cells_as_notebooks_have_them(box):
    code = """%matplotlib inline
import asyncio, multiprocessing
def square(n): return n * n
!echo from a shell
await asyncio.sleep(0)
with multiprocessing.Pool(2) as workers: squares = workers.map(square, [2, 3])
squares"""
    done = evaluate(box, code)
    assert (done["stdout"], done["results"][0]["data"]) == ("from a shell\n", {"text/plain": "[4, 9]"})
    assert evaluate(box, "squares;")["results"] == []
    assert evaluate(box, "1 +")["exception"]["name"] == "SyntaxError"
    assert evaluate(box, "input()")["exception"]["name"] == "EOFError"
    assert evaluate(box, "raise SystemExit(5)")["exit_code"] == 5

    slow = box.pool.open(
        "POST", box.target + "/code", {"code": "print('up'); await asyncio.sleep(1000)", "stream": True}
    )
    assert [slow.event(), slow.event()][1]["text"].startswith("up")
    assert evaluate(box, "squares = None", timeout=1)["exit_code"] == 124
    slow.close()
    assert evaluate(box, "squares")["results"][0]["data"] == {"text/plain": "[4, 9]"}
    box.sh("mv /usr/bin/python3 /usr/bin/gone")
    assert evaluate(box, "1", context="new")["notes"] == ["python3: command not found"]


def test_a_slow_reader_loses_nothing_after_the_deadline_has_moved(pool):
    box = pool.create(timeout="8s")
    with pool.mayfly.start("exec", box.id, "sh", "-c", "echo up; head -c 3M /dev/zero") as command:
        assert command.stdout.readline() == b"up\n"
        box("PATCH", body={"timeout": "10m"})
        time.sleep(10)
        assert command.stdout.read() == bytes(3 << 20) and command.wait(TIMEOUT) == 0
    box("DELETE")
