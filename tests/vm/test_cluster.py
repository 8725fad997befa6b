"""Three replicas of `mayfly serve` on one loopback. tests/kubernetes does the rest on a real cluster."""

import contextlib
import hashlib
import http.client
import json
import os
import signal
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import wait_until
from support.cli import Mayfly
from support.gateway import (
    CEILINGS,
    Remote,
    Service,
    hash_of,
    key_of,
    read_all,
    read_answer,
    read_until,
    tenant,
)
from support.pool import WAIT, Sandbox, fault_in, output_of
from support.pool_spec import OPERATIONS


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Cluster:
    def __init__(self, folders, stack):
        self.folders, self.stack = folders, stack
        self.peers = [f"127.0.0.1:{free_port()}" for _ in range(3)]
        with ThreadPoolExecutor() as threads:
            self.replicas = list(
                threads.map(self.start, range(3), [folders.mktemp("replica") for _ in range(3)])
            )

    def start(self, number, folder):
        mayfly = Mayfly(folder)
        (mayfly.cwd / "secret").write_text("s" * 32 + "\n")
        ann = tenant("ann", ceilings=CEILINGS | {"memory": "128M"})
        (mayfly.cwd / "tenants.json").write_text(json.dumps([ann, tenant("bob", all_images=True)]))
        cluster = {"listen": self.peers[number], "peers": self.peers, "secret_file": "secret"}
        # One of the three is set aside for Bob.
        config = {"cluster": cluster, "tenants_file": "tenants.json", "max_sandboxes": 3, "queue_timeout": 0}
        config |= {
            "wait_on_stop": True,
            "drain_timeout": "10m",
            "gateway": {"metrics_key": hash_of("scraper")},
        }
        service = Service(mayfly, f"--replica=test-{number}", config=config)
        self.stack.callback(stop, service)
        service.ann = service.client("ann")
        return service

    def __getitem__(self, number):
        return self.replicas[number].ann

    def through(self, number, box):
        return Sandbox(self[number], box.created)

    def clear(self):
        for one in self[0]("GET", "/v1/sandboxes")["sandboxes"]:
            self[0]("DELETE", f"/v1/sandboxes/{one['id']}")
        wait_until(
            lambda: not any(any(one.mayfly.home.glob("run/mayfly-vmm/*")) for one in self.replicas),
            "the VMs to end",
        )


def stop(service):
    with service.process:
        for child in subprocess.run(
            ["pgrep", "-P", str(service.process.pid)], capture_output=True
        ).stdout.split():
            os.kill(int(child), signal.SIGKILL)
        service.process.kill()


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield Cluster(tmp_path_factory, stack)


@pytest.fixture
def cluster(running):
    running.clear()
    return running


def plain(client, line, fields="", body=b""):
    connection = client.connect()
    connection.sendall(
        f"{line} HTTP/1.1\r\nHost: h\r\n{fields}Content-Length: {len(body)}\r\n\r\n".encode() + body
    )
    return read_answer(connection)


