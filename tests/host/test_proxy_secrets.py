"""Secrets reach their host over verified TLS, and go nowhere else."""

import base64
import gzip
import hashlib
import json
import random
import subprocess
import sys
import urllib.parse

import pytest
from support import wait_until
from support.egress import TOKEN, basic, sandbox, world
from support.egress_packages import make_wheel

HANDSHAKE_FAILED = 35  # curl's status


@pytest.fixture
def guest(world, sandbox):
    hosts = ["api.test", "git.test", "misnamed.test", "203.0.113.20"]
    secrets = [("TOKEN", hosts, TOKEN), ("OTHER", ["a.wild.test"], "another-value")]
    rules = [*hosts, "api.test:8443", "api.test:9443", "api.test:7000", "other.test", "a.wild.test"]
    return sandbox(*rules, secrets=secrets, ca_files=[world.ca_file])


def authorizations(world):
    return [seen["headers"].get("Authorization") for seen in world.seen("http")]


def test_the_value_replaces_the_placeholder_on_every_request(world, guest):
    placeholder = guest.env["TOKEN"]
    urls = ["https://api.test/1", "https://api.test/2", "https://api.test:8443/", "https://203.0.113.20/"]
    assert guest.curl("-H", f"Authorization: Bearer {placeholder}", *urls).stdout == "ok\n" * 4
    assert guest.curl("-I", "-u", f"agent:{placeholder}", *urls[:2]).stdout.count("200 OK") == 2
    guest.proxy.finish()

    assert authorizations(world) == [f"Bearer {TOKEN}"] * 4 + [basic("agent", TOKEN)] * 2
    assert len(world.seen("tcp")) == 4
    assert len(guest.proxy.find("secret_use", name="TOKEN", host="api.test", decision="allow")) == 5
    assert TOKEN not in json.dumps([guest.proxy.ready, guest.proxy.records])


def test_other_hosts_and_plain_http_get_only_the_placeholder(world, guest):
    field = f"Bearer {guest.env['TOKEN']}"
    urls = ["http://api.test/", "https://other.test/", "https://a.wild.test/"]
    assert guest.curl("-H", f"Authorization: {field}", *urls).stdout.startswith(
        "ok\nok\nmayfly: denied a.wild"
    )
    guest.proxy.finish()

    assert authorizations(world) == [field] * 2
    assert [record["host"] for record in guest.proxy.find("secret_use", decision="deny")] == ["api.test"]
    assert not guest.proxy.find("secret_use", decision="allow")


def test_nothing_is_sent_to_an_unproven_server_or_another_host(world, guest):
    options = ["-k", "-H", f"Authorization: {guest.env['TOKEN']}"]
    for url in ["https://api.test:9443/", "https://misnamed.test/"]:
        assert guest.curl(*options, url).returncode == HANDSHAKE_FAILED
    for refused in [["-H", "Host: other.test"], ["-X", "TRACE"], ["--request-target", "https://other.test/"]]:
        assert "mayfly: denied api.test:443" in guest.curl(*options, *refused, "https://api.test/").stdout
    guest.proxy.finish()

    assert world.seen("http") == guest.proxy.find("secret_use") == []
    assert "self-signed" in guest.proxy.find("connect", port=9443)[0]["error"]
    assert "hostname mismatch" in guest.proxy.find("connect", host="misnamed.test")[0]["error"]


def test_requests_wait_for_a_silent_server_s_proof_and_do_not_block_other_hosts(world, guest):
    guest.python("""
context = ssl.create_default_context()
request = b"GET / HTTP/1.1\\r\\nHost: api.test\\r\\nAuthorization: %s\\r\\n\\r\\n"

def connect(port):
    plain = socket.create_connection(("api.test", port))
    return context.wrap_socket(plain, server_hostname="api.test", do_handshake_on_connect=False)

stuck = [connect(7000) for _ in range(64)]
for client in stuck:
    client.setblocking(False)
    try:
        client.do_handshake()
    except ssl.SSLWantReadError:
        pass
other = connect(443)
other.sendall(request % os.environb[b"TOKEN"])
assert other.recv(100).startswith(b"HTTP/1.1 200")
for client in stuck:
    try:
        client.do_handshake()
        raise AssertionError("the guest was answered before the server had proved its name")
    except ssl.SSLWantReadError:
        pass
""")
    guest.proxy.finish()

    assert authorizations(world) == [TOKEN] and len(guest.proxy.find("secret_use")) == 1
    assert [record["bytes_out"] for record in guest.proxy.find("connect", port=7000)] == [0] * 64


