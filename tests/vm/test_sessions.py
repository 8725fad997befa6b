"""What an agent does in a kept sandbox. These share one; tests/slow/test_sessions_slow.py has the limits."""

import base64
import contextlib
import hashlib
import json
import os
import signal
import socket
import threading

import pytest
from support import TIMEOUT, wait_until
from support.pool import fault_in, output_of, pool, sh, writable

ECHO_SERVER = """
import socket, threading
def serve(client):
    with client:
        while data := client.recv(65536):
            client.sendall(data)
        client.sendall(b"bye")
server = socket.create_server(("::1", 7000), family=socket.AF_INET6)
print("up", flush=True)
while True:
    threading.Thread(target=serve, args=[server.accept()[0]]).start()
"""


@pytest.fixture(scope="module")
def box(pool):
    policy = writable(pool.mayfly.cwd / "w") | {"name": "box", "labels": {"team": "a b", "try": 1}}
    box = pool.create(timeout="30m", **policy)
    yield box
    box("DELETE")


@pytest.fixture
def cli(box):
    return box.pool.mayfly


def test_a_name_works_as_an_id_and_labels_pick_sandboxes(box, cli):
    assert box.pool("GET", "/v1/sandboxes/box")["id"] == box.id
    assert fault_in(box.pool("POST", "/v1/sandboxes", {"name": "box"}, 409)) == ("conflict", "name")
    for labels, found in [(["team=a b", "try"], [box.id]), (["team=a"], []), (["try", "absent"], [])]:
        assert cli("ls", "-q", *(f"--label={label}" for label in labels)).stdout.split() == found
    start = box.pool("GET", "/v1/sandboxes/box/log")[0]
    assert (start["name"], start["labels"]) == ("box", {"team": "a b", "try": "1"})


def test_a_detached_command_outlives_its_readers_and_takes_input_and_signals(box, cli):
    script = "trap 'echo bye >&2; exit 7' USR1; id -un; read word; echo $word; while :; do sleep 0.1; done"
    command = cli("exec", "-di", "-u", "nobody", "box", "sh", "-c", script).stdout.strip()
    with cli.start("attach", "box", command, text=True) as reader:
        assert reader.stdout.readline() == "nobody\n"
        reader.send_signal(signal.SIGINT)
        assert reader.wait(TIMEOUT) == 130
    box.pool("POST", f"/v1/commands/{command}/stdin", b"fed\n", 204)
    reader = box.pool.open("GET", f"{box.target}/commands/{command}/output?from=7")
    assert [reader.event(), reader.event()][1] == {"event": "stdout", "text": "fed\n", "offset": 7}
    assert cli("attach", "--no-follow", "box", command).stdout == "nobody\nfed\n"
    assert box("GET", f"/commands/{command}")["state"] == "running"

    cli("kill", "-s", "usr1", "box", command)
    *rest, end = reader.read()
    assert output_of(rest, "stderr").endswith(b"bye\n") and end["exit_code"] == 7
    assert cli("attach", "box", command, status=7).stdout == "nobody\nfed\n"
    assert f"{command}  ended    7" in cli("ps", "box").stdout
    assert fault_in(box("POST", f"/commands/{command}/signal", {}, 409)) == ("conflict", None)
    (started,) = [record for record in box.records("exec_start") if record["command_id"] == command]
    assert (started["user"], started["detached"]) == ("nobody", True)
    assert box.records("attach")[-1]["stdout"]["sha256"] == hashlib.sha256(b"nobody\nfed\n").hexdigest()


def test_output_that_no_one_reads_blocks_nothing_and_its_loss_is_said(box, cli):
    command = box("POST", "/exec", sh("head -c 3M /dev/zero; printf end", detach=True), 201)["command_id"]
    wait_until(lambda: box("GET", f"/commands/{command}")["state"] == "ended", "the command")
    done = cli("attach", "box", command)
    assert done.stdout == "\0" * ((1 << 20) - 3) + "end"
    assert done.stderr == f"mayfly: {(2 << 20) + 3} bytes of output were dropped here\n"


