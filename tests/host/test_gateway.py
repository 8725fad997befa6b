"""The gateway's own work, in front of a pool that these tests play: keys, TLS, limits and forwarding."""

import ctypes
import hashlib
import http.client
import json
import os
import select
import signal
import socket
import ssl
import struct
import threading
import time
from pathlib import Path

import pytest
from support import TIMEOUT, wait_until
from support.cli import mayfly, peak_memory
from support.gateway import (
    Gateway,
    connect,
    hash_of,
    key_of,
    make_certificate,
    read_all,
    read_answer,
    read_until,
    tenant,
)
from support.site import state_of

OK = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 2\r\n\r\n{}"
STREAM = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
CHUNKED = "Transfer-Encoding: chunked\r\n"


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def code_of(response):
    return response.status, json.loads(response.body)["code"]


def is_served(gateway, name="ann", connection=None):
    client = gateway.send(name=name, connection=connection)
    gateway.accept(name)[0].sendall(OK)
    return read_answer(client).body == b"{}"


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("tls"))


@pytest.fixture(params=["http", "https"])
def gateway(request, tls):
    with Gateway(tls=tls if request.param == "https" else None) as running:
        yield running


def test_a_request_reaches_the_pool_as_its_tenant_and_with_nothing_of_its_head(gateway):
    client = gateway.connect()
    for name in "ann", "bob":
        gateway.send("POST /v1/run?a=%20", "Cookie: c\r\nContent-Length: 4\r\n", b"body", name, client)
        pool, head = gateway.accept(name)
        assert head.split("\r\n") == [
            "POST /v1/run?a=%20 HTTP/1.1",
            *("Host: localhost", "Connection: close", "Content-Length: 4", "", ""),
        ]
        assert read_until(pool, b"body") == b"body"
        pool.sendall(b"HTTP/1.1 429 X\r\nRetry-After: 1\r\nConnection: close\r\nContent-Length: 2\r\n\r\nno")
        answer = read_answer(client)
        assert (answer.status, answer.headers["Retry-After"], answer.body) == (429, "1", b"no")


def test_an_answer_that_follows_the_last_byte_at_once_leaves_the_connection_open():
    with Gateway() as gateway:
        client = gateway.send("POST /v1/run", "Content-Length: 4\r\n")
        pool, _ = gateway.accept()
        threads = list(Path(f"/proc/{gateway.process.pid}/task").iterdir())
        wait_until(lambda: all(state_of(thread) == "S" for thread in threads), "the gateway to wait for both")
        # Both arrive while it is stopped, so that it finds the answer before it looks at the request again.
        gateway.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, gateway.process.pid, os.WSTOPPED)
        client.sendall(b"body")
        pool.sendall(OK)
        gateway.process.send_signal(signal.SIGCONT)
        assert read_answer(client).headers["Connection"] == "keep-alive"


@pytest.mark.parametrize(
    "fields",
    [
        "",
        "Authorization: Bearer\r\n",
        f"Authorization: Bearer {key_of('ann')}0\r\n",
        f"Authorization: Bearer {hash_of(key_of('ann'))}\r\n",
        f"Authorization: Basic {key_of('ann')}\r\n",
        f"Authorization: Bearer {key_of('ann')}\r\nAuthorization: Bearer {key_of('bob')}\r\n",
    ],
)
def test_without_a_known_key_nothing_reaches_the_pool(fields):
    with Gateway([tenant("ann"), tenant("bob"), tenant("unset", keys=[hash_of("")])]) as gateway:
        answer = read_answer(gateway.send(fields=fields, name=None))
        assert code_of(answer) == (401, "forbidden") and answer.headers["WWW-Authenticate"]
        assert not gateway.has_called()


def test_probes_need_no_key_and_the_pools_metrics_are_not_served():
    with Gateway() as gateway:
        for line, status in ("GET /healthz", 200), ("POST /readyz", 405):
            assert read_answer(gateway.send(line, name=None)).status == status
        for said, status in (OK, 200), (b"HTTP/1.1 503 No\r\nContent-Length: 0\r\n\r\n", 503):
            probe = gateway.send("GET /readyz", name=None)
            pool, head = gateway.accept("@metrics")
            pool.sendall(said)
            assert head.startswith("GET /v1/ready ") and read_answer(probe).status == status
        assert read_all(gateway.send("HEAD /healthz HTTP/1.0")).endswith(b"Connection: close\r\n\r\n")
        assert read_answer(gateway.send("GET /metrics")).status == 404
        gateway.order([], is_draining=True)
        assert [read_answer(gateway.send(f"GET /{p}z")).status for p in ("health", "ready")] == [200, 503]