def test_a_server_proves_its_name_on_every_connection(world, guest):
    options = ["-H", f"Authorization: {guest.env['TOKEN']}"]
    for server in ["api.test", "api.test", "api.test:8443", "203.0.113.20"]:
        assert guest.curl(*options, f"https://{server}/").stdout == "ok\n"
    # The same listener answers, and would resume those sessions without showing a certificate.
    assert guest.curl(*options, "https://misnamed.test/").returncode == HANDSHAKE_FAILED
    assert [seen["resumed"] for seen in world.seen("session")] == [False] * 4


def test_more_handshakes_than_may_run_at_once_all_finish(world, guest):
    options = ["--parallel", "--parallel-immediate", "--parallel-max", "200", "--no-progress-meter"]
    reply = guest.curl(*options, "-H", f"Authorization: {guest.env['TOKEN']}", "https://api.test/[1-200]")
    assert reply.stdout == "ok\n" * 200 and authorizations(world) == [TOKEN] * 200


@pytest.mark.parametrize(
    ("server", "error"),
    [
        ("api.test:443", None),
        ("203.0.113.20:443", None),
        ("misnamed.test:443", "hostname mismatch"),
        ("10.9.0.20:443", "IP address mismatch"),
        ("api.test:9443", "self-signed"),
        ("api.test:9444", "certificate purpose"),
    ],
)
def test_the_host_s_bundle_is_checked_as_strictly_when_first_read_as_later(world, sandbox, server, error):
    launcher = ["env", f"SSL_CERT_FILE={world.ca_file}"]
    guest = sandbox(server, secrets=[("TOKEN", [server], TOKEN)], launcher=launcher)
    for _ in range(2):
        guest.curl("-H", f"Authorization: {guest.env['TOKEN']}", f"https://{server}/")
    guest.proxy.finish()

    assert authorizations(world) == ([] if error else [TOKEN] * 2)
    if error:
        assert [error in record["error"] for record in guest.proxy.find("connect")] == [True] * 2


def test_a_download_that_stalls_arrives_whole_and_scrubbed(world, sandbox):
    dice = random.Random(10)
    pieces = [dice.randbytes(dice.randrange(300)) for _ in range(150_000)]
    (world.www / "echoes").write_bytes(TOKEN.encode().join(pieces))
    guest = sandbox("files.test", secrets=[("TOKEN", ["files.test"], TOKEN)], ca_files=[world.ca_file])
    digest = guest.must("sh", "-c", "curl -fsS https://files.test/echoes | (sleep 0.3; sha256sum)")
    assert digest.split()[0] == hashlib.sha256((b"*" * len(TOKEN)).join(pieces)).hexdigest()


def test_echoes_are_scrubbed(guest):
    field = f"Bearer {guest.env['TOKEN']}"
    reply = guest.curl("-i", "-H", f"Authorization: {field}", "https://api.test/echo")
    assert reply.returncode == 0 and reply.stdout.count("Bearer " + "*" * len(TOKEN)) == 2
    assert base64.b64encode(f"Bearer {TOKEN}".encode()).decode()[12:-4] not in reply.stdout
    assert urllib.parse.quote(TOKEN, safe="") not in reply.stdout
    reply = guest.curl("-i", "-u", f"agent:{guest.env['TOKEN']}", "https://api.test/echo")
    assert "Echo: Basic" in reply.stdout and basic("agent", TOKEN)[16:-4] not in reply.stdout


def test_a_reply_with_no_line_break_streams_and_a_pause_in_the_value_gives_none_of_it_away(world, guest):
    script = f"""
import time, urllib.request
request = urllib.request.Request("https://api.test/stream", None, {{"Authorization": os.environ["TOKEN"]}})
reply = urllib.request.urlopen(request)
start = reply.read(8)
time.sleep(0.5)
open("{world.folder}/go-on", "w")
print((start + reply.read()).decode())"""
    assert guest.python(script) == '{"key":"' + "*" * len(TOKEN) + '"}\n'


