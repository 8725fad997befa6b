"""The pool's routes. support/pool.py also checks each exchange against the OpenAPI file."""

import base64
import hashlib
import json
import os
import random
import signal
import socket
import subprocess
import urllib.parse

import pytest
from prometheus_client.parser import text_string_to_metric_families
from support import CHECKOUT, wait_until
from support.cli import peak_memory
from support.pool import WAIT, Answer, end_of, fault_in, output_of, pool, sh, writable
from support.pool_spec import OPERATIONS, body_fields, route_of

RUN = ("POST", "/v1/run")


@pytest.fixture(scope="module")
def box(pool):
    """Its working folder is the `work` of the pool's tests."""
    return pool.create(**writable(pool.mayfly.cwd), env={"KEPT": "yes"}, disk="16M", timeout="1h")


def file_route(path):
    return "/files?path=" + urllib.parse.quote(path)


def test_a_warm_vm_serves_one_task_and_is_replaced(pool):
    look = "ls /tmp; touch /tmp/used; env | grep -e OWN -e GIT; cat; hostname; echo oops >&2; exit 3"
    for _ in range(2):
        pool.await_state("warm", 1)
        (waiting,) = wait_until(lambda: len(found := pool.cgroups()) == 1 and found, "the last VM to go")
        done = pool.run(look, stdin="输入\0\n")
        assert (done["exit_code"], done["reason"], done["stderr"], done["notes"]) == (3, "exit", "oops\n", [])
        assert done["stdout"] == f"输入\0\n{done['sandbox']}\n" and waiting.name.endswith(done["sandbox"])
        start, *_, end = pool("GET", f"/v1/sandboxes/{done['sandbox']}/log")
        assert (start["started_from"], end) == ("pool", done["end"])
    assert "has ended (reason: exit" in pool("GET", f"/v1/sandboxes/{done['sandbox']}", status=404)["error"]


def test_a_warm_vm_that_died_is_not_handed_out(pool):
    pool.await_state("warm", 1)
    (waiting,) = wait_until(lambda: len(found := pool.cgroups()) == 1 and found, "the last VM to go")
    os.kill(int((waiting / "cgroup.procs").read_text()), signal.SIGKILL)
    wait_until(lambda: pool.jailers() == [], "its jailer to end")
    done = pool.run("echo fine")
    assert done["stdout"] == "fine\n" and not waiting.name.endswith(done["sandbox"])
    assert pool.mayfly.records("start")[0]["started_from"] == "template"
    assert pool.metrics()["pool_misses_total"] == 1


def test_each_path_takes_the_methods_that_the_file_lists(pool):
    for path in {path for _, path in OPERATIONS}:
        answer = pool.open("OPTIONS", path.format(id="x", item="0"))
        allowed = set(answer.response.headers["Allow"].split(", "))
        listed = {method for method, other in OPERATIONS if other == path}
        assert allowed == listed | ({"HEAD"} if "GET" in listed else set())
        assert (answer.status, answer.read()["code"]) == (405, "method_not_allowed")
    assert pool("POST", "/v2/run", status=404)["code"] == "not_found"


def test_each_field_of_the_file_is_read_and_named_when_it_is_wrong(pool):
    required = {"command": ["true"], "code": "1", "path": "a", "target": "b", "guest_port": 80}
    required |= {"dockerfile": "FROM scratch"}
    for route in OPERATIONS:
        fields = body_fields(route)
        for name in fields:
            body = {key: value for key, value in required.items() if key in fields}
            body |= {"name": "a"} if "dockerfile" in fields else {}
            refusal = pool(route[0], route[1].format(id="x", item="0"), body | {name: [[]]}, 400)
            assert fault_in(refusal) == ("invalid", name) and "unknown" not in refusal["error"], route


