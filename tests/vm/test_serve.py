"""`mayfly serve` with real guests: what tenants can reach, and the remote CLI."""

import contextlib
import ctypes
import hashlib
import json
import os
import re
import signal
import socket
import subprocess

import pytest
from support import TIMEOUT, wait_until
from support.checkpoints import fork
from support.cli import Mayfly
from support.gateway import CEILINGS, SERVERS_MEMORY, Service, make_certificate, read_all, read_answer, tenant
from support.images import file, tar
from support.pool import WAIT, fault_in
from support.pool_spec import OPERATIONS, body_fields

ADDRESS = "192.0.2.1"


@contextlib.contextmanager
def own_network():
    """Moves this thread, and what it starts, to a namespace with no uplink and one more address."""
    libc, new_network = ctypes.CDLL(None), 0x40000000
    with open("/proc/thread-self/ns/net") as before:
        assert libc.unshare(new_network) == 0
        try:
            subprocess.run(f"ip link set lo up && ip address add {ADDRESS}/32 dev lo", shell=True, check=True)
            yield
        finally:
            assert libc.setns(before.fileno(), new_network) == 0


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    mayfly = Mayfly(tmp_path_factory.mktemp("serve"))
    with own_network(), socket.create_server((ADDRESS, 0)) as neighbour:
        port, other = 7070, neighbour.getsockname()[1]
        hosts = [f"{ADDRESS}:{port}", f"{ADDRESS}:{other}"]
        wide = CEILINGS | {"allow_hosts": hosts}
        config = {
            "gateway": make_certificate(mayfly.cwd),
            "max_memory": SERVERS_MEMORY,
            "tenants": [
                tenant("ann", ceilings=wide, max_checkpoints=2),
                tenant("bob", max_sandboxes=1, allow_hosts=["a.test"], max_memory="512M"),
            ],
        }
        with Service(
            mayfly,
            f"--listen=0.0.0.0:{port}",
            f"--url=https://127.0.0.1:{port}",
            "--socket=own.sock",
            config=config,
        ) as running:
            running.neighbour, running.settings = neighbour, config
            running.ann, running.bob = running.client("ann"), running.client("bob")
            yield running


@pytest.fixture(scope="module")
def box(service):
    """Ann's, with all that her ceilings allow of the server's own address."""
    ceilings = service.settings["tenants"][0]["ceilings"]
    return service.ann.create(name="box", allow_hosts=ceilings["allow_hosts"])


def ask(client, method, target):
    answer = read_answer(client.send(method, target))
    return answer.status, answer.body.decode()


