"""Unmodified clients in real guests, against real servers in namespaces with no uplink."""

import base64
import hashlib
import os
import random
import shutil
import ssl
import subprocess
from pathlib import Path

import pytest
from support import CHECKOUT, PREFIX, TIMEOUT, examples, wait_until
from support.cli import mayfly, mayfly_as_user, processes_naming
from support.egress import TOKEN, basic, find, world
from support.egress_packages import make_wheel, publish_deb, publish_npm, publish_wheel
from support.egress_runs import go_online, kill_proxies, online, proxy_of, with_secret
from support.images import file, tar

# A package manager is slow under emulation.
INSTALLING = 3 * TIMEOUT


@pytest.mark.slow
def test_the_coding_agent_installs_a_package_and_pushes_with_a_token(online, world):
    bare = world.make_repository("project.git")
    publish_wheel(world, "leftpad")
    script = """set -e
        pip install -q --no-compile leftpad
        git clone -q "https://agent:$GITHUB_TOKEN@github.com/git/project.git" /tmp/project
        cd /tmp/project
        python3 -m leftpad >note
        head -c 1200000 /dev/urandom >large
        git add .
        git -c user.name=agent -c user.email=agent@example.test commit -qm note
        git push -q
        git rev-parse HEAD >/work/pushed"""
    policy = ["--policy", CHECKOUT / "examples/coding-agent.json", "--cpus", "1", "--memory", "512M"]
    policy += ["--allow-url", "POST https://github.com/git/project.git/git-receive-pack"]
    done = online.sh(script, *policy, "--ca-file", world.ca_file, timeout=INSTALLING)

    assert "mayfly:" not in done.stderr
    pushed = (online.cwd / "pushed").read_text().strip()
    assert subprocess.check_output(["git", "-C", bare, "show", f"{pushed}:note"]) == b"leftpad is installed\n"
    records = online.records()
    assert {record["host"] for record in find(records, "secret_use", decision="allow")} == {"github.com"}
    assert find(records, "connect", host="files.pythonhosted.org", rule="@pypi:read", address="203.0.113.10")
    assert max(record["bytes_out"] for record in find(records, "connect", host="github.com")) > 1_200_000
    assert {"proxy_seccomp", "proxy_uid"} <= set(records[0]["confinement"])


@pytest.mark.slow
def test_apt_builds_an_image_that_keeps_nothing_of_the_network(online, world):
    publish_deb(world, "open", "hello")
    publish_deb(world, "members", "paid")
    script = """set -e
        printf 'deb [trusted=yes] %s ./\\n' http://deb.debian.org/open https://files.test/members \\
            >/etc/apt/sources.list
        echo "machine files.test login agent password $TOKEN" >/etc/apt/auth.conf
        apt-get update -qq
        apt-get install -qq hello paid"""
    flags = ["--allow-host", "@debian", *with_secret(world, "files.test")]
    built = online("image", "build", "--name=more", *flags, "sh", "-c", script, timeout=INSTALLING)
    assert "mayfly: denied" not in built.stderr
    assert find(online.records(), "connect", host="deb.debian.org", port=80, decision="allow")

    script = """hello; paid; echo "$TOKEN$SSL_CERT_FILE"
        cat /etc/resolv.conf /etc/ssl/certs/ca-certificates.crt"""
    lines = online.sh(script, "--image=more", "--cold").stdout.splitlines()
    assert lines[:4] == ["hello is installed", "paid is installed", "", "-----BEGIN CERTIFICATE-----"]
    assert world.ca_file.read_text().splitlines()[1] not in lines


@pytest.mark.slow
def test_npm_and_fetch_use_a_token(online, world):
    publish_npm(world, "private", "leftpad", online.cwd)
    (online.cwd / ".npmrc").write_text("//registry.npmjs.org/:_authToken=${TOKEN}\n")
    (online.cwd / "main.js").write_text("""require("leftpad")
        const headers = {Authorization: `Bearer ${process.env.TOKEN}`}
        fetch("https://api.test/", {headers}).then(reply => reply.text()).then(console.log)""")
    flags = [
        "--image=dev",
        "--cold",
        "-v",
        ".:/work:rw",
        "-w",
        "/work",
        "--include",
        ".npmrc",
        "--allow-host=@npm",
    ]
    flags += with_secret(world, "api.test")[:-1] + ["TOKEN@api.test,registry.npmjs.org"]
    done = online.sh("npm ci --no-audit --no-update-notifier >&2 && node main.js", *flags, timeout=INSTALLING)
    assert done.stdout == "leftpad is installed\nok\n\n"
    assert world.seen("http")[0]["headers"]["Authorization"] == f"Bearer {TOKEN}"


