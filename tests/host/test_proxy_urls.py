"""URL rules let through the requests that they name, and nothing gets round them."""

import json
import shlex

import pytest
from support.egress import TOKEN, sandbox, world

RULES = ["GET,HEAD https://api.test/ok/*", "POST https://api.test/form", "GET http://api.test/ok/*"]


@pytest.fixture
def ruled(world, sandbox):
    def start(*hosts, urls=RULES, **settings):
        return sandbox(*hosts, allow_urls=urls, ca_files=[world.ca_file], **settings)

    return start


def arrived(world):
    return [" ".join(seen["line"].split()[:2]) for seen in world.seen("http")]


def status_of(guest, *words):
    return guest.curl("--path-as-is", "-o", "/dev/null", "-w", "%{http_code}", *words).stdout


def test_every_request_of_a_connection_is_checked_and_logged(world, ruled):
    guest = ruled()
    urls = ["https://api.test/ok/1?key=private", "https://api.test/ok/2", "https://api.test/other"]
    reply = guest.curl(*urls).stdout
    assert reply.startswith("ok\nok\nmayfly: denied api.test:443: not an allowed request")
    assert len(world.seen("tcp")) == 1
    assert status_of(guest, "-d", "x", "https://api.test/form") == "200"
    assert status_of(guest, "-d", "x", "https://api.test/ok/1") == "403"
    guest.proxy.finish()

    assert arrived(world) == ["GET /ok/1?key=private", "GET /ok/2", "POST /form"]
    fields = ["host", "method", "path", "status", "decision", "rule"]
    assert [[record[key] for key in fields] for record in guest.proxy.find("request")] == [
        ["api.test", "GET", "/ok/1", 200, "allow", RULES[0]],
        ["api.test", "GET", "/ok/2", 200, "allow", RULES[0]],
        ["api.test", "GET", "/other", 403, "deny", "default-deny"],
        ["api.test", "POST", "/form", 200, "allow", RULES[1]],
        ["api.test", "POST", "/ok/1", 403, "deny", "default-deny"],
    ]
    assert "private" not in json.dumps(guest.proxy.records)
    assert not guest.proxy.find("connect", decision="deny")


def test_pipelined_requests_get_their_answers_up_to_the_first_denial(world, ruled):
    requests = [f"GET {path} HTTP/1.1\r\nHost: api.test\r\n\r\n" for path in ["/ok/1", "/no", "/ok/2"]]
    reply = ruled().exchange("api.test", 80, "".join(requests).encode())
    assert [line[:12] for line in reply.splitlines() if line.startswith(b"HTTP/")] == [
        b"HTTP/1.1 200",
        b"HTTP/1.1 403",
    ]
    assert arrived(world) == ["GET /ok/1"]


@pytest.mark.parametrize(
    "words",
    [
        ["-X", "PUT", "https://api.test/it's/%7ea*b"],
        ["http://api.test/form"],
        ["-X", "GET", "-d", "a body", "https://api.test/ok/search"],
        ["https://203.0.113.20:8443/x"],
    ],
    ids=["odd path", "plain", "body", "address"],
)
def test_a_denial_gives_the_flag_that_allows_it(world, ruled, words):
    rules = [*RULES, "GET https://203.0.113.20:8443/ok"]
    flag, rule = shlex.split(ruled(urls=rules).curl(*words).stdout.split("allow it with ")[1])
    assert (flag, arrived(world)) == ("--allow-url", [])
    assert ruled(urls=[*rules, rule]).curl(*words).stdout == "ok\n"


def test_a_client_that_is_still_uploading_gets_its_403(ruled, tmp_path):
    (tmp_path / "big").write_bytes(bytes(30 << 20))
    script = f"""
import http.client
client = http.client.HTTPSConnection("api.test")
client.request("PUT", "/upload", open("{tmp_path}/big", "rb").read())
print(client.getresponse().status)"""
    assert ruled().python(script) == "403\n"