def test_no_route_shows_a_tenant_what_is_anothers(service, box):
    ann, bob = service.ann, service.bob
    command = box.stream(WAIT, stdin_open=True)
    command_id = command.command.split("/")[-1]
    ended = ann.run("true", name="ended")["sandbox"]
    absent = "0" * 12

    def is_as_if_absent(method, path, *ids):
        target = re.sub(r"\{(?!id\})\w+\}", command_id, path)
        status, unknown = ask(bob, method, target.format(id=absent))
        assert status == 404 and absent in unknown, (method, path)
        for id in ids:
            assert ask(bob, method, target.format(id=id)) == (404, unknown.replace(absent, id)), (
                method,
                path,
            )

    def lists_nothing(method, path):
        assert [list(who(method, path).values()) != [[]] for who in (ann, bob)] == [True, False]

    def has_its_own_names(method, path):
        if path == "/v1/run":
            assert bob.run("test ! -e /tmp/ann", name="box")["exit_code"] == 0
            assert fault_in(ann(method, path, {"command": ["true"], "name": "box"}, 409))[1] == "name"

    def hides_checkpoints(method, path):
        for ref in saved["id"], "saved":
            assert ask(bob, method, path.format(item=ref))[0] == 404
            assert fault_in(bob("POST", "/v1/sandboxes", {"from": ref}, 400)) == ("invalid", "from")

    def has_its_own_pieces(method, path):
        ann("PUT", path, (1).to_bytes(8, "little") + b"a", 204)
        asked = {"pieces": [hashlib.sha256(b"a").hexdigest()]}
        assert [len(who("POST", path, asked)["missing"]) for who in (ann, bob)] == [0, 1]

    def has_its_own_changes(method, path):
        for ref in with_mount, "mounted":
            status, body = ask(bob, method, path.format(id=ref, item=0))[:2]
            assert status == (204 if method == "DELETE" else 404 if "{id}" in path else 200)
            assert status != 200 or with_mount not in str(body)
        assert b"Ann's" in ann("GET", f"/v1/changes/{with_mount}/0")

    def hides_uploads(method, path):
        name = hashlib.sha256(b"b").hexdigest()
        ann("PUT", "/v1/pieces", (1).to_bytes(8, "little") + b"b", 204)
        ann("PUT", f"/v1/contexts/{name}", tar(file("b")), 204)
        assert [ask(who, "GET", path.format(item=name))[0] // 100 for who in (ann, bob)] == [2, 4]

    def hides_built_images(method, path):
        image = ann(method, path, {"name": "mine", "dockerfile": "FROM scratch"})[-1]["image"]
        stolen = {"name": "mine", "dockerfile": "FROM a", "images": {"a": image}}
        assert fault_in(bob(method, path, stolen, 403)) == ("forbidden", "image")
        for name in image, f"docker.io/{image}:latest":
            assert fault_in(bob("POST", "/v1/sandboxes", {"image": name}, 403)) == ("forbidden", "image")
        missing = image.replace("ann", "bob")
        assert bob("POST", "/v1/sandboxes", {"image": missing}, 400)["error"].endswith(f"named '{missing}'")

    def keeps_within_ceilings(method, path):
        assert bob.run("true", **bob(method, path))["exit_code"] == 0

    def hides_logs(method, path):
        assert [ended in ask(who, method, path)[1] for who in (ann, bob)] == [True, False]

    def is_not_served(method, path):
        assert ask(bob, method, path)[0] == 404

    # A new route fails here until it has a check.
    others = {
        ("POST", "/v1/run"): has_its_own_names,
        ("POST", "/v1/sandboxes"): has_its_own_names,
        ("GET", "/v1/sandboxes"): lists_nothing,
        ("GET", "/v1/checkpoints"): lists_nothing,
        ("GET", "/v1/checkpoints/{item}"): hides_checkpoints,
        ("DELETE", "/v1/checkpoints/{item}"): hides_checkpoints,
        ("POST", "/v1/pieces"): has_its_own_pieces,
        ("PUT", "/v1/pieces"): has_its_own_pieces,
        ("GET", "/v1/pieces/{item}"): hides_uploads,
        ("GET", "/v1/contexts/{item}"): hides_uploads,
        ("PUT", "/v1/contexts/{item}"): hides_uploads,
        ("POST", "/v1/builds"): hides_built_images,
        ("GET", "/v1/changes/{id}/{item}"): has_its_own_changes,
        ("DELETE", "/v1/changes/{id}"): has_its_own_changes,
        ("GET", "/v1/changes/{id}"): has_its_own_changes,
        ("GET", "/v1/changes"): has_its_own_changes,
        ("GET", "/v1/logs"): hides_logs,
        ("GET", "/v1/suggested-limits"): keeps_within_ceilings,
        ("GET", "/metrics"): is_not_served,
        ("GET", "/v1/ready"): lambda method, path: bob(method, path, status=403),
    }
    box.sh("touch /tmp/ann")
    as_ann = ann.env | {"MAYFLY_HOME": str(service.mayfly.cwd / "client")}
    with_mount = service.mayfly("create", "--name=mounted", "-v", "w:/w:rw", env=as_ann).stdout.strip()
    ann("PUT", f"/v1/sandboxes/{with_mount}/files?path=/w/f", b"Ann's", 204)
    ann("DELETE", f"/v1/sandboxes/{with_mount}")
    saved = box("POST", "/checkpoints", {"name": "saved"}, 201)
    (paused,) = fork(box, name="paused")
    assert paused("POST", "/pause")["log"] == ""
    assert "max_checkpoints" in box("POST", "/checkpoints", status=429)["error"]
    for method, path in sorted(OPERATIONS, key=lambda route: route in others):
        if path.startswith("/v1/sandboxes/{id}"):
            is_as_if_absent(method, path, box.id, "box", ended, "ended", paused.id, "paused")
        elif path.startswith("/v1/commands/{id}"):
            is_as_if_absent(method, path, command_id)
        else:
            wait_until(lambda: bob("GET", "/v1/sandboxes")["sandboxes"] == [], "Bob's sandbox to end")
            others[method, path](method, path)

    paused("DELETE")
    assert ann("GET", "/v1/sandboxes/box")["id"] == box.id
    assert ann("GET", f"/v1/sandboxes/{ended}/log")[0]["tenant"] == box.created["tenant"] == "ann"
    ann("POST", command.command + "/cancel", {"signal": 10}, 204)
    assert command.read()[-1]["exit_code"] == 128 + 10
    own = json.loads(service.mayfly("ls", "--pool=own.sock", "--json").stdout)
    assert [(one["id"], one["tenant"]) for one in own] == [(box.id, "ann")]


def test_no_setting_names_a_path_or_a_port_on_the_server(service, box):
    path = str(service.mayfly.cwd / "made")
    closed = {
        "mounts": [f"{path}:/a:rw"],
        "changes_to": path,
        "log": path,
        "ca_files": [path],
        "protect": [path],
        "path_marks": [f"a:1:1:{path}"],
        "ports": ["0:80"],
        "exclude": ["*"],
        "include": ["*"],
        "sync_every": "1m",
    }
    for key, value in closed.items():
        for route, more in (
            ("/v1/sandboxes", {}),
            ("/v1/run", {"command": ["true"]}),
            (box.target + "/fork", {}),
            (box.target + "/resume", {}),
        ):
            assert fault_in(service.ann("POST", route, {key: value} | more, 403)) == ("forbidden", key)
    assert not os.path.exists(path)
    box("POST", "/ports", {"guest_port": 80}, 403)
    assert str(service.mayfly.home) not in json.dumps([box("GET"), box("GET", "/log")])


def test_ceilings_quotas_and_default_hosts(service, box):
    bob = service.bob
    for key, value in [
        ("cpus", 2),
        ("memory", "1G"),
        ("disk", "3G"),
        ("timeout", "1h"),
        ("image", "other"),
        ("prewarm", "true"),
        ("allow_hosts", ["b.test"]),
        ("allow_urls", ["https://b.test/*"]),
        ("allow_private", ["10.0.0.0/8"]),
        ("upstream_proxy", "http://a.test"),
    ]:
        assert fault_in(bob("POST", "/v1/sandboxes", {key: value}, 403)) == ("past_ceiling", key)
    first = bob.create()
    assert first.records("start")[0]["allow_hosts"] == ["a.test"]
    assert first.created["max_lifetime_ms"] == 20 * 60_000
    for change in {"timeout": "1h"}, {"allow_hosts": ["b.test"]}:
        assert fault_in(first("PATCH", "", change, 403))[0] == "past_ceiling"
    assert "max_sandboxes" in bob("POST", "/v1/sandboxes", {}, 429)["error"]

    config = json.loads(json.dumps(service.settings))
    config["tenants"][1]["max_sandboxes"] = 2
    assert "reloaded" in service.reload(config)
    assert "max_memory" in bob("POST", "/v1/sandboxes", {}, 429)["error"]
    config["tenants"][0]["keys"] = []
    del config["tenants"][1]["ceilings"]["cpus"]
    assert "kept the old configuration" in service.reload(config) and box("GET")
    first("DELETE")
    # The room is free as soon as the sandbox is gone, and the CLI has no network unless it asks.
    id = service.mayfly("create", env=bob.env).stdout.strip()
    assert bob("GET", f"/v1/sandboxes/{id}/log")[0]["allow_hosts"] == []
    bob("DELETE", f"/v1/sandboxes/{id}")


def test_no_guest_reaches_the_gateway(service, box):
    port, other = service.ann.port, service.neighbour.getsockname()[1]
    script = f"""import socket
for port in {port}, {other}:
    try:
        with socket.create_connection(("{ADDRESS}", port)) as peer:
            peer.sendall(b"hello")
            peer.recv(1)
    except OSError:
        pass"""
    answer = service.ann.open(
        "POST", box.target + "/exec", {"command": ["python3", "-c", script], "stream": True}
    )
    service.neighbour.settimeout(TIMEOUT)
    service.neighbour.accept()[0].close()
    assert answer.read()[-1]["exit_code"] == 0
    (denied,) = [record for record in box.records("connect") if record["port"] == port]
    assert denied["decision"] == "deny" and "gateway" in json.dumps(denied)


def test_the_cli_works_through_tls_and_outlives_the_gateway(service, box):
    def cli(*words, **options):
        return service.mayfly(*words, env=service.ann.env, **options)

    data = os.urandom(1 << 20)
    done = cli("exec", "-i", "box", "--", "sh", "-c", "cat; exit 7", input=data, text=False, status=7)
    assert done.stdout == data
    cli("cp", "-", "box:/tmp/note", input="kept")
    os.kill(service.child("mayfly-gateway"), signal.SIGKILL)
    assert "starting it again" in service.process.stderr.readline()
    assert cli("cp", "box:/tmp/note", "-").stdout == "kept"

    with service.mayfly.start("exec", "box", "--", "sh", "-c", WAIT, env=service.ann.env) as command:
        assert command.stdout.readline() == b"up\n"
        command.kill()
    wait_until(lambda: box.records("exec")[-1]["exit_code"] == 137, "the command to be killed")


def test_the_pool_answers_head_and_http_1_0(service, box):
    def answer_to(line):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(service.mayfly.cwd / "own.sock"))
            connection.sendall(f"{line}\r\nConnection: close\r\n\r\n".encode())
            return read_all(connection).split(b"\r\n\r\n", 1)

    head, body = answer_to(f"GET {box.target}/log HTTP/1.0")
    assert b"chunked" not in head and [json.loads(line) for line in body.splitlines()][0]["event"] == "start"
    for target in "/metrics", f"{box.target}/log?follow=true":
        head, body = answer_to(f"HEAD {target} HTTP/1.1")
        assert head.startswith(b"HTTP/1.1 200") and body == b""
    assert b"Allow: GET, HEAD" in answer_to("PUT /metrics HTTP/1.1")[0]


def test_a_pool_that_sees_other_files_than_its_client_refuses_their_paths(service):
    mayfly = service.mayfly
    (mayfly.cwd / "shared").mkdir()
    (mayfly.cwd / "shared/f").write_text("the server's")
    elsewhere = 'mount -t tmpfs none shared && echo mine >shared/f && exec "$@"'
    mayfly.wrapper = ["unshare", "--mount", "sh", "-c", elsewhere, "sh"]
    try:
        for flags in ["-v", "shared/f:/f"], ["-v", "shared/new:/f:rw"], ["--log", "shared/log"]:
            done = mayfly("run", "--pool=own.sock", *flags, "--", "cat", "/f", status=125)
            assert "the pool does not see your" in done.stderr and done.stdout == ""
    finally:
        mayfly.wrapper = []
    assert os.listdir(mayfly.cwd / "shared") == ["f"]