URLLIB_CLIENT = """
import os, socket, ssl, urllib.request

def call(url, body=None):
    request = urllib.request.Request(url, body, {"Authorization": "Bearer " + os.environ["TOKEN"]})
    return opener.open(request).read()

opener = urllib.request.build_opener(urllib.request.HTTPSHandler(context=ssl.create_default_context()))
body = opener.open("http://files.test/blob").read()
for url in ["https://api.test/a%2Fb", "https://api.test/slow", "http://api.test/plain"]:
    call(url, body)

address = socket.gethostbyname("files.test")
clients = [socket.create_connection((address, 80)) for _ in range(200)]
for client in clients:
    client.sendall(b"GET /small HTTP/1.0\\r\\nHost: files.test\\r\\n\\r\\n")
for client in clients:
    with client, client.makefile("rb") as reply:
        assert reply.read().endswith(body[:20000])
"""


def test_urllib_moves_bytes_unchanged_and_downloads_run_in_parallel(online, world):
    blob = random.Random(1).randbytes(140_000)
    (world.www / "blob").write_bytes(blob)
    (world.www / "small").write_bytes(blob[:20000])
    done = online(
        "run", *with_secret(world, "api.test"), "--allow-host=files.test", "python3", "-c", URLLIB_CLIENT
    )

    seen = world.seen("http")
    assert [each["line"].split()[1] for each in seen] == ["/a%2Fb", "/slow", "/plain"]
    assert {each["sha256"] for each in seen} == {hashlib.sha256(blob).hexdigest()}
    assert [TOKEN in each["headers"]["Authorization"] for each in seen] == [True, True, False]
    assert done.stderr == "mayfly: api.test got only the placeholder of TOKEN: the request is not over TLS\n"
    assert len(find(online.records(), "connect", host="files.test", decision="allow")) == 201


def test_an_image_with_no_roots_gets_the_hosts_and_java_gets_them_all(online, world, tmp_path):
    busybox = file("busybox", Path("/bin/busybox").read_bytes(), mode=0o755)
    (online.cwd / "bare.tar").write_bytes(tar(busybox))
    online("image", "import", "--name=bare", "bare.tar")
    (tmp_path / "roots.pem").write_text((world.folder / "ca.key").read_text() + world.ca_file.read_text())
    script = 'echo "$JAVA_TOOL_OPTIONS"; /busybox cat "$SSL_CERT_FILE" /etc/mayfly/ca-bundle.jks'
    flags = ["--image=bare", "--cold", "--allow-url=https://api.test/", "-e", "JAVA_TOOL_OPTIONS=-Xmx1g"]
    env = {"SSL_CERT_FILE": str(tmp_path / "roots.pem")}
    said = online("run", *flags, "/busybox", "sh", "-c", script, env=env, text=False).stdout
    text, magic, store = said.partition(b"\xfe\xed\xfe\xed")
    options, bundle = text.decode().split("\n", 1)
    assert options == "-Djavax.net.ssl.trustStore=/etc/mayfly/ca-bundle.jks -Xmx1g"
    assert bundle.startswith(world.ca_file.read_text()) and bundle.count("BEGIN") == 2
    assert store.count(b"X.509") == 2 and ssl.PEM_cert_to_DER_cert(world.ca_file.read_text()) in store
    password = "changeit".encode("utf-16-be") + b"Mighty Aphrodite"
    assert hashlib.sha1(password + magic + store[:-20]).digest() == store[-20:]