@pytest.mark.parametrize(
    "fields, field, words",
    [
        ({"memroy": "1G"}, "memroy", "nearest known key is 'memory'"),
        ({"command": None}, "command", "required"),
        ({"command": ["a\0b"]}, "command", "NUL"),
        ({"image": "absent"}, "image", "absent"),
        ({"mounts": ["here:/w"]}, "mounts", "not an absolute path"),
        ({"mounts": ["/absent:/w"]}, "mounts", "no such file"),
        ({"env": {"OWN": None}}, "env", "none of its own"),
        ({"secrets_plain": ["OWN"]}, "secret_values", "OWN has no value"),
        ({"allow_hosts": ["a b"]}, "allow_hosts", "a b"),
        ({"log": "/absent/log"}, "log", "/absent/log"),
        ({"cold": True, "prewarm": "true"}, "prewarm", "--cold"),
        ({"prewarm": "exit 3", "memory": "128M"}, "prewarm", "status 3"),
        ({"upstream_proxy": "ftp://--allow-host"}, "upstream_proxy", "expected http://"),
    ],
)
def test_a_bad_request_names_its_field(pool, fields, field, words):
    refusal = pool(*RUN, sh("true") | fields, 400)
    assert fault_in(refusal) == ("invalid", field) and words in refusal["error"]


def test_the_user_is_blamed_only_if_the_image_lacks_it(pool):
    for user in ["nemo", "root:nemo"]:
        assert fault_in(pool(*RUN, sh("true", user=user), 400)) == ("no_such_user", "user")
    # This fails with a message that holds the word "user".
    refusal = pool.open(*RUN, sh("true", user="root", mounts=[f"{CHECKOUT}/examples:/proc/user"])).read()
    assert "user" in refusal["error"] and refusal["code"] != "no_such_user" and refusal.get("field") != "user"


def test_requests_past_a_limit_or_out_of_shape_are_refused(pool):
    for request, status, words in [
        (b"POST /v1/run HTTP/1.1\r\nContent-Length: 16777217\r\n\r\n", 413, "16 MiB"),
        (b"POST /v1/run HTTP/1.1\r\nX: " + b"x" * 16384 + b"\r\n\r\n", 413, "head"),
        (b"POST /v1/run HTTP/1.1\r\nContent-Length: 33\r\n\r\n" + b"[" * 33, 400, "32 levels"),
        (b"POST /v1/run HTTP/1.1\r\nContent-Length: 3\r\n\r\n{\xff}", 400, "bad JSON"),
        (b"POST /v1/run HTTP/1.1\r\nContent-Length: 9\r\n\r\n{}", 400, "ended early"),
        (b"POST /v1/run?cold HTTP/1.1\r\n\r\n", 400, "no query"),
        (b"\x16\x03\x01 hello", 400, "malformed HTTP"),
    ]:
        connection = pool.connect()
        connection.sendall(request)
        connection.shutdown(socket.SHUT_WR)
        answer = Answer(connection, RUN)
        refusal = answer.read()
        assert (answer.status, refusal["code"]) == (status, {400: "invalid", 413: "too_large"}[status])
        assert words in refusal["error"]


def test_a_connection_carries_several_requests(pool, box):
    body = json.dumps(sh("echo one", stream=True))
    requests = f"POST {box.target}/exec HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    requests += f"GET /nothing HTTP/1.1\r\n\r\nGET {box.target} HTTP/1.1\r\n\r\n"
    with pool.connect() as connection:
        connection.sendall(requests.encode())
        # This is not hanging up.
        connection.shutdown(socket.SHUT_WR)
        _, streamed, refused, shown = connection.makefile("rb").read().split(b"HTTP/1.1 ")
    assert b'"exit_code":0' in streamed and refused.startswith(b"404") and b'"idle"' in shown


def test_files_and_background_processes_stay_between_commands(pool, box):
    box.sh(
        "echo $KEPT $ONCE $PWD >/tmp/said; sleep 1000 & echo $! >/tmp/pid", env={"ONCE": 1}, workdir="/etc"
    )
    assert box.sh("kill $(cat /tmp/pid) && cat /tmp/said; echo $ONCE $PWD")["stdout"] == "yes 1 /etc\n/w\n"
    missing = box("POST", "/exec", {"command": ["absent"]})
    assert (missing["exit_code"], missing["notes"]) == (127, ["absent: command not found"])
    assert box.records("exec")[-1]["command"] == ["absent"]
    (listed,) = pool("GET", "/v1/sandboxes")["sandboxes"]
    assert (listed["id"], listed["state"], listed["limits"]["disk"]) == (box.id, "idle", 16 << 20)


