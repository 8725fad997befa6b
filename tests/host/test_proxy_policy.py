"""What gets through the proxy and what does not, with real clients in a namespace behind its tap."""

import contextlib
import hashlib
import random
import sys
from pathlib import Path

from support import wait_until
from support.egress import Proxy, sandbox, world


def test_allowed_hosts_work_and_are_logged_with_byte_counts(world, sandbox):
    guest = sandbox("API.test.", "*.wild.test", "bücher.test", "six.test", "flaky.test", "other.test:8443")
    for url in [
        "http://api.test/",
        "https://api.test/",
        "https://a.wild.test/",
        "http://b.c.wild.test/",
        "http://xn--bcher-kva.test/",
        "https://six.test/",
        "http://flaky.test/",
        "https://other.test:8443/",
    ]:
        assert guest.curl(url).stdout == "ok\n", url
    request = b"GET /a%2Fb HTTP/1.1\r\nHost: api.test\r\nConnection: close\r\n\r\n"
    reply = guest.exchange("api.test", 80, request)
    proxy = guest.proxy
    proxy.finish()

    assert proxy.find(
        "connect", host="api.test", address="203.0.113.20", bytes_out=len(request), bytes_in=len(reply)
    )
    assert proxy.find("connect", host="a.wild.test", port=443, decision="allow", rule="*.wild.test")
    assert proxy.find("connect", host="six.test", address="2001:db8::20")
    assert proxy.find("dns", host="api.test", type="A", address="198.18.0.1", decision="allow")
    assert proxy.find("dns", host="api.test", type="AAAA", address=None, decision="allow")
    assert len(proxy.find("connect")) == 9
    assert not proxy.find("connect", decision="deny")


def test_denied_names_fail_at_the_lookup_and_no_lookup_leaves(world, sandbox):
    guest = sandbox("api.test", "*.wild.test")
    for url in ["http://other.test/", "https://other.test/", "http://wild.test/", "http://data.api.test/"]:
        result = guest.curl(url)
        assert result.returncode == 6 and url.split("/")[2] in result.stderr
    answers = guest.must(
        "sh", "-c", "getent ahostsv4 data.wild.test; RES_OPTIONS=use-vc getent ahostsv4 api.test"
    )
    assert {line.split()[0] for line in answers.splitlines()} == {"198.18.0.1", "198.18.0.2"}
    guest.proxy.finish()

    assert guest.proxy.find("dns", host="other.test", decision="deny", allow_with="--allow-host other.test")
    assert world.seen("dns") == world.seen("tcp") == []


def test_addresses_ports_and_udp_are_refused_and_logged(world, sandbox):
    guest = sandbox("api.test", "other.test:8080")
    guest.python("""
for kind, host, port in [(socket.SOCK_STREAM, "203.0.113.20", 443)] * 30 + [
    (socket.SOCK_STREAM, "api.test", 7001), (socket.SOCK_STREAM, "192.0.0.1", 22),
    (socket.SOCK_DGRAM, "203.0.113.20", 53), (socket.SOCK_DGRAM, "api.test", 443)]:
    client = socket.socket(type=kind)
    try:
        client.connect((host, port))
        assert kind == socket.SOCK_DGRAM
        client.send(b"data")
        client.recv(1)
    except ConnectionRefusedError:
        continue
    raise SystemExit(f"reached {host}:{port}")
""")
    assert guest.curl("http://api.test:8080/").returncode != 0
    assert guest.curl("http://198.18.9.9/").returncode != 0
    proxy = guest.proxy
    proxy.finish()

    flag = "--allow-host 203.0.113.20:443"
    assert len(proxy.find("connect", host="203.0.113.20", port=443, decision="deny", allow_with=flag)) == 30
    for port in (7001, 8080):
        assert len(proxy.find("connect", host="api.test", allow_with=f"--allow-host api.test:{port}")) == 1
    assert proxy.find("connect", host="203.0.113.20", port=53, protocol="udp", decision="deny")
    assert proxy.find("connect", host="api.test", port=443, protocol="udp", decision="deny")
    assert not proxy.find("connect", decision="allow")
    assert world.seen("dns") == world.seen("tcp") == []