def test_a_compressed_echo_is_scrubbed_or_refused_and_is_logged(guest):
    options = ["--compressed", "-H", f"Authorization: {guest.env['TOKEN']}"]
    assert guest.curl(*options, "https://api.test/packed").stdout == "*" * len(TOKEN)
    forced = guest.curl(*options, "https://api.test/packed-anyway")
    assert forced.returncode != 0 and forced.stdout == ""
    guest.proxy.finish()
    assert len(guest.proxy.find("secret_use", name="TOKEN", host="api.test", decision="scrubbed")) == 1
    assert "compressed its reply unasked" in guest.proxy.find("connect")[-1]["error"]


def test_a_value_that_the_server_has_stored_cannot_be_fetched_in_parts_or_in_the_clear(world, sandbox):
    (world.www / "stored").write_text(TOKEN)
    guest = sandbox("files.test", secrets=[("TOKEN", ["files.test:443"], TOKEN)], ca_files=[world.ca_file])
    for words in ["-r", "0-9", "https://files.test/stored"], ["http://files.test/stored"]:
        assert guest.curl(*words).stdout == "*" * len(TOKEN)


def test_a_download_that_holds_a_secret_which_is_a_word_fails(world, sandbox):
    (world.www / "manual").write_text("Type your password here.\n")
    guest = sandbox("files.test", secrets=[("WORD", ["files.test"], "password")], ca_files=[world.ca_file])
    fetched = guest.curl("https://files.test/manual")
    assert fetched.returncode != 0 and "*" not in fetched.stdout
    guest.proxy.finish()
    assert "the value of WORD" in guest.proxy.find("connect")[0]["error"]


OWN_CREDENTIALS = [
    ["-H", "X-Api-Key: planted", "https://api.test/"],
    ["-u", "eve:planted", "http://api.test/"],
    ["https://api.test:8443/?access_token=planted"],
]
UNREADABLE = """
context = ssl._create_unverified_context()
context.set_alpn_protocols(["h2"])
try:
    context.wrap_socket(socket.create_connection(("api.test", 443)), server_hostname="api.test")
    print("through")
except OSError:
    print("cut")"""


def test_a_credential_of_the_tasks_own_does_not_reach_a_secrets_host(world, guest):
    for words in OWN_CREDENTIALS:
        assert "allow it with --allow-credentials api.test" in guest.curl(*words).stdout
    assert guest.python(UNREADABLE) == "cut\n"
    assert guest.exchange("api.test", 443, b"SSH-2.0-client\r\n") == b""
    assert world.seen("http") == []
    assert guest.curl("-u", "eve:planted", "https://other.test/").stdout == "ok\n"
    guest.curl("https://api.test/cookie")
    guest.curl("-b", "session=planted; route=a1", "https://api.test/")
    assert world.seen("http")[-1]["headers"]["Cookie"] == "route=a1"
    guest.proxy.finish()
    assert len(guest.proxy.find("connect", allow_with="--allow-credentials api.test")) == 5
    assert len(guest.proxy.find("secret_use", decision="cookie_removed")) == 1


def test_allow_credentials_lets_them_through(world, sandbox):
    settings = {"secrets": [("TOKEN", ["api.test"], TOKEN)], "ca_files": [world.ca_file]}
    guest = sandbox("api.test", "api.test:8443", allow_credentials=["api.test"], **settings)
    for words in *OWN_CREDENTIALS, ["-b", "session=planted", "https://api.test/"]:
        assert guest.curl(*words).stdout == "ok\n"
        assert "planted" in str(world.seen("http")[-1]) or authorizations(world)[-1] == basic(
            "eve", "planted"
        )
    assert guest.python(UNREADABLE) == "through\n"


def test_a_placeholder_in_a_url_or_a_body_is_noted(guest):
    placeholder = guest.env["TOKEN"]
    guest.curl(f"https://api.test/?key={placeholder}")
    guest.curl("-d", f"key={placeholder}&again={placeholder}", "https://api.test/")
    guest.proxy.finish()
    assert [record["reason"].split(",")[0] for record in guest.proxy.find("secret_use", decision="deny")] == [
        "it is in the request's URL",
        "it is in the request's body",
    ]