def test_commands_run_at_once_and_each_has_its_own_time(box):
    reader = box.stream("mkfifo /tmp/fifo; echo up; cat /tmp/fifo")
    assert box("GET")["state"] == "running"
    late = box.sh("sleep 1000 & sleep 1000", timeout="300ms")
    assert (late["exit_code"], late["reason"]) == (124, "timeout")
    assert late["notes"] == ["the command ran out of time (300ms)"]
    box.sh("echo through >/tmp/fifo")
    events = reader.read()
    assert (output_of(events), events[-1]["exit_code"]) == (b"through\n", 0)


def test_buffered_output_is_exact_or_says_that_it_was_cut(box):
    data = random.Random(1).randbytes(200_000)
    done = box.sh("cat", stdin_base64=base64.b64encode(data).decode())
    assert base64.b64decode(done["stdout_base64"]) == data and not done["stdout_truncated"]
    done = box.sh("yes 数 | head -c 100K; printf 12345 >&2; exit 4", max_buffer=5)
    assert (done["stdout"], done["stdout_truncated"], "stdout_base64" in done) == ("数\n", True, False)
    assert (done["stderr"], done["stderr_truncated"], done["exit_code"]) == ("12345", False, 4)


def test_a_streamed_command_is_fed_resized_and_cancelled(pool, box):
    cat = box.stream("echo up; cat; echo end >&2", stdin_open=True)
    pool("POST", cat.command + "/stdin?keep_open=true", b"first", 204)
    assert cat.event() == {"event": "stdout", "text": "first"}
    pool("POST", cat.command + "/stdin", b"\0\xff", 204)
    events = cat.read()
    assert (output_of(events), output_of(events, "stderr")) == (b"\0\xff", b"end\n")
    pool("POST", cat.command + "/stdin", b"late", 404)

    script = (
        "trap 'stty size' WINCH; trap 'echo bye; exit' INT; printf up; while :; do sleep 1000 & wait; done"
    )
    shell = box.stream(script, terminal={"rows": 5, "columns": 6})
    assert pool("POST", shell.command + "/stdin", b"x", 409)["code"] == "conflict"
    pool("POST", shell.command + "/resize", {"rows": 7, "columns": 8}, 204)
    events = [shell.event()]
    pool("POST", shell.command + "/cancel", {"signal": 2}, 204)
    events += shell.read()
    assert output_of(events) == b"7 8\r\nbye\r\n"
    assert (events[-1]["reason"], events[-1]["exit_code"]) == ("cancelled", 130)


def test_a_client_that_hangs_up_cancels_its_command(pool, box):
    streamed = box.stream("echo $$ >/tmp/pids; trap '' TERM; " + WAIT)
    buffered = pool.send("POST", box.target + "/exec", sh("echo $$ >>/tmp/pids; " + WAIT))
    fed = box.stream("echo up; cat >/dev/null; touch /tmp/whole", stdin_open=True)
    box.sh("until [ $(wc -l </tmp/pids) = 2 ]; do sleep 0.1; done")
    streamed.close()
    buffered.close()
    pool.send("POST", fed.command + "/stdin", b"a part", length=100).close()
    assert fed.read()[-1]["reason"] == "cancelled"
    wait_until(lambda: box("GET")["state"] == "idle", "the commands to end")
    assert [record["exit_code"] for record in box.records("exec")[-3:]] == [137] * 3
    assert box.sh("for pid in $(cat /tmp/pids); do ls -d /proc/$pid; done; ls /tmp/whole")["stdout"] == ""


def test_a_client_that_hangs_up_on_a_run_ends_its_sandbox_with_write_back(pool, tmp_path):
    run = pool.open(*RUN, sh("touch made; " + WAIT, stream=True, **writable(tmp_path)))
    target = "/v1/sandboxes/" + run.event()["sandbox"]
    assert run.event()["text"] == "up\n"
    run.close()
    end = wait_until(lambda: (last := pool("GET", target + "/log")[-1])["event"] == "end" and last, "its end")
    assert (end["reason"], end["writeback"], os.listdir(tmp_path)) == ("cancelled", "complete", ["made"])