def test_any_replica_serves_any_request(cluster):
    box = cluster[2].create(labels={"a": "b"})
    far = cluster.through(0, box)
    assert box.id.startswith("02")
    far("PUT", "/files?path=/a", bytes(range(256)) * 2000, 204)
    assert cluster.through(1, box)("GET", "/files?path=/a") == bytes(range(256)) * 2000

    command = far.stream("echo up; cat", stdin_open=True)
    cluster[1]("POST", command.command + "/stdin", b"typed", 204)
    assert output_of(command.read()) == b"typed"
    far.stream(WAIT).close()
    wait_until(lambda: box.sh("pidof sleep")["exit_code"] != 0, "a deserted command to end")

    echo = "import socket; s = socket.create_server(('', 81)); print('up', flush=True)"
    echo += "; c = s.accept()[0]; c.send(c.makefile('rb').read())"
    server = far.stream(f'python3 -Sc "{echo}"')
    tunnel = cluster[1].connect()
    tunnel.sendall(
        f"POST {box.target}/tunnel?port=81 HTTP/1.1\r\n{cluster[1].fields}Upgrade: tcp\r\n\r\n".encode()
    )
    assert b" 101 " in read_until(tunnel, b"\r\n\r\n")
    tunnel.sendall(b"there and back")
    tunnel.shutdown(socket.SHUT_WR)
    assert read_all(tunnel) == b"there and back"
    server.close()

    named = cluster[0].create(name="named")
    for number in range(3):
        assert cluster[number]("GET", "/v1/sandboxes/named")["id"] == named.id
        assert [one["id"] for one in cluster[number]("GET", "/v1/sandboxes")["sandboxes"]] == [
            box.id,
            named.id,
        ]
        assert fault_in(cluster[number]("POST", "/v1/sandboxes", {"name": "named"}, 409)) == (
            "conflict",
            "name",
        )
    assert len(cluster[0]("GET", "/v1/sandboxes?label=a")["sandboxes"]) == 1
    logs = read_answer(cluster[2].send("GET", "/v1/logs")).body.decode()
    assert box.id in logs and named.id in logs
    for path in "/v1/sandboxes", "/v1/logs":
        cluster[0]("GET", path + "?wrong=a", status=400)
    cluster[0]("GET", "/v1/sandboxes/ff0000000000", status=404)

    bob = cluster.replicas[0].client("bob")
    assert bob("GET", "/v1/sandboxes") == {"sandboxes": []}
    for method, path in OPERATIONS:
        if path.startswith("/v1/sandboxes/{id}"):
            assert read_answer(bob.send(method, path.format(id=box.id, item=0))).status == 404, (method, path)

    # E2B's token from one replica holds at another, which passes the request on as it is.
    token = json.loads(plain(cluster[0], f"GET /sandboxes/{box.id}", f"X-API-KEY: {key_of('ann')}\r\n").body)[
        "envdAccessToken"
    ]
    fields = f"E2b-Sandbox-Id: {box.id}\r\nX-Access-Token: {token}\r\n"
    assert plain(cluster[1], "GET /files?path=/a&username=root", fields).body == bytes(range(256)) * 2000
    assert plain(cluster[1], "GET /files?path=/a", fields.replace(token, "ann.0")).status == 401


def test_checkpoints_mounts_and_built_images_are_usable_everywhere(cluster):
    box = cluster[1].create()
    box.sh("echo kept >/a")
    cluster.through(0, box)("POST", "/checkpoints", {"name": "saved"}, 201)
    assert fault_in(cluster[2].create()("POST", "/checkpoints", {"name": "saved"}, 409)) == (
        "conflict",
        "name",
    )
    assert cluster[0].run("cat /a", **{"from": "saved"})["stdout"] == "kept\n"
    assert [one["name"] for one in cluster[2]("GET", "/v1/checkpoints")["checkpoints"]] == ["saved"]
    cluster[0]("DELETE", "/v1/checkpoints/saved")
    assert fault_in(cluster[0]("POST", "/v1/sandboxes", {"from": "saved"}, 400)) == ("invalid", "from")
    cluster.clear()

    built = {"name": "a", "dockerfile": "FROM a\nENV B=built", "images": {"a": "default"}}
    assert (
        cluster[0].run("echo $B", image=cluster[2]("POST", "/v1/builds", built)[-1]["image"], cold=True)[
            "stdout"
        ]
        == "built\n"
    )

    (content,) = (cluster.replicas[2].mayfly.home / "images/content").iterdir()
    # Bob cannot tell by an id whether Ann has that image.
    for image, status in ("built.invalid/ann/a", 403), (content.name, 400), ("0" * 64, 400):
        refusal = cluster.replicas[2].client("bob")("POST", "/v1/sandboxes", {"image": image}, status)
        assert refusal["field"] == "image"

    client = Mayfly(cluster.folders.mktemp("client"))
    (client.cwd / "in").write_text("mounted")
    for number in 0, 1:
        client.sh(f"cp in out{number}", "-v", ".:/w:rw", "-w", "/w", env=cluster[number].env)
        assert (client.cwd / f"out{number}").read_text() == "mounted"
    disk = bytes(4096)
    asked = {"pieces": [hashlib.sha256(disk).hexdigest()]}
    cluster[1]("PUT", "/v1/pieces", len(disk).to_bytes(8, "little") + disk, 204)
    assert cluster[0]("POST", "/v1/pieces", asked) == {"missing": []}
    # The disk reaches the guest, which finds no filesystem on it.
    assert (
        "end"
        in read_answer(
            cluster[2].send("POST", "/v1/sandboxes", {"disks": [asked | {"guest": "/d"}]})
        ).body.decode()
    )
    assert (cluster.replicas[2].mayfly.home / "depots/@ann/pieces" / asked["pieces"][0]).exists()