def test_a_command_that_cannot_start_says_so_at_once(box, cli):
    assert "absent: command not found" in cli("exec", "-d", "box", "absent", status=127).stderr
    for detach in (True, False):
        refusal = box("POST", "/exec", sh("true", user="absent", detach=detach), 400)
        assert fault_in(refusal) == ("no_such_user", "user")
    assert fault_in(box("GET", "/commands/absent/output", status=404)) == ("not_found", None)


def test_a_port_carries_both_ways_with_half_closes_and_is_logged(box, cli):
    server = box("POST", "/exec", {"command": ["python3", "-c", ECHO_SERVER], "detach": True}, 201)
    output = f"/commands/{server['command_id']}/output?follow=false"
    wait_until(lambda: output_of(box("GET", output)), "the server")
    address, port = cli("port", "box", "7000").stdout.strip().split(":")
    assert address == "127.0.0.1" and cli("port", "box").stdout == f"{address}:{port} -> 7000\n"

    sent = os.urandom(1 << 20)
    with socket.create_connection((address, port), TIMEOUT) as client, client.makefile("rb") as answer:
        threading.Thread(target=lambda: (client.sendall(sent), client.shutdown(socket.SHUT_WR))).start()
        assert answer.read() == sent + b"bye"
        peer = "{}:{}".format(*client.getsockname())
    (record,) = wait_until(lambda: box.records("inbound"), "the record")
    assert [record[key] for key in ("port", "peer", "bytes_in", "bytes_out")] == [
        7000,
        peer,
        1 << 20,
        (1 << 20) + 3,
    ]

    with box.pool.send("POST", box.target + "/tunnel?port=7000") as tunnel:
        assert tunnel.recv(1000).startswith(b"HTTP/1.1 101 ")
        tunnel.sendall(b"ping")
        assert tunnel.recv(1000) == b"ping"
    assert fault_in(box("POST", "/tunnel?port=7001", status=409)) == ("conflict", None)
    assert fault_in(box("POST", "/ports", {"guest_port": 1, "host_port": int(port)}, 400)) == (
        "invalid",
        "ports",
    )
    cli("port", "box", "--close", port)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((address, port))


def test_files_are_listed_moved_removed_and_watched(box):
    assert box("POST", "/fs/mkdir", {"path": "/tmp/a/b", "user": "nobody"}, 201)["owner"] == "nobody"
    assert fault_in(box("POST", "/fs/mkdir", {"path": "/tmp/a"}, 409)) == ("conflict", "path")
    with contextlib.closing(
        box.pool.open("GET", box.target + "/fs/watch?path=/tmp/a&recursive=true")
    ) as watch:
        assert watch.event() == {"event": "start"}
        box.sh("cd /tmp/a; echo data >b/数; chmod 751 b/数; ln -s b link; mv link moved")
        changes = ["create b/数", "write b/数", "chmod b/数", "create link", "rename link", "create moved"]
        assert ["{event} {path}".format(**watch.event()) for _ in changes] == changes

    # A mount is another filesystem.
    assert box("POST", "/fs/move", {"path": "/tmp/a", "target": "new/a"})["path"] == "/w/new/a"
    entries = box("GET", "/fs/list?path=new/a&depth=2")["entries"]
    assert [(entry["path"], entry["type"], entry["mode"], entry["owner"]) for entry in entries] == [
        ("/w/new/a/b", "folder", "755", "nobody"),
        ("/w/new/a/b/数", "file", "751", "root"),
        ("/w/new/a/moved", "symlink", "777", "root"),
    ]
    assert box("GET", "/fs/stat?path=new/a/moved")["target"] == "b"
    assert fault_in(box("GET", "/fs/stat?path=/tmp/a", status=404)) == ("not_found", "path")
    assert fault_in(box("GET", "/fs/watch?path=/etc/passwd", status=400)) == ("invalid", "path")
    assert fault_in(box("POST", "/fs/remove", {"path": "new"}, 409)) == ("conflict", "path")
    for path in ("/w", "/w/new/..", "/"):
        assert fault_in(box("POST", "/fs/remove", {"path": path, "recursive": True}, 400)) == (
            "invalid",
            "path",
        )
    assert len(box("GET", "/fs/list?path=.")["entries"]) == 1
    box("POST", "/fs/remove", {"path": "new", "recursive": True}, 204)
    assert box("GET", "/fs/list?path=.")["entries"] == []
    (moved,) = [record for record in box.records("fs") if record["action"] == "move"]
    assert (moved["path"], moved["target"]) == ("/tmp/a", "/w/new/a")