def test_reserved_addresses_are_out_of_reach_whatever_dns_says(world, sandbox):
    addresses = {
        "loopback.test": "127.0.0.1/32",
        "own.test": "203.0.113.1/32",
        "private.test": "10.9.0.20/32",
        "mapped.test": "10.9.0.20/32",
        "linklocal.test": "169.254.7.20/32",
        "cgnat.test": "100.64.0.20/32",
        "privatesix.test": "fd00:9::20/128",
    }
    guest = sandbox("*.test", "0.0.0.0/0")
    for host in [*addresses, "10.9.0.20", "203.0.113.1"]:
        assert guest.curl(f"http://{host}/").returncode != 0, host
    assert world.seen("tcp") == []
    assert guest.curl("http://mixed.test/", "http://203.0.113.20/").stdout == "ok\nok\n"
    guest.proxy.finish()

    assert {seen["address"] for seen in world.seen("tcp")} == {"203.0.113.20"}
    for host, address in addresses.items():
        assert guest.proxy.find(
            "connect", host=host, decision="deny", allow_with=f"--allow-private {address}"
        )


def test_the_caller_can_open_private_addresses(world, sandbox):
    names = ["private.test", "linklocal.test", "cgnat.test"]
    guest = sandbox(*names, "100.64.0.0/24:80", allow_private=["10.9.0.0/16"], synthetic_range="192.0.2.0/24")
    assert (
        guest.curl("https://private.test/", "http://cgnat.test/", "http://100.64.0.20/").stdout == "ok\n" * 3
    )
    for url in ["http://10.9.0.20/", "http://linklocal.test/", "https://cgnat.test/"]:
        assert guest.curl("-k", url).returncode != 0, url
    assert len(world.seen("tcp")) == 3
    assert guest.must("getent", "ahostsv4", "private.test").startswith("192.0.2.1 ")


def test_a_clusters_ranges_are_closed_whatever_was_allowed(world, sandbox):
    def behind(ranges):
        launcher = ["env", f"MAYFLY_CLOSED_RANGES={ranges}"]
        return sandbox("*.test", "0.0.0.0/0", allow_private=["10.9.0.0/16"], launcher=launcher)

    urls = ["http://api.test/", "http://203.0.113.20/", "http://private.test/", "http://six.test/"]
    for ranges in "203.0.113.0/24,10.9.0.20,2001:db8::/32", "no range":
        guest = behind(ranges)
        assert "ok" not in guest.curl(*urls).stdout
    assert world.seen("tcp") == []
    assert behind("198.51.100.0/24").curl(*urls).stdout == "ok\n" * 4