def test_each_denial_names_the_flag_that_allows_it(online, world):
    urls = ["http://other.test/", "http://api.test:8080/", "http://203.0.113.20/", "http://private.test/"]
    flags = ["--allow-host", "api.test", "--allow-host", "private.test"]
    done = online("run", *flags, "curl", "-s", *urls, "https://pypi.org/", "https://pypi.org/", status=6)
    assert done.stderr.splitlines() == [
        "mayfly: denied other.test: not an allowed host; allow it with --allow-host other.test",
        "mayfly: denied api.test:8080: not an allowed port; allow it with --allow-host api.test:8080",
        "mayfly: denied 203.0.113.20:80: not an allowed address; allow it with --allow-host 203.0.113.20:80",
        "mayfly: denied private.test:80: its address, 10.9.0.20, is private; "
        "allow it with --allow-private 10.9.0.20/32",
        "mayfly: denied pypi.org: not an allowed host (2 times); "
        "allow it with --allow-host @pypi:read or --allow-host pypi.org",
    ]
    assert world.seen("tcp") == world.seen("dns") == []

    for line in done.stderr.splitlines()[:4]:
        flags += line.split("allow it with ")[1].split()
    done = online("run", *flags, "curl", "-sS", *urls)
    assert (done.stdout, done.stderr) == ("ok\n" * 4, "")


def memory_of(pid):
    """Every readable mapping of a process."""
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            start, end = (int(bound, 16) for bound in line.split()[0].split("-"))
            if line.split()[1].startswith("r") and "[v" not in line:
                yield os.pread(memory.fileno(), end - start, start)


