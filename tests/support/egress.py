"""A small internet for egress tests, in network namespaces with no uplink.

    guest -- tap -- proxy, in `host` (203.0.113.1) -- veth -- `internet`

In `internet`, 203.0.113.10 has nginx, git's HTTP backend and tinyproxy, and every address that ends in
20 has the recording servers of egress_servers.py.
"""

import base64
import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest

from support import BIN, TIMEOUT, wait_until

HERE = Path(__file__).parent
TOKEN = "tok_7f3a/Zq+91bc44e0d2e8f6a5"
ENV = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C.UTF-8"}

HOSTS = """\
127.0.0.1 localhost loopback.test
203.0.113.1 own.test
203.0.113.10 files.test git.test proxy.test
203.0.113.20 api.test other.test a.wild.test b.c.wild.test wild.test xn--bcher-kva.test misnamed.test
10.9.0.20 private.test mixed.test
203.0.113.20 mixed.test
169.254.7.20 linklocal.test
100.64.0.20 cgnat.test
::ffff:10.9.0.20 mapped.test
2001:db8::20 six.test
fd00:9::20 privatesix.test
2001:db8::99 flaky.test
203.0.113.20 flaky.test
10.9.0.20 wiki.corp.example
"""
# nginx stands in for these too, so that presets and examples run as they are written.
REGISTRIES = "pypi.org files.pythonhosted.org registry.npmjs.org deb.debian.org github.com api.github.com"
REGISTRIES += " github-cloud.githubusercontent.com"
HOSTS += f"203.0.113.10 {REGISTRIES}\n"
# model_api.py stands in for these, in the tests that start it.
MODEL_ADDRESS = "203.0.113.30"
MODELS = "api.anthropic.com api.openai.com generativelanguage.googleapis.com"
HOSTS += f"{MODEL_ADDRESS} {MODELS}\n"
CERTIFIED = [f"{name}.test" for name in "files git api other a.wild private six inside".split()]
CERTIFIED += ["wiki.corp.example", *REGISTRIES.split(), *MODELS.split()]

NGINX = """\
daemon off; master_process off; user root; pid nginx.pid; error_log error.log;
events {{ worker_connections 4096; }}
http {{
  types {{ text/html html; application/json json; }} default_type application/octet-stream;
  access_log off; sendfile on; client_max_body_size 0;
  client_body_temp_path .; fastcgi_temp_path .; proxy_temp_path .; scgi_temp_path .; uwsgi_temp_path .;
  server {{
    listen 203.0.113.10:80 backlog=4096; listen 203.0.113.10:443 ssl backlog=4096;
    ssl_certificate server.pem; ssl_certificate_key server.key;
    root www; index index.html index.json; autoindex on;
    location /members/ {{ auth_basic members; auth_basic_user_file passwords; }}
    location ~ ^/(private/|user$) {{ if ($http_authorization != "Bearer {token}") {{ return 401; }} }}
    location /-/npm/v1/security/ {{ default_type application/json; return 200 "{{}}"; }}
    location ~ /info/lfs/objects/batch$ {{ error_page 418 =200 /batch.json; return 418; }}
    location ~ ^/git(/.*) {{
      auth_basic git; auth_basic_user_file passwords;
      fastcgi_pass 127.0.0.1:9000;
      fastcgi_param SCRIPT_FILENAME /usr/lib/git-core/git-http-backend;
      fastcgi_param GIT_PROJECT_ROOT {folder}/git; fastcgi_param GIT_HTTP_EXPORT_ALL 1;
      fastcgi_param PATH_INFO $1; fastcgi_param REMOTE_USER $remote_user;
      fastcgi_param QUERY_STRING $query_string; fastcgi_param REQUEST_METHOD $request_method;
      fastcgi_param CONTENT_TYPE $content_type; fastcgi_param CONTENT_LENGTH $content_length;
    }}
  }}
}}
"""

TINYPROXY = "Listen 203.0.113.10\nPort 3128\nConnectPort 443\nConnectPort 7002\nBasicAuth me pass-word\n"