def test_nothing_gets_round_a_url_rule(world, ruled):
    guest = ruled("@internet", "*.test", "api.test")
    ok = "https://api.test/ok/x"
    for words in [
        ["https://api.test/ok/../secret"],
        ["https://api.test/ok/%2e%2E%2fsecret"],
        ["--request-target", "https://api.test/secret?/ok/", ok],
        ["--request-target", "*", "-X", "OPTIONS", ok],
        ["-H", "Host: other.test", ok],
        ["-H", "X-HTTP-Method-Override: DELETE", ok],
        ["-H", "X_Original_URL: /secret", ok],
        ["-H", "Connection: Upgrade", "-H", "Upgrade: websocket", ok],
        ["-X", "GET", "-d", "the working set", ok],
        ["--http1.0", "https://api.test/secret"],
        ["--http1.0", "-H", "Host:", "http://api.test/ok/x"],
        ["-X", "CONNECT", ok],
        ["http://api.test/secret"],
        ["https://api.test:80/ok/x"],
        ["http://api.test:443/ok/x"],
    ]:
        assert status_of(guest, *words) in ("403", "000"), words
    assert arrived(world) == []

    world.forget()
    for opening in [
        b"SSH-2.0-x\r\nGET /secret HTTP/1.0\r\n\r\n",
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        b"GET /secret\n",
    ]:
        assert b"200" not in guest.exchange("api.test", 80, opening)
    only_http2 = guest.run("openssl", "s_client", "-alpn", "h2", "-connect", "api.test:443", input="")
    assert only_http2.returncode != 0 and world.seen("tcp") == []

    assert guest.curl("--http2", "http://api.test/ok/x", "https://other.test/free").stdout == "ok\nok\n"
    assert "Upgrade" not in world.seen("http")[0]["headers"]


def test_off_the_webs_ports_a_url_rule_passes_nothing_unchecked(world, ruled):
    guest = ruled(urls=["GET http://api.test:7001/ok", "GET https://203.0.113.20:8443/ok"])
    assert b"echo" not in guest.exchange("api.test", 7001, b"echo this")
    other_name = ["--connect-to", "other.test:8443:203.0.113.20:8443", "https://other.test:8443/secret"]
    assert status_of(guest, *other_name) == "000"
    assert status_of(guest, "https://203.0.113.20:8443/ok") == "200"
    assert arrived(world) == ["GET /ok"]


def test_a_secret_goes_only_with_an_allowed_request(world, ruled):
    guest = ruled(secrets=[("TOKEN", ["api.test"], TOKEN)])
    token = ["-H", f"Authorization: {guest.env['TOKEN']}"]
    assert [status_of(guest, *token, f"https://api.test/{path}") for path in ["ok/1", "no"]] == ["200", "403"]
    guest.proxy.finish()
    assert [seen["headers"]["Authorization"] for seen in world.seen("http")] == [TOKEN]
    assert len(guest.proxy.find("secret_use")) == 1


def test_the_internet_is_every_public_name_and_no_private_one(world, ruled):
    guest = ruled("@internet", "wiki.corp.example", urls=[], allow_private=["10.9.0.0/16"])
    assert guest.curl("https://other.test/", "http://wiki.corp.example/").stdout == "ok\nok\n"
    for url in ["private.test", "linklocal.test", "own.test", "other.test:8080", "203.0.113.20"]:
        assert status_of(guest, f"http://{url}/") == "000", url
    assert len(arrived(world)) == 2

    reader = ruled("@internet:read", "api.test", urls=[])
    hosts = ["other.test", "api.test"]
    assert [status_of(reader, "-d", "x", f"https://{host}/") for host in hosts] == ["403", "200"]
    assert status_of(reader, "https://other.test/") == "200"


def test_a_url_rule_opens_its_private_address_to_no_name(world, ruled):
    guest = ruled("private.test", urls=["GET http://10.9.0.20/ok"])
    assert [status_of(guest, url) for url in ["http://10.9.0.20/ok", "http://private.test/secret"]] == [
        "200",
        "000",
    ]