def test_no_secret_is_in_the_guests_memory_or_in_any_file(online, world):
    control = "control-" + random.Random(2).randbytes(10).hex()
    script = """curl -sS -u "agent:$TOKEN" https://api.test/echo \\
        --next -H "X-Key: $TOKEN" https://api.test/ \\
        --next -H "Authorization: $TOKEN" https://api.test/echo >/replies; sync; echo "$TOKEN"; read -r _"""
    flags = ["-i", "-m", "128M", "--disk=16M", *with_secret(world, "api.test"), "--secret-plain=CONTROL"]
    with online.start(
        "run", *flags, "sh", "-c", script, env={"CONTROL": control}, stdin=subprocess.PIPE
    ) as run:
        placeholder = run.stdout.readline().strip()
        sent = [each["headers"].get("Authorization") for each in world.seen("http")]
        assert sent == [basic("agent", TOKEN), None, TOKEN]
        family = processes_naming(f"mayfly-{online.records()[0]['sandbox']}")
        (vmm,) = [pid for pid in family if Path(f"/proc/{pid}/comm").read_text() == "mayfly-vmm\n"]
        memory = list(memory_of(vmm))
        files = [path for path in Path(f"/proc/{vmm}/fd").iterdir() if path.is_file()]
        others = [path.read_bytes() for path in files if path.stat().st_size == 16 << 20]
        assert any(b"*" * len(TOKEN) in disk for disk in others)
        for pid in [*family, proxy_of(run)]:
            others += [Path(f"/proc/{pid}/{name}").read_bytes() for name in ("cmdline", "environ")]
        run.communicate(b"\n", TIMEOUT)
    others += [path.read_bytes() for path in online.home.rglob("*") if path.is_file()]

    # A string may lie across two guest pages that are far apart, but then one of its halves does not.
    def is_in(places, text):
        return any(
            half in place for half in (text[: len(text) // 2], text[len(text) // 2 :]) for place in places
        )

    assert sum(map(len, memory)) > 128 << 20
    assert is_in(memory, control.encode()) and is_in(memory, placeholder)
    for form in (TOKEN.encode(), base64.b64encode(f"agent:{TOKEN}".encode())[8:]):
        assert not is_in(memory + others, form)
    assert not is_in(others, control.encode())
    assert find(online.records(), "secret_use", name="CONTROL", decision="plain")


NEIGHBOUR = """
import socket
server = socket.create_server(("", 8080))
print("listening", flush=True)
input()
socket.create_connection(("192.0.0.2", 8080)).send(b"only me")
print(server.accept()[0].recv(99).decode())
"""

PROWLER = """
import socket
def reaches(family, place):
    try:
        client = socket.socket(family)
        client.connect(place)
        client.send(b"\\0prowler\\n")
        return client.recv(99) != b""
    except OSError:
        return False

hosts = ["own.test", "loopback.test", "203.0.113.1", "10.9.0.1", "192.0.0.1", "192.0.0.2", "198.18.0.77"]
places = [(socket.AF_INET, (host, 8080)) for host in [*hosts, "api.test"]]
places += [(socket.AF_VSOCK, (socket.VMADDR_CID_HOST, port)) for port in (1, 1024, 8080)]
print([place for family, place in places if reaches(family, place)])
print(len(open("/proc/net/unix").readlines()) - 1)
"""


def test_a_guest_reaches_neither_the_host_nor_a_neighbour_nor_mayflys_sockets(online, world):
    reached = world.write("reached", "")
    canary = world.host.start("socat", "TCP4-LISTEN:8080,fork", f"SYSTEM:echo canary | tee -a {reached}")
    wait_until(lambda: ":1F90 " in Path(f"/proc/{canary.pid}/net/tcp").read_text(), "the canary")
    wide = ["--allow-host=*.test:8080", "--allow-host=0.0.0.0/0:8080"]
    before = world.network_state()
    with online.start("run", "-i", *wide, "python3", "-Sc", NEIGHBOUR, stdin=subprocess.PIPE) as neighbour:
        assert neighbour.stdout.readline() == b"listening\n"
        assert world.network_state() == before
        done = online("run", *wide, "python3", "-Sc", PROWLER)
        assert neighbour.communicate(b"\n", TIMEOUT)[0] == b"only me\n"
    assert done.stdout == "[('api.test', 8080)]\n0\n"
    assert reached.read_text() == ""
    assert "denied own.test:8080: its address, 203.0.113.1, is this machine's own" in done.stderr

    opened = online("run", "--allow-host=203.0.113.1:8080", "bash", "-c", "cat </dev/tcp/203.0.113.1/8080")
    assert opened.stdout == "canary\n"


def test_an_ordinary_user_has_egress_and_secrets(mayfly_as_user, world):
    # The world's host does not see mounts that were made after it.
    world.host.must("mount", "--rbind", PREFIX, mayfly_as_user.program.parents[1])
    user = go_online(mayfly_as_user, world)
    script = 'curl -sS -H "Authorization: $TOKEN" https://api.test/ http://other.test/'
    done = user.sh(script, "--cold", *with_secret(world, "api.test"), status=6)
    assert done.stdout == "ok\n" and "allow it with --allow-host other.test" in done.stderr
    assert world.seen("http")[0]["headers"]["Authorization"] == TOKEN
    assert {"user_namespace", "proxy_seccomp"} <= set(user.records()[0]["confinement"])


def test_a_killed_proxy_takes_the_network_with_it_and_the_run_says_why(online, world):
    kill_proxies(online, world, seed=1, count=4)


def follow_with_own_root(online, world, script, **options):
    """Runs an example's commands, trusting the root that signs what stands in for public hosts."""
    program, online.program = online.program, "sh"
    shim = f"""set -e
        mayfly() {{
            if [ "$1" = run ]; then shift; set -- run --ca-file {world.ca_file} "$@"; fi
            {program} "$@"
        }}
    """
    return online("-c", shim + script, **options)


def test_the_readmes_coding_agent_works(online, world):
    publish_wheel(world, "pytest")
    wheel = make_wheel(online.cwd, "project").name
    (online.cwd / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    (online.cwd / "backend.py").write_text(
        "import os, shutil\n"
        "def build_editable(folder, *_, **__):\n"
        "    open('built', 'w').write(os.environ['GITHUB_TOKEN'])\n"
        f"    shutil.copy('{wheel}', folder)\n"
        f"    return '{wheel}'\n"
    )
    done = follow_with_own_root(online, world, examples("README.md")[2], timeout=INSTALLING)
    output, log = done.stdout.split("pytest is installed\n")
    assert "Successfully installed project-1.0 pytest-1.0" in output
    assert "files.pythonhosted.org" in log and "built" in log
    assert (online.cwd / "built").read_text() not in ("", TOKEN)


def test_the_manuals_examples_work(online, world):
    world.write("www/user", "the user\n")
    world.write("www/simple/index.html", "the index\n")
    shutil.copy(world.ca_file, online.cwd / "corp-root.pem")
    env = {"HTTPS_PROXY": "http://me:pass-word@proxy.test:3128"}
    script = "".join(examples("docs/network.md") + examples("docs/secrets.md"))
    done = follow_with_own_root(online, world, script, env=env)
    assert (done.stdout, done.stderr) == ("the index\nok\nthe user\n", "")