def test_new_keys_and_certificates_hold_at_once_and_bad_ones_change_nothing(tls, tmp_path):
    with Gateway(tls=tls) as gateway:
        kept = gateway.connect()
        assert is_served(gateway, connection=kept)
        renewed = make_certificate(tmp_path)
        mixed = renewed | {"private_key": tls["private_key"]}
        assert "not the certificate's key" in gateway.order([], mixed)["error"]
        assert gateway.order([], tls, is_trial=True) == {} and is_served(gateway, connection=kept)

        assert gateway.order([tenant("cy")], renewed) == {}
        assert read_answer(gateway.send(connection=kept)).status == 401
        assert is_served(gateway, "cy")
        with pytest.raises(ssl.SSLCertVerificationError):
            connect(gateway.port, tls["certificate"])
        gateway.process.send_signal(signal.SIGHUP)
        assert os.eventfd_read(gateway.reload_event) == 1


def test_plain_http_to_a_gateway_with_tls_is_told_so(tls):
    with Gateway(tls=tls) as gateway:
        answer = read_answer(gateway.send(connection=connect(gateway.port)))
        assert answer.status == 400 and b"https://" in answer.body and not gateway.has_called()


@pytest.mark.parametrize(
    "line, fields, status",
    [
        ("GET /v1/a", f"A: {'a' * 17000}\r\n", 413),
        ("GET /v1/a b", "", 400),
        ("POST /v1/a", CHUNKED + "Content-Length: 1\r\n", 400),
        ("POST /v1/a", "Content-Length: 1\r\nContent-Length: 2\r\n", 400),
        ("POST /v1/a", "Transfer-Encoding: gzip\r\n", 400),
        ("POST /v1/a", "Transfer-Encoding: gzip, chunked\r\n", 400),
        ("POST /v1/a HTTP/1.0", CHUNKED, 400),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_malformed_request_is_refused_and_ends_its_connection(gateway, line, fields, status):
    client = gateway.send(line, fields)
    assert read_answer(client).status == status and read_all(client) == b""
    assert not gateway.has_called()


def test_the_body_of_a_refused_request_is_never_taken_for_a_request():
    with Gateway() as gateway:
        inner = f"GET /v1/a HTTP/1.1\r\nAuthorization: Bearer {key_of('ann')}\r\n\r\n".encode()
        client = gateway.send("POST /v1/a", f"Content-Length: {len(inner)}\r\n", inner, name=None)
        assert read_all(client).count(b"HTTP/1.1 ") == 1 and not gateway.has_called()


def test_both_bodies_stream_at_once(gateway):
    client = gateway.send("PUT /v1/a", CHUNKED + "Expect: 100-continue\r\n")
    pool, _ = gateway.accept()
    assert read_until(client, b"\r\n\r\n") == b"HTTP/1.1 100 Continue\r\n\r\n"
    pool.sendall(STREAM)
    for word in b"one", b"two":
        client.sendall(chunk(word))
        read_until(pool, chunk(word))
        pool.sendall(chunk(word.upper()))
        read_until(client, chunk(word.upper()))


def test_large_bodies_arrive_whole_through_little_memory(gateway):
    block, count = os.urandom(1 << 20), 96
    expected = hashlib.sha256(block * count).digest()
    client = gateway.send("PUT /v1/a", f"Content-Length: {count << 20}\r\n")
    pool, _ = gateway.accept()
    for sender, read in (client, pool.makefile("rb").read), (pool, None):
        if read is None:
            pool.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (count << 20))
            response = http.client.HTTPResponse(client)
            response.begin()
            read = response.read
        thread = threading.Thread(target=lambda to=sender: [to.sendall(block) for _ in range(count)])
        thread.start()
        time.sleep(0.3)  # a reader that is late
        assert hashlib.sha256(read(count << 20)).digest() == expected
        thread.join()
    assert peak_memory(gateway.process.pid) < 32 << 20


def test_an_early_refusal_reaches_a_client_that_is_still_sending(gateway):
    client = gateway.send("PUT /v1/a", "Content-Length: 1000000000\r\n", b"a" * 1000)
    with gateway.accept()[0] as pool:
        pool.sendall(b"HTTP/1.1 413 X\r\nContent-Length: 2\r\n\r\nno")
    client.sendall(b"a" * (8 << 20))
    assert read_answer(client).body == b"no"


def test_an_answer_that_is_cut_is_seen_to_be(gateway):
    for line, error in ("GET /v1/a", http.client.IncompleteRead), ("GET /v1/a HTTP/1.0", OSError):
        client = gateway.send(line)
        if gateway.root:
            client.suppress_ragged_eofs = False
        with gateway.accept()[0] as pool:
            pool.sendall(STREAM + chunk(b"half"))
        with pytest.raises(error):
            read_answer(client)
    client = gateway.send()
    gateway.accept()[0].close()
    assert code_of(read_answer(client)) == (503, "unavailable")


def test_http_1_0_gets_no_chunks_and_head_no_body(gateway):
    client = gateway.send("GET /v1/a HTTP/1.0")
    gateway.accept()[0].sendall(STREAM + chunk(b"all") + chunk(b""))
    assert read_all(client) == b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nall"
    client = gateway.send("HEAD /v1/a")
    gateway.accept()[0].sendall(OK[:-2])
    assert read_answer(client, "HEAD").headers["Content-Length"] == "2"
    assert is_served(gateway, connection=client)


def test_an_upgrade_carries_raw_bytes_and_each_end():
    switch = b"HTTP/1.1 101 X\r\nUpgrade: tcp\r\nConnection: upgrade\r\n\r\n"
    with Gateway() as gateway:
        client = gateway.send("POST /v1/a", "Connection: upgrade\r\nUpgrade: tcp\r\n", b"early")
        pool, head = gateway.accept()
        assert "Upgrade: tcp" in head
        pool.sendall(switch + b"hello")
        assert b"Upgrade: tcp" in read_until(client, b"\r\n\r\nhello")
        client.shutdown(socket.SHUT_WR)
        assert read_all(pool) == b"early"
        pool.sendall(b"last")
        pool.close()
        assert read_all(client) == b"last"

        client = gateway.send()
        gateway.accept()[0].sendall(switch)
        assert read_answer(client).status == 400


@pytest.mark.parametrize("said", [b"", STREAM + chunk(b"up")])
def test_the_pool_learns_that_a_client_has_left(gateway, said):
    client = gateway.send()
    pool, _ = gateway.accept()
    pool.sendall(said)
    if said:
        read_until(client, b"up\r\n")
    client.close()
    assert read_all(pool) == b""


def go_deaf(connection):
    """Drops every packet that comes for it, as a machine does that has lost its power."""
    drop_all = ctypes.create_string_buffer(struct.pack("HBBI", 0x06, 0, 0, 0))
    so_attach_filter = 26
    connection.setsockopt(
        socket.SOL_SOCKET, so_attach_filter, struct.pack("HP", 1, ctypes.addressof(drop_all))
    )


@pytest.mark.parametrize("is_talking", [False, True], ids=["idle", "with bytes under way"])
def test_a_client_that_vanishes_is_noticed(is_talking):
    with Gateway(peer_timeout=2000) as gateway:
        client = gateway.send()
        pool, _ = gateway.accept()
        go_deaf(client)
        if is_talking:
            pool.sendall(STREAM + chunk(b"up"))
        pool.settimeout(60)  # TCP by itself takes a quarter of an hour at the least
        assert read_all(pool) == b""


def test_a_client_that_only_stops_reading_has_not_vanished():
    with Gateway(peer_timeout=1000, idle_timeout=1000) as gateway:
        client = gateway.send()
        pool, _ = gateway.accept()
        answer = STREAM + chunk(b"a" * (32 << 20)) + chunk(b"")
        threading.Thread(target=pool.sendall, args=[answer]).start()
        time.sleep(4)
        assert len(read_answer(client).body) == 32 << 20


def test_clients_that_never_finish_a_handshake_are_dropped(tls):
    with Gateway(tls=tls, request_timeout=1000, idle_timeout=3_600_000) as gateway:
        silent, shaking = connect(gateway.port), connect(gateway.port)
        shaking.sendall(b"\x16\x03\x01")
        assert read_all(silent) == read_all(shaking) == b""


def test_an_idle_client_is_dropped(tls):
    with Gateway(tls=tls, request_timeout=3_600_000, idle_timeout=1000) as gateway:
        idle = gateway.connect()
        assert is_served(gateway, connection=idle)
        assert read_all(idle) == b""


def test_each_line_of_a_slow_request_wins_it_no_more_time():
    with Gateway(request_timeout=2000, idle_timeout=3_600_000) as gateway:
        slow = gateway.connect()
        slow.sendall(b"GET /v1/a HTTP/1.1\r\n")
        for _ in range(80):
            if select.select([slow], [], [], 0.25)[0]:
                break
            slow.sendall(b"A: b\r\n")
        else:
            pytest.fail("the request is still being read")
        assert code_of(read_answer(slow)) == (408, "timed_out")


def test_strangers_who_hold_connections_keep_nobody_out():
    with Gateway(max_connections=8, request_timeout=3_600_000) as gateway:
        working = gateway.send()
        pool, _ = gateway.accept()
        strangers = [gateway.connect() for _ in range(100)]
        assert is_served(gateway) and read_all(strangers[0]) == b""
        pool.sendall(OK)
        assert read_answer(working).body == b"{}"
        threads = Path(f"/proc/{gateway.process.pid}/task")
        wait_until(lambda: len(list(threads.iterdir())) <= 9, "the threads to end")


def test_one_tenant_cannot_take_every_connection():
    with Gateway([tenant("ann", max_requests=2), tenant("bob")]) as gateway:
        busy = [(gateway.send(), gateway.accept()[0]) for _ in range(2)]
        assert code_of(read_answer(gateway.send("POST /v1/run"))) == (429, "full")
        busy += [(gateway.send("DELETE /v1/sandboxes/a"), gateway.accept()[0]) for _ in range(4)]
        assert code_of(read_answer(gateway.send())) == (429, "full")
        assert is_served(gateway, "bob")
        client, pool = busy[0]
        pool.sendall(OK)
        assert read_answer(client).status == 200 and is_served(gateway, connection=client)


def test_a_tenant_within_its_max_requests_leaves_connections_for_the_others():
    with Gateway(max_connections=12) as gateway:
        busy = [(gateway.send("POST /v1/run"), gateway.accept()[0]) for _ in range(7)]
        assert code_of(read_answer(gateway.send("POST /v1/run"))) == (429, "full")
        busy.append((gateway.send("DELETE /v1/sandboxes/a"), gateway.accept()[0]))
        assert code_of(read_answer(gateway.send())) == (429, "full")
        assert is_served(gateway, "bob") and len(busy) == 8


def test_the_gateway_is_confined():
    with Gateway() as gateway:
        process = Path(f"/proc/{gateway.process.pid}")
        status = dict(line.split(":\t", 1) for line in (process / "status").read_text().splitlines())
        assert (status["Seccomp"], status["NoNewPrivs"], int(status["CapEff"], 16)) == ("2", "1", 0)
        assert "0" not in status["Uid"].split()
        assert "unlimited" not in (process / "limits").read_text().partition("Max address space")[2][:40]


def test_the_cli_checks_the_certificate_and_sends_the_key(mayfly, tls, tmp_path):
    with Gateway(tls=tls) as gateway:
        mayfly.env |= {"MAYFLY_POOL": gateway.url, "MAYFLY_KEY": key_of("ann") + "\r\n"}
        assert "certificate is not trusted" in mayfly("ls", status=125).stderr
        mayfly.env["MAYFLY_CA_FILE"] = tls["certificate"]
        by_name = f"--pool=https://localhost:{gateway.port}"
        assert "hostname mismatch" in mayfly("ls", by_name, status=125).stderr
        assert "does not know this key" in mayfly("ls", env={"MAYFLY_KEY": "other"}, status=125).stderr
        assert "https://" in mayfly("ls", f"--pool=http://127.0.0.1:{gateway.port}", status=125).stderr
        assert not gateway.has_called()

        command = mayfly.start("ls", "-q", text=True)
        gateway.accept()[0].sendall(STREAM + chunk(b'{"sandboxes":[{"id":"a"}]}') + chunk(b""))
        assert command.communicate(timeout=TIMEOUT) == ("a\n", "")

        command = mayfly.start("run", "true")
        pool, _ = gateway.accept()
        command.kill()
        command.communicate()
        assert read_all(pool).endswith(b"}")


@pytest.mark.parametrize(
    "url, key, said",
    [
        ("http://127.0.0.1:{port}", "", "needs a key"),
        ("http://127.0.0.1:{port}", "a\r\nB: c", "control character"),
        ("ftp://127.0.0.1", "k", "expected https://"),
        ("https://user:password@127.0.0.1", "k", "no user or path"),
        ("http://127.0.0.1:{port}", "k", "connection refused"),
        ("https://127.0.0.1:{port}/", "k", "connection refused"),
    ],
)
def test_mistakes_of_a_remote_client(mayfly, url, key, said):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        env = {"MAYFLY_POOL": url.format(port=closed.getsockname()[1]), "MAYFLY_KEY": key}
        stderr = mayfly("ls", env=env, status=125).stderr
    assert said in stderr and "password" not in stderr