def test_slow_clients_delay_no_other_and_cost_no_memory(pool, box):
    size = 4 << 20
    before = peak_memory(pool.process.pid)
    unread = box.stream(f"echo up; read go; head -c {size} /dev/zero", stdin_open=True)
    pool("POST", unread.command + "/stdin", b"\n", 204)
    silent = pool.connect()
    half_a_body = pool.send(*RUN, b"{", length=9)
    half_a_file = pool.send("PUT", box.target + file_route("/tmp/slow"), b"a", length=2)
    with silent, half_a_body:
        assert box.sh("echo served")["stdout"] == pool.run("echo served")["stdout"] == "served\n"
    half_a_file.sendall(b"b")
    assert Answer(half_a_file, route_of("PUT", box.target + "/files")).read() == b""
    assert box("GET", file_route("/tmp/slow")) == b"ab" and box("GET")["state"] == "running"
    assert output_of(unread.read()) == bytes(size)
    assert peak_memory(pool.process.pid) - before < size / 2


def test_files_go_in_and_out_whole_and_are_logged(box):
    data = random.Random(2).randbytes(500_000)
    path = "/tmp/new/名 &=+%\n"
    box("PUT", file_route(path) + "&mode=750", data, 204)
    assert box.sh("stat -c %a:%s /tmp/new/*")["stdout"] == "750:500000\n"
    assert box("GET", file_route(path)) == data
    for event in ["file_in", "file_out"]:
        record = box.records(event)[-1]
        assert (record["path"], record["sha256"]) == (path, hashlib.sha256(data).hexdigest())
    box("PUT", file_route("empty"), b"", 204)
    assert box("GET", file_route("/w/empty")) == b""

    for method, route, status, field in [
        ("GET", "/files?path=absent", 404, "path"),
        ("GET", "/files?path=/etc", 400, "path"),
        ("GET", "/files?path=/dev/zero", 400, "path"),
        ("GET", "/files?path=a%00b", 400, "path"),
        ("GET", "/files?pth=a", 400, "pth"),
        ("PUT", "/files?path=/etc/passwd/x", 400, "path"),
        ("PUT", "/files?path=x&mode=4755", 400, "mode"),
    ]:
        assert fault_in(box(method, route, status=status)) == (
            {400: "invalid", 404: "not_found"}[status],
            field,
        )


def test_a_file_that_the_disk_cannot_hold_is_refused(pool):
    small = pool.create(disk="8M")
    assert fault_in(small("PUT", file_route("/big"), bytes(9 << 20), 413)) == ("too_large", "path")
    assert small("DELETE")["reason"] == "exit"


def test_sync_writes_back_each_time_and_reports_a_conflict(pool, tmp_path):
    (tmp_path / "old").write_text("old")
    box = pool.create(**writable(tmp_path))

    def after(script):
        box.sh(script)
        outcome = box("POST", "/sync")["writeback"]
        return outcome, {path.name: path.read_text() for path in tmp_path.iterdir()}

    assert after("printf 1 >new; printf 1 >old") == ("complete", {"new": "1", "old": "1"})
    assert after("rm new; printf 2 >old") == ("complete", {"old": "2"})
    (tmp_path / "old").write_text("mine")
    assert after("printf 3 >old") == ("conflict", {"old": "mine"})
    end = box("DELETE")
    assert (end["writeback"], end["exit_code"]) == ("conflict", 125)