def test_the_hello_and_every_request_must_name_the_allowed_host(world, sandbox):
    guest = sandbox("api.test", "api.test:8080", "api.test:8443")
    for port in (443, 8443):
        assert guest.curl("--connect-to", f"::api.test:{port}", "https://other.test/").returncode == 35
    assert guest.curl("-k", "--connect-to", "::api.test:443", "https://203.0.113.20/").returncode == 35
    good = b"GET /good HTTP/1.1\r\nHost: api.test\r\n\r\n"
    for port in (80, 8080):
        for request in [
            b"GET / HTTP/1.1\r\nHost: other.test\r\n\r\n",
            b"\r\nGET / HTTP/1.1\r\nHost: other.test\r\n\r\n",
            b"GET http://other.test/ HTTP/1.1\r\nHost: api.test\r\n\r\n",
            b"GET / HTTP/1.1\nHost: other.test\n\n",
            b"POST / HTTP/1.1\r\nHost: api.test\r\nContent-Length: 5\r\n"
            b"Transfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        ]:
            reply = guest.exchange("api.test", port, request)
            assert reply.startswith(b"HTTP/1.1 403") and b"denied api.test" in reply, request
    guest.python(f"""
client = socket.create_connection(("api.test", 8080))
client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
for byte in {good!r}:
    client.send(bytes([byte]))
replies = client.makefile("rb")
while replies.readline() != b"ok\\n":
    pass
client.send(b"GET / HTTP/1.1\\r\\nHost: other.test\\r\\n\\r\\n")
assert b"another host, 'other.test'" in replies.read()
""")
    assert [seen["line"] for seen in world.seen("http")] == ["GET /good HTTP/1.1"]
    assert guest.curl("-L", "https://api.test/redirect").returncode == 6


def test_any_tcp_protocol_passes_untouched(sandbox):
    guest = sandbox("api.test:7000", "api.test:7001", "api.test:7002", "api.test:7003", "nowhere.test")
    noise = random.Random(5).randbytes(3_000_000)
    assert guest.exchange("api.test", 7001, noise) == noise
    assert guest.exchange("api.test", 7000, b"GET key\r\n") == b"9\n"
    guest.python("""
greeter = socket.create_connection(("api.test", 7002))
assert greeter.recv(99) == b"220 hello\\r\\n"
echo = socket.create_connection(("api.test", 7001))
for word in (b"ping", b"pong"):
    echo.send(word)
    assert echo.recv(99) == word
""")
    assert guest.curl("http://api.test:7003/").returncode != 0
    assert guest.curl("http://nowhere.test/").returncode != 0
    guest.proxy.finish()

    assert guest.proxy.find("connect", port=7001, bytes_out=len(noise), bytes_in=len(noise))
    assert guest.proxy.find("connect", port=7001, bytes_out=8, bytes_in=8)
    assert guest.proxy.find("connect", port=7003, error="cannot connect: connection refused")
    assert "cannot resolve" in guest.proxy.find("connect", host="nowhere.test")[0]["error"]


def test_parallel_downloads_and_half_closed_connections_leak_no_slot(world, sandbox, tmp_path):
    content = random.Random(6).randbytes(200_000)
    (world.www / "blob").write_bytes(content)
    # This leaves room for about 230 connections, so a leak would soon deny the rest.
    guest = sandbox("files.test", "api.test:7000", launcher=["prlimit", "--nofile=600"])
    for scheme in ("http", "https"):
        options = ["-Z", "--parallel-immediate", "--parallel-max", 200, "-o", tmp_path / f"{scheme}#1"]
        guest.must("curl", "-fsS", *options, f"{scheme}://files.test/blob?[1-200]")
        wait_until(lambda: len(guest.proxy.find("connect")) % 200 == 0, "the connections to end")
    digests = [hashlib.sha256(path.read_bytes()).digest() for path in tmp_path.iterdir()]
    assert digests == [hashlib.sha256(content).digest()] * 400
    guest.python("""
address = socket.gethostbyname("api.test")
for size in range(1000):
    with socket.create_connection((address, 7000)) as client:
        client.sendall(b"x" * size)
        client.shutdown(socket.SHUT_WR)
        assert int(client.makefile().read()) == size
""")
    assert not guest.proxy.find("connect", decision="deny")


def test_connections_past_the_limit_are_denied_and_open_ones_are_logged_at_the_end(sandbox):
    guest = sandbox("api.test:7002", launcher=["prlimit", "--nofile=150"])
    script = """
import socket, time
held = []
try:
    while True:
        held.append(socket.create_connection(("api.test", 7002)))
        held[-1].recv(99)
except ConnectionResetError:
    time.sleep(999)
"""
    guest.start(sys.executable, "-c", script)
    (denial,) = wait_until(lambda: guest.proxy.find("connect"), "the denial")
    assert denial["reason"] == "the sandbox already has 10 connections open"
    guest.proxy.finish()
    assert len(guest.proxy.find("connect", decision="allow", bytes_in=11)) == 10


def test_an_upstream_proxy_carries_everything(world, sandbox):
    rules = ["inside.test", "inside.test:7002", "private.test", "mixed.test"]
    guest = sandbox(*rules, upstream_proxy="http://me:pass%2Dword@proxy.test:3128")
    assert guest.curl("https://inside.test/", "http://inside.test/").stdout == "ok\nok\n"
    assert guest.python('print(socket.create_connection(("inside.test", 7002)).recv(9))') == "b'220 hello'\n"
    for host in ("private.test", "mixed.test"):
        assert guest.curl(f"http://{host}/").returncode != 0
    assert len(world.seen("tcp")) == 2
    assert "tinyproxy" in world.seen("http")[1]["headers"]["Via"]

    stranger = sandbox("inside.test", upstream_proxy="proxy.test:3128")
    assert stranger.curl("https://inside.test/").returncode != 0
    stranger.proxy.finish()
    assert "the upstream proxy: it answered 407" in stranger.proxy.find("connect")[0]["error"]


def test_the_proxy_is_confined_and_leaves_the_host_as_it_was(world, sandbox):
    before = world.network_state()
    guest = sandbox("api.test")
    assert guest.curl("https://api.test/").stdout == "ok\n"
    assert world.network_state() == before

    process = Path(f"/proc/{guest.proxy.process.pid}")
    for task in (process / "task").iterdir():
        status = dict(line.split(":\t", 1) for line in (task / "status").read_text().splitlines())
        assert (status["Seccomp"], status["NoNewPrivs"], int(status["CapPrm"], 16)) == ("2", "1", 0)
        assert "0" not in status["Uid"].split()
    limits = " ".join((process / "limits").read_text().split())
    assert "core file size 0 0" in limits and f"address space {512 << 20}" in limits

    guest.proxy.process.kill()
    guest.proxy.process.wait()
    assert guest.curl("http://api.test/").returncode == 6
    assert guest.curl("--resolve", "api.test:80:198.18.0.1", "http://api.test/").returncode == 7


def test_junk_does_not_stop_the_proxy_and_floods_are_only_counted(sandbox):
    guest = sandbox("api.test")
    guest.python("""
import random
dice = random.Random(7)
query = bytes.fromhex("abcd01000001000000000000") + b"\\x04nope\\x04test\\0\\0\\1\\0\\1"
resolver = socket.socket(type=socket.SOCK_DGRAM)
resolver.connect(("192.0.0.1", 53))
for _ in range(102):
    for _ in range(100):
        resolver.send(query)
    for _ in range(100):
        assert resolver.recv(999)[3] & 15 == 3
for size in range(100):
    resolver.send(dice.randbytes(size))
    with socket.create_connection(("api.test", 443)) as client:
        client.send(b"\\x16\\x03\\x01\\x00\\x30\\x01" * (size % 2) + dice.randbytes(size))
""")
    assert guest.curl("https://api.test/").stdout == "ok\n"
    guest.proxy.finish()
    assert len([record for record in guest.proxy.records if record.get("decision") == "deny"]) == 10_000
    assert guest.proxy.records[-1]["unrecorded_denials"] >= 200
    assert any(record["bytes_in"] > 0 for record in guest.proxy.find("connect", decision="allow"))


def test_root_files_are_read_as_people_save_them(world):
    def start(content):
        path = world.folder / "roots"
        path.write_bytes(content)
        with contextlib.ExitStack() as stack:
            return Proxy(world, stack, ["api.test"], ca_files=[path]).ready

    pem = world.ca_file.read_text()
    key = (world.folder / "ca.key").read_text()
    der = world.host.must("openssl", "x509", "-in", world.ca_file, "-outform", "der", text=False)
    for content in [
        der,
        pem.replace("\n", "\r\n").encode("utf-8-sig"),
        pem.encode("utf-16"),
        (key + pem).encode(),
    ]:
        assert start(content)["ca_certificate"] == pem
    assert "roots': it holds no certificate" in start(key.encode())["error"]
    assert "certificate 2 is damaged" in start((pem + pem[:200]).encode())["error"]


def test_a_denial_text_answers_web_requests_and_nothing_leaves(world, sandbox):
    guest = sandbox("api.test:7001", deny_hosts=["a.wild.test"], denial_text="Ask for {}, please")
    text = "mayfly: denied other.test: not an allowed host. Ask for --allow-host other.test, please"
    for url in "http://other.test/", "https://other.test/":
        assert guest.curl("-i", "-d", "x" * 100_000, url).stdout.splitlines()[0] == f"HTTP/1.1 403 {text}"
        assert guest.curl(url).stdout == text + "\n"
    assert "--allow-host @pypi:read," in guest.curl("https://pypi.org/").stdout
    for url in "http://other.test:7001/", "http://203.0.113.20/", "http://a.wild.test/":
        assert guest.curl(url).returncode != 0
    guest.proxy.finish()
    assert world.seen("tcp") == [] and world.seen("dns") == []
    assert {record.get("decision", "deny") for record in guest.proxy.records} == {"deny"}
    assert guest.proxy.find(
        "connect", host="other.test", port=7001, allow_with="--allow-host other.test:7001"
    )


def test_a_denial_text_cannot_add_a_field(world):
    with contextlib.ExitStack() as stack:
        assert "one line" in Proxy(world, stack, [], denial_text="a\r\nSet-Cookie: b").ready["error"]