class Namespace:
    """Network and mount namespaces, which last as long as the program that was started in them."""

    def __init__(self, stack, files, parent=None, program=("sh", "-c", "echo ready; exec cat"), **options):
        own_user = [] if parent or os.geteuid() == 0 else ["--map-root-user"]
        bind = 'while [ "$1" != -- ]; do mount --bind "$1" "$2" || exit; shift 2; done; shift; exec "$@"'
        pairs = [str(path) for target, source in files.items() for path in (source, target)]
        argv = [*(parent.enter if parent else []), "unshare", *own_user, "--net", "--mount"]
        argv += ["sh", "-c", bind, "sh", *pairs, "--", *program]
        self.stack = stack
        self.pid = start_and_await(stack, argv, **options).pid
        user = [] if os.geteuid() == 0 else ["--user", "--preserve-credentials"]
        self.enter = ["nsenter", f"--target={self.pid}", *user, "--net", "--mount", "--wd=."]

    def run(self, *argv, env=None, text=True, **options):
        argv = [*self.enter, *map(str, argv)]
        env = ENV | (env or {})
        return subprocess.run(argv, env=env, capture_output=True, text=text, timeout=TIMEOUT, **options)

    def must(self, *argv, **options):
        result = self.run(*argv, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def start(self, *argv, **options):
        process = self.stack.enter_context(
            subprocess.Popen([*self.enter, *map(str, argv)], env=ENV, **options)
        )
        self.stack.callback(process.kill)
        return process


def start_and_await(stack, argv, **options):
    process = subprocess.Popen(argv, env=ENV, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options)
    stack.enter_context(process)
    assert process.stdout.readline() == b"ready\n"
    return process


def make_certificates(folder):
    """ca.pem signs server.pem, and client.pem, which no server may use. stranger.pem signs itself."""

    def make(name, *options):
        argv = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2".split()
        argv += ["-subj", f"/CN=test {name}", "-keyout", f"{name}.key", "-out", f"{name}.pem", *options]
        subprocess.run(argv, cwd=folder, check=True, capture_output=True)

    names = "subjectAltName=IP:203.0.113.20," + ",".join(f"DNS:{name}" for name in CERTIFIED)
    signed = ["-CA", "ca.pem", "-CAkey", "ca.key"]
    make("ca", "-addext", "keyUsage=keyCertSign")
    make("server", "-addext", names, "-addext", "basicConstraints=CA:FALSE", *signed)
    make("stranger", "-addext", names)
    make("client", "-addext", names, "-addext", "extendedKeyUsage=clientAuth", *signed)


class World:
    def __init__(self, stack, folder):
        self.folder = folder
        self.ca_file = folder / "ca.pem"
        self.www = folder / "www"
        self.www.mkdir()
        self.write("seen", "")
        self.host = Namespace(stack, self.resolver("host", HOSTS, "203.0.113.20"))
        known_inside = HOSTS + "203.0.113.20 inside.test\n"
        self.internet = Namespace(stack, self.resolver("internet", known_inside, "203.0.113.20"), self.host)
        self.connect()
        make_certificates(folder)
        self.start_servers(stack)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def resolver(self, name, hosts, name_server):
        files = {
            "/etc/hosts": self.write(f"{name}/hosts", hosts),
            "/etc/resolv.conf": self.write(f"{name}/resolv.conf", f"nameserver {name_server}\n"),
            "/etc/nsswitch.conf": self.write(f"{name}/nsswitch.conf", "hosts: files dns\n"),
            "/etc/host.conf": self.write(f"{name}/host.conf", "multi on\n"),
        }
        return {target: source for target, source in files.items() if os.path.exists(target)}

    def connect(self):
        def configure(namespace, first, last):
            addresses = [f"{net}.{last}/24" for net in ("203.0.113", "10.9.0", "169.254.7", "100.64.0")]
            addresses += [f"{net}::{last}/64 nodad" for net in ("2001:db8", "fd00:9")]
            lines = [first, *(f"addr add {address} dev wire" for address in addresses)]
            namespace.must(
                "ip", "-batch", "-", input="\n".join([*lines, "link set wire up", "link set lo up\n"])
            )

        configure(self.host, f"link add wire type veth peer name wire netns {self.internet.pid}", 1)
        configure(self.internet, "addr add 203.0.113.10/24 dev wire", 20)

    def start_servers(self, stack):
        self.write("passwords", f"agent:{{PLAIN}}{TOKEN}\n")
        nginx = self.write("nginx.conf", NGINX.format(folder=self.folder, token=TOKEN))
        self.internet.start("nginx", "-p", self.folder, "-e", "error.log", "-c", nginx)
        self.internet.start("fcgiwrap", "-s", "tcp:127.0.0.1:9000")
        self.internet.start(
            "tinyproxy", "-d", "-c", self.write("tinyproxy.conf", TINYPROXY), stdout=subprocess.DEVNULL
        )
        start_and_await(
            stack, [*self.internet.enter, sys.executable, HERE / "egress_servers.py", self.folder]
        )
        sockets = Path(f"/proc/{self.internet.pid}/net/tcp")
        listeners = ["0A7100CB:01BB", "0A7100CB:0C38", "0100007F:2328"]
        wait_until(lambda: all(each in sockets.read_text() for each in listeners), "the servers")

    def start_models(self):
        self.internet.must("ip", "addr", "add", f"{MODEL_ADDRESS}/24", "dev", "wire")
        program = [sys.executable, HERE / "model_api.py", self.folder, MODEL_ADDRESS]
        start_and_await(self.internet.stack, [*self.internet.enter, *program])

    def seen(self, kind):
        """What has reached the recording servers since forget()."""
        records = map(json.loads, (self.folder / "seen").read_text().splitlines())
        return [record for record in records if record["kind"] == kind]

    def network_state(self):
        """The host's links, routes and listeners."""
        return self.host.must("sh", "-c", "ip -o link | cut -d: -f2; ip -4 route show table all; ss -Hlntuw")

    def forget(self):
        self.write("seen", "")

    def make_repository(self, name):
        """A repository with one commit and many branches, so that git compresses its request."""
        bare, work = self.folder / "git" / name, self.folder / f"{name}.work"
        script = """git init -q -b main "$2" && cd "$2" && echo hello >README && git add README &&
            git -c user.name=t -c user.email=t@example.test commit -qm first &&
            for n in $(seq 40); do echo "create refs/heads/b$n HEAD"; done | git update-ref --stdin &&
            git clone -q --bare . "$1" """
        subprocess.run(["sh", "-c", script, "sh", bare, work], env=ENV, check=True)
        return bare


@pytest.fixture(scope="module")
def world():
    with tempfile.TemporaryDirectory(prefix="mayfly-egress-") as folder, contextlib.ExitStack() as stack:
        os.chmod(folder, 0o755)
        yield World(stack, Path(folder))


class Proxy:
    """mayfly-proxy in the world's host namespace, driven as docs/network.md describes."""

    def __init__(self, world, stack, allow, secrets=(), ca_files=(), launcher=(), program=None, **settings):
        self.socket, theirs = socket.socketpair()
        self.socket.settimeout(TIMEOUT)
        stack.callback(self.socket.close)
        with theirs:
            argv = [*world.host.enter, *launcher, program or BIN / "mayfly-proxy"]
            self.process = subprocess.Popen(argv, stdin=theirs, env=ENV)
        stack.callback(self.process.wait)
        stack.callback(self.process.kill)
        settings |= {"version": 1, "allow_hosts": allow, "ca_files_hex": [bytes(f).hex() for f in ca_files]}
        settings["secrets"] = [
            {"name": name, "hosts": hosts, "value_hex": value.encode().hex()}
            for name, hosts, value in secrets
        ]
        self.socket.sendall(json.dumps(settings).encode() + b"\n")
        line, self.taps, _, _ = socket.recv_fds(self.socket, 1 << 20, 1)
        for tap in self.taps:
            stack.callback(os.close, tap)
        self.ready = json.loads(line)
        self.records = []
        self.socket.settimeout(None)
        self.reader = threading.Thread(target=self.read_records, daemon=True)
        self.reader.start()

    def read_records(self):
        with contextlib.suppress(ConnectionError), self.socket.makefile() as lines:
            for line in lines:
                self.records.append(json.loads(line))

    def finish(self):
        self.socket.shutdown(socket.SHUT_WR)
        assert self.process.wait(TIMEOUT) == 0
        self.reader.join()
        assert self.records[-1]["event"] == "finished"

    def find(self, event, **fields):
        return find(self.records, event, **fields)


def find(records, event, **fields):
    return [record for record in records if (fields | {"event": event}).items() <= record.items()]


class Guest(Namespace):
    """Clients in a namespace behind the proxy's tap, set up as the agent sets a guest up."""

    def __init__(self, world, stack, proxy):
        assert "error" not in proxy.ready, proxy.ready
        self.proxy = proxy
        program = [sys.executable, "-S", HERE / "egress_link.py", str(proxy.taps[0])]
        files = world.resolver("guest", "127.0.0.1 localhost\n", "192.0.0.1")
        super().__init__(stack, files, world.host, program, pass_fds=proxy.taps)
        bundle = str(
            world.write("guest/bundle.pem", proxy.ready["ca_certificate"] or world.ca_file.read_text())
        )
        self.env = dict(entry.split("=") for entry in proxy.ready["environment"])
        self.env |= dict.fromkeys(["SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"], bundle)

    def run(self, *argv, **options):
        return super().run(*argv, env=self.env, **options)

    def curl(self, *argv):
        return self.run("curl", "-sS", *argv)

    def python(self, script):
        return self.must(sys.executable, "-S", "-c", "import os, socket, ssl\n" + script)

    def exchange(self, host, port, data):
        """Sends the bytes, closes that half, and returns all that comes back."""
        return self.run("socat", "-t", TIMEOUT, "-", f"TCP:{host}:{port}", input=data, text=False).stdout


@pytest.fixture
def sandbox(world):
    """Starts a proxy with these rules, and returns the guest behind it."""
    world.forget()
    with contextlib.ExitStack() as stack:
        yield lambda *allow, **settings: Guest(world, stack, Proxy(world, stack, allow, **settings))


def basic(user, password):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()