@pytest.mark.parametrize("way", ["removed", "deserted", "expired"])
def test_changes_come_back_however_a_sandbox_ends(pool, tmp_path, way):
    # A loaded machine may need a longer lifetime to write the file in.
    for lifetime in [2, 10, 60] if way == "expired" else [600]:
        box = pool.create(**writable(tmp_path), timeout=lifetime)
        watch = box.hold()
        command = pool.open("POST", box.target + "/exec", sh("echo work >made; " + WAIT, stream=True))
        if (
            command.status == 200
            and "command_id" in command.event()
            and command.event().get("text") == "up\n"
        ):
            break
        end_of(watch)
    if way == "removed":
        assert box("DELETE")["writeback"] == "complete" and (tmp_path / "made").exists()
    elif way == "deserted":
        box.hold().close()
    end = end_of(watch)
    assert end["reason"] == {"removed": "exit", "deserted": "cancelled", "expired": "timeout"}[way]
    assert (tmp_path / "made").read_text() == "work\n"
    assert command.read()[-1]["reason"] == ("timeout" if way == "expired" else "cancelled")
    assert f"reason: {end['reason']}" in box("POST", "/exec", sh("true"), 404)["error"]


@pytest.mark.parametrize("way", ["abandoned", "killed"])
def test_a_vm_that_dies_loses_its_changes_and_says_so(pool, tmp_path, way):
    box = pool.create(**writable(tmp_path))
    watch = box.hold()
    command = box.stream("touch made; " + WAIT)
    if way == "abandoned":
        box("DELETE", "?abandon=true")
    else:
        os.kill(box.vmm_pid(), signal.SIGKILL)
        assert "the VMM was killed" in command.read()[-1]["error"]
    end = end_of(watch)
    assert (end["writeback"], end["exit_code"], os.listdir(tmp_path)) == ("lost", 125, [])


def test_a_guest_finds_no_socket_in_a_mount_of_the_pools_folder(pool, tmp_path):
    # The same socket, in a folder that can be mounted.
    os.link(pool.socket, tmp_path / "pool.sock")
    (tmp_path / "beside").touch()
    script = f"""ls; tail -n +2 /proc/net/unix
        curl -s --unix-socket {pool.socket} localhost/metrics --next --unix-socket pool.sock localhost/metrics
        echo $?; echo mine >pool.sock"""
    assert pool.run(script, **writable(tmp_path))["stdout"] == "beside\n7\n"
    assert (tmp_path / "pool.sock").is_socket()


def test_metrics_follow_a_sandbox_and_its_secrets_reach_no_file(pool):
    before = pool.metrics()
    values = {"TOKEN": "hidden-token", "PLAIN": "hidden-plain"}
    secrets = {"secrets": ["TOKEN@unused.test"], "secrets_plain": ["PLAIN"], "secret_values": values}
    box = pool.create(allow_hosts=["unused.test"], max_output="1K", **secrets)
    assert pool.metrics()["secrets_present"] == 2
    done = box.sh("getent hosts denied.test; echo $TOKEN $PLAIN")
    placeholder, plain = done["stdout"].split()
    assert "hidden" not in placeholder and plain == "hidden-plain"
    wait_until(lambda: box.records("dns"), "the denial to be logged")
    flood = box.sh("yes")
    assert any("denied.test" in note for note in done["notes"] + flood["notes"]) and flood["exit_code"] == 137
    box("DELETE")
    assert subprocess.run(["grep", "-rq", "hidden-", pool.folder]).returncode == 1

    risen = {name: value - before.get(name, 0) for name, value in pool.metrics().items()}
    assert risen["secrets_present"] == 0 and risen['denials_total{event="dns"}'] >= 1
    assert risen["pool_hits_total"] + risen["pool_misses_total"] == risen["lifetime_seconds_count"] == 1
    assert risen['limit_hits_total{limit="output"}'] == risen['sandboxes_ended_total{reason="exit"}'] == 1
    assert risen['start_seconds_sum{from="pool"}'] + risen['start_seconds_sum{from="template"}'] > 0

    manual = (CHECKOUT / "docs/pool.md").read_text().partition("## Metrics")[2]
    for family in text_string_to_metric_families(pool("GET", "/metrics").decode()):
        name = family.name.removeprefix("mayfly_") + ("_total" if family.type == "counter" else "")
        (row,) = [line for line in manual.splitlines() if f"`{name}`" in line]
        assert family.name.startswith("mayfly_") and family.type in row and family.samples