def test_python_keeps_its_variables_through_errors_and_interrupts(box, cli):
    assert (
        cli("eval", "box", "import os, time; x = 6; os.system('echo child'); x * 7").stdout == "child\n42\n"
    )
    failed = cli("eval", "box", input="\ufeffdef f():\r\n    1 / 0\r\nf()\r\n", status=1).stderr
    assert (
        failed.startswith('Traceback (most recent call last):\n  File "<cell 2>", line 3')
        and "    1 / 0\n" in failed
    )
    late = box("POST", "/code", {"code": "x += 1; time.sleep(1000)", "timeout": 2})
    assert (late["exit_code"], late["exception"]["name"]) == (124, "KeyboardInterrupt")
    with cli.start("eval", "box", "x += 1; print('up'); time.sleep(1000)", text=True) as cell:
        assert cell.stdout.readline() == "up\n"
        cell.send_signal(signal.SIGINT)
        assert cell.wait(TIMEOUT) == 130
    done = box("POST", "/code", {"code": "x, os.environ['A']", "env": {"A": "b"}})
    assert done["results"] == [{"data": {"text/plain": "(8, 'b')"}, "is_value": True}]
    assert cli("eval", "box", "'A' in os.environ").stdout == "False\n"
    assert box.records("exec")[-1]["stdin"]["sha256"] == hashlib.sha256(b"'A' in os.environ").hexdigest()


def test_python_shows_rich_results_and_has_several_contexts(box, cli):
    code = "class Rich:\n _repr_html_ = lambda _: '<b>'\n _repr_png_ = lambda _: b'\\x89PNG'\ndisplay(Rich())"
    (shown,) = json.loads(cli("eval", "--json", "--context=other", "box", code).stdout)["results"]
    assert shown["data"]["text/html"] == "<b>" and base64.b64decode(shown["data"]["image/png"]) == b"\x89PNG"
    (cli.cwd / "figure-1.png").write_text("mine")
    assert cli("eval", "--context=other", "box", "Rich()").stdout == "[image/png saved as figure-2.png]\n"
    assert [(cli.cwd / f"figure-{n}.png").read_bytes() for n in (1, 2)] == [b"mine", b"\x89PNG"]
    assert "NameError" in cli("eval", "box", "Rich", status=1).stderr
    assert box("GET", "/contexts") == {"contexts": ["default", "other"]}
    assert (
        "its variables are gone"
        in cli("eval", "--context=other", "box", "import os; os._exit(3)", status=3).stderr
    )
    cli("eval", "--reset", "--context=other", "box")
    assert box("GET", "/contexts") == {"contexts": ["default"]}


def test_a_cell_runs_as_the_user_that_the_log_names_or_not_at_all(box, cli):
    def uid(*flags, **options):
        return cli("eval", "--context=users", *flags, "box", "import os; os.getuid()", **options)

    assert uid("-u", "nobody").stdout == uid().stdout == "65534\n"
    assert box.records("exec_start")[-1]["user"] == "nobody"
    refused = uid("-u", "root", status=126)
    assert refused.stdout == "" and "runs as another user" in refused.stderr
    assert uid("--reset").stdout == "0\n"
    uid("-u", "nobody", status=126)
    cli("eval", "--reset", "--context=users", "box")


def test_the_deadline_moves_both_ways_and_changes_come_back_on_a_timer(pool):
    folder = pool.mayfly.cwd / "timed"
    box = pool.create(timeout="6s", sync_every="1s", **writable(folder))
    running = box.stream("echo up; echo work >made; sleep 7; echo later; sleep 1000")
    pool.mayfly("update", box.id, "--timeout=10m")
    assert running.event()["text"] == "later\n"
    wait_until((folder / "made").exists, "the timer")
    assert box("PATCH", body={"timeout": "1s"})["remaining_ms"] <= 1000
    assert running.read()[-1]["reason"] == "timeout"
    records = box("GET", "/log?follow=true")
    assert [record["timeout_ms"] for record in records if record["event"] == "policy"] == [600_000, 1000]
    assert (records[-1]["reason"], records[-1]["writeback"]) == ("timeout", "complete")