def test_bodies_and_urls_arrive_byte_for_byte(world, guest, tmp_path):
    placeholder = guest.env["TOKEN"]
    binary = random.Random(8).randbytes(140_000) + placeholder.encode()
    cases = [
        (f"/a%2Fb/../c?key={placeholder}", binary, []),
        ("/slow", binary * 30, ["-H", "Expect: 100-continue"]),
        ("/slow", binary, ["-H", "Transfer-Encoding: chunked"]),
        ("/gzip", gzip.compress(binary), ["-H", "Content-Encoding: gzip"]),
    ]
    for target, body, options in cases:
        (tmp_path / "body").write_bytes(body)
        options = [
            *options,
            "--path-as-is",
            "-H",
            f"X-Key: {placeholder}",
            "--data-binary",
            f"@{tmp_path}/body",
        ]
        assert guest.curl(*options, f"https://api.test{target}").stdout == "ok\n"
        seen = world.seen("http")[-1]
        assert (seen["line"], seen["headers"]["X-Key"]) == (f"POST {target} HTTP/1.1", TOKEN)
        assert seen["sha256"] == hashlib.sha256(body).hexdigest()


def test_a_strict_client_sends_finished_and_its_request_in_one_write(world, guest):
    guest.python("""
context = ssl.create_default_context()
context.verify_flags |= ssl.VERIFY_X509_STRICT
context.set_alpn_protocols(["h2", "http/1.1"])
incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
tls = context.wrap_bio(incoming, outgoing, server_hostname="api.test")
client = socket.create_connection(("api.test", 443))

def complete(step):
    while True:
        try:
            return step()
        except ssl.SSLWantReadError:
            client.sendall(outgoing.read())
            incoming.write(client.recv(65536) or exit("closed"))

complete(tls.do_handshake)
assert tls.selected_alpn_protocol() == "http/1.1" and outgoing.pending
tls.write(b"GET /socket HTTP/1.1\\r\\nHost: api.test\\r\\nConnection: Upgrade\\r\\nUpgrade: websocket\\r\\n"
          b"Authorization: %s\\r\\n\\r\\n" % os.environb[b"TOKEN"])
assert complete(tls.read).startswith(b"HTTP/1.1 101")
tls.write(os.environb[b"TOKEN"] + b"\\n")
assert complete(tls.read)[2:] == os.environb[b"TOKEN"].upper() + b"\\n"
""")
    assert authorizations(world) == [TOKEN]


def test_git_clones_and_pushes_with_a_token(world, guest, tmp_path):
    bare = world.make_repository("project.git")
    (tmp_path / "large").write_bytes(random.Random(9).randbytes(3_000_000))
    script = """GIT_TRACE_CURL=$PWD/trace git clone -q "https://agent:$TOKEN@git.test/git/project.git" &&
        cd project && mv ../large . && git add large &&
        git -c user.name=t -c user.email=t@example.test commit -qm large &&
        git push -q && git rev-parse HEAD"""
    pushed = guest.must("sh", "-c", script, cwd=tmp_path)
    assert subprocess.check_output(["git", "-C", bare, "rev-parse", "main"], text=True) == pushed
    assert "Content-Encoding: gzip" in (tmp_path / "trace").read_text(errors="replace")


def test_each_sandbox_has_its_own_placeholder_and_ca_and_other_tls_is_untouched(world, guest, sandbox):
    second = sandbox("api.test", "other.test", secrets=[("TOKEN", ["api.test"], TOKEN)])
    assert second.env["TOKEN"] != guest.env["TOKEN"]
    assert second.proxy.ready["ca_certificate"] not in guest.proxy.ready["ca_certificate"]
    assert second.curl("--cacert", world.ca_file, "https://other.test/").stdout == "ok\n"
    assert second.curl("https://other.test/").returncode == 60
    # Without --ca-file the proxy does not trust the test's CA either.
    assert second.curl("-k", "https://api.test/").returncode == HANDSHAKE_FAILED