def test_a_full_replica_offers_a_sandbox_to_the_others(cluster):
    ids = [cluster[0].create().id[:2] for _ in range(6)]
    assert ids[:2] == ["00", "00"] and sorted(ids[2:]) == ["01", "01", "02", "02"]
    assert cluster[0]("POST", "/v1/sandboxes", {}, 429)["code"] == "full"
    assert plain(cluster[0], "GET /readyz").status == 200
    assert (
        b"mayfly_capacity_used_percent 100\n"
        in plain(cluster[0], "GET /metrics", "Authorization: Bearer scraper\r\n").body
    )
    assert plain(cluster[0], "GET /metrics", cluster[0].fields).status == 401


def test_only_who_has_the_secret_is_a_replica(cluster):
    host, port = cluster.peers[0].split(":")
    request = b"GET /v1/sandboxes HTTP/1.1\r\nHost: h\r\n\r\n"

    def ask(name, secret):
        key = hashlib.sha256(b"replicas\n" + secret).hexdigest()
        words = [
            "openssl",
            "s_client",
            "-quiet",
            "-connect",
            cluster.peers[0],
            "-psk_identity",
            name,
            "-psk",
            key,
        ]
        closing = request.replace(b"Host", b"Connection: close\r\nHost")
        return subprocess.run(words, input=closing, capture_output=True, timeout=60).stdout

    cluster[1].create()
    # What a replica is asked goes no further, so this has none of the others' sandboxes.
    assert ask("0/ann", b"s" * 32).endswith(b'{"sandboxes":[]}\n')
    assert ask("0/ann", b"t" * 32) == ask("1/ann", b"s" * 32) == b""
    with socket.create_connection((host, port)) as stranger, contextlib.suppress(ConnectionResetError):
        stranger.sendall(request)
        assert b"HTTP" not in read_all(stranger)


def test_a_replica_that_stops_lets_its_sandboxes_end_and_a_dead_one_is_named(cluster):
    leaving, dying = cluster[1].create(), cluster[2].create()
    cluster.replicas[1].process.terminate()
    wait_until(lambda: plain(cluster[1], "GET /readyz").status == 503, "the drain")
    assert not cluster[1].run("true")["sandbox"].startswith("01")
    assert cluster.through(0, leaving).sh("echo alive")["stdout"] == "alive\n"
    cluster.through(0, leaving)("DELETE")
    assert cluster.replicas[1].process.wait(60) == 0

    command = cluster.through(0, dying).stream(WAIT)
    stop(cluster.replicas[2])
    with pytest.raises(http.client.IncompleteRead):
        command.read()
    refusal = cluster.through(0, dying)("GET", status=503)
    assert refusal["code"] == "unavailable" and "replica 2 does not answer" in refusal["error"]
    assert cluster[0]("GET", "/v1/sandboxes") == {"sandboxes": [], "unreachable": [1, 2]}
    assert "did not answer: [1,2]" in cluster.replicas[0].mayfly("ls", env=cluster[0].env).stderr
    assert cluster[0].run("echo fine", name="any")["stdout"] == "fine\n"