def test_a_secret_passes_through_an_upstream_proxy(world, sandbox):
    settings = {"upstream_proxy": "http://me:pass-word@proxy.test:3128", "ca_files": [world.ca_file]}
    guest = sandbox("inside.test", secrets=[("TOKEN", ["inside.test"], TOKEN)], **settings)
    assert guest.curl("-H", f"Authorization: {guest.env['TOKEN']}", "https://inside.test/").stdout == "ok\n"
    assert authorizations(world) == [TOKEN]


def test_pip_uses_a_secret_and_no_credential_of_its_own(world, sandbox, tmp_path):
    make_wheel(world.www / "members", "leftpad")
    guest = sandbox("files.test", secrets=[("TOKEN", ["files.test"], TOKEN)], ca_files=[world.ca_file])
    pip = f"python3 -m pip --isolated download --disable-pip-version-check --no-index -d {tmp_path}".split()
    pip += ["--cert", guest.env["SSL_CERT_FILE"], "leftpad", "--find-links"]
    assert guest.run(*pip, "https://eve:planted@files.test/members/").returncode == 1
    guest.must(*pip, f"https://agent:{guest.env['TOKEN']}@files.test/members/")
    assert (tmp_path / "leftpad-1.0-py3-none-any.whl").exists()
    guest.proxy.finish()
    assert len(guest.proxy.find("connect", allow_with="--allow-credentials files.test")) == 1


@pytest.mark.parametrize(
    "registry, allowed, works",
    [("other.test", [], True), ("api.test", [], False), ("api.test", ["api.test"], True)],
)
def test_a_registry_needs_allow_credentials_if_it_trades_the_secret_itself(
    world, sandbox, registry, allowed, works
):
    settings = {"secrets": [("TOKEN", ["api.test"], TOKEN)], "ca_files": [world.ca_file]}
    guest = sandbox("api.test", "other.test", allow_credentials=allowed, **settings)
    guest.env["SSL_CERT_FILE"] = str(
        world.write("both.pem", guest.proxy.ready["ca_certificate"] + world.ca_file.read_text())
    )
    listed = guest.run(
        "skopeo", "list-tags", f"--creds=agent:{guest.env['TOKEN']}", f"docker://{registry}/app"
    )
    assert basic("agent", TOKEN) in authorizations(world), listed.stderr
    guest.proxy.finish()
    denials = guest.proxy.find("connect", allow_with="--allow-credentials api.test")
    assert ("latest" in listed.stdout, bool(denials)) == (works, not works)


def test_a_renewed_value_is_sent_and_scrubbed_on_an_open_connection_and_so_is_the_old(world, sandbox):
    guest = sandbox("api.test", secrets=[("TOKEN", ["api.test"], TOKEN)], ca_files=[world.ca_file])
    renewed = {"name": "TOKEN", "hosts": ["api.test"], "value_hex": b"renewed-value-0002".hex()}
    script = """import http.client
server = http.client.HTTPSConnection("api.test")
def ask(value):
    server.request("GET", "/packed", headers={"Authorization": value})
    print(server.getresponse().read().decode(), flush=True)
ask(os.environ["TOKEN"])
input()
ask(os.environ["TOKEN"])
server.request("GET", "/stored")
print(server.getresponse().read().decode())"""
    world.write("stored", TOKEN)
    variables = [f"{name}={value}" for name, value in guest.env.items()]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    client = guest.start("env", *variables, sys.executable, "-Sc", "import os\n" + script, **pipes)
    assert client.stdout.readline() == "*" * len(TOKEN) + "\n"
    update = {"version": 1, "allow_hosts": ["api.test"], "secrets": [renewed]}
    guest.proxy.socket.sendall(json.dumps(update).encode() + b"\n")
    wait_until(lambda: guest.proxy.find("updated"), "the new value")
    assert client.communicate("\n")[0].split() == ["*" * len("renewed-value-0002"), "*" * len(TOKEN)]
    assert authorizations(world) == [TOKEN, "renewed-value-0002", None] and len(world.seen("tcp")) == 1


def test_a_placeholder_in_a_body_is_no_alarm_beside_one_in_a_field(guest):
    placeholder = guest.env["TOKEN"]
    guest.curl("-H", f"Authorization: {placeholder}", "-d", placeholder, "https://api.test/")
    guest.proxy.finish()
    assert [record["decision"] for record in guest.proxy.find("secret_use")] == ["allow"]
