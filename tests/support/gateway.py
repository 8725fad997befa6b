"""mayfly-gateway in front of a pool that the test plays, and a whole `mayfly serve`."""

import hashlib
import http.client
import json
import os
import shlex
import signal
import socket
import ssl
import subprocess
import urllib.parse

from support import BIN, TIMEOUT
from support.pool import Pool

# Without a max_memory, tenants' shares would depend on how much memory earlier tests have left.
SERVERS_MEMORY = "4G"
CEILINGS = {"cpus": 1, "memory": "512M", "disk": "2G", "timeout": "20m"}


def key_of(name):
    return "e2b_" + name.encode().hex()


def hash_of(key):
    return "sha256:" + hashlib.sha256(key.encode()).hexdigest()


def tenant(name, **fields):
    return {"name": name, "keys": [hash_of(key_of(name))], "ceilings": CEILINGS, "max_sandboxes": 4} | fields


def make_certificate(folder, name="server"):
    """A certificate for the loopback that is its own root. Returns the `gateway` part of a configuration."""
    files = {"certificate": str(folder / f"{name}.pem"), "private_key": str(folder / f"{name}.key")}
    words = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2".split()
    words += ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
    words += ["-out", files["certificate"], "-keyout", files["private_key"]]
    subprocess.run(words, check=True, capture_output=True)
    return files


def connect(port, root=None):
    connection = socket.create_connection(("127.0.0.1", port), TIMEOUT)
    if root is None:
        return connection
    return ssl.create_default_context(cafile=root).wrap_socket(connection, server_hostname="127.0.0.1")


def read_answer(connection, method="GET"):
    response = http.client.HTTPResponse(connection, method=method)
    response.begin()
    response.body = response.read()
    return response


def read_until(connection, end):
    """Reads nothing past it."""
    data = b""
    while not data.endswith(end):
        byte = connection.recv(1)
        assert byte, data
        data += byte
    return data


def read_all(connection):
    return b"".join(iter(lambda: connection.recv(1 << 16), b""))


class Gateway:
    """The gateway alone. The test gives it orders, as `mayfly serve` does, and plays the pool."""

    def __init__(self, tenants=None, tls=None, **limits):
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
        self.port = self.listener.getsockname()[1]
        self.orders, owner = socket.socketpair()
        self.channel, channel = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.channel.settimeout(TIMEOUT)
        self.reload_event = os.eventfd(0)
        fds = [self.listener.fileno(), channel.fileno(), self.reload_event]
        moves = "23<&{} 24<&{} 25<&{} 3<&23 4<&24 5<&25".format(*fds)
        with owner, channel:
            self.process = subprocess.Popen(
                ["bash", "-c", f'exec "$0" {moves}', BIN / "mayfly-gateway"], stdin=owner, pass_fds=fds
            )
        self.root = None
        assert self.order(tenants or [tenant("ann"), tenant("bob")], tls, limits) == {}

    def order(self, tenants, tls=None, limits=None, **fields):
        """`limits` and `fields` are those of lib/program/config_update.h, with times in milliseconds."""
        known = [
            one | {"key_hashes": [key.removeprefix("sha256:") for key in one["keys"]]} for one in tenants
        ]
        fields["gateway"] = {"tenants": known} | (limits or {})
        for part, path in (tls or {}).items():
            with open(path) as file:
                fields[part] = file.read()
        self.orders.sendall(json.dumps(fields).encode() + b"\n")
        answer = json.loads(read_until(self.orders, b"\n"))
        if tls and not answer:
            self.root = tls["certificate"]
        return answer

    def __enter__(self):
        return self

    def __exit__(self, *_):
        alive = self.process.poll() is None
        self.process.kill()
        self.process.wait()
        for one in self.listener, self.orders, self.channel:
            one.close()
        os.close(self.reload_event)
        assert alive

    @property
    def url(self):
        return f"{'https' if self.root else 'http'}://127.0.0.1:{self.port}"

    def connect(self):
        return connect(self.port, self.root)

    def send(self, line="GET /v1/sandboxes", fields="", body=b"", name="ann", connection=None):
        connection = connection or self.connect()
        key = f"Authorization: Bearer {key_of(name)}\r\n" if name else ""
        line += "" if " HTTP/" in line else " HTTP/1.1"
        connection.sendall(f"{line}\r\nHost: h\r\n{key}{fields}\r\n".encode() + body)
        return connection

    def accept(self, name="ann"):
        """The pool's end of the next call, and the request's head."""
        said, fds, _, _ = socket.recv_fds(self.channel, 256, 1)
        assert said.decode() == name
        pool = socket.socket(fileno=fds[0])
        pool.settimeout(TIMEOUT)
        return pool, read_until(pool, b"\r\n\r\n").decode()

    def has_called(self):
        self.channel.settimeout(0)
        try:
            return bool(self.channel.recv(1, socket.MSG_PEEK))
        except BlockingIOError:
            return False
        finally:
            self.channel.settimeout(TIMEOUT)


class Remote(Pool):
    """A client of a gateway, with all that support.pool's client checks."""

    def __init__(self, url, key, root=None):
        self.port = urllib.parse.urlsplit(url).port
        self.root = root
        self.fields = f"Authorization: Bearer {key}\r\n"
        self.env = {"MAYFLY_POOL": url, "MAYFLY_KEY": key} | ({"MAYFLY_CA_FILE": root} if root else {})

    def connect(self):
        return connect(self.port, self.root)


class Service:
    """A running `mayfly serve`."""

    def __init__(self, mayfly, *words, config=None):
        self.mayfly = mayfly
        self.config = mayfly.cwd / "serve.json"
        self.env_file = mayfly.cwd / "serve.env"
        self.root = (config or {}).get("gateway", {}).get("certificate")
        if config is not None:
            self.config.write_text(json.dumps(config))
            words += ("--config", self.config)
        self.process = mayfly.start(
            "serve", "--listen=127.0.0.1:0", "--warm=0", "--write-env", self.env_file, *words, text=True
        )
        said = self.process.stderr.readline()
        assert said.startswith("mayfly: listening on "), said + self.process.stderr.read()
        self.url = said.split()[-1]

    def variables(self):
        return dict(word.split("=", 1) for word in shlex.split(self.env_file.read_text()))

    def client(self, name=None):
        return Remote(self.url, key_of(name) if name else self.variables()["MAYFLY_KEY"], self.root)

    def reload(self, config):
        """Returns what it says."""
        self.config.write_text(json.dumps(config))
        self.process.send_signal(signal.SIGHUP)
        return self.process.stderr.readline()

    def child(self, program):
        with open(f"/proc/{self.process.pid}/task/{self.process.pid}/children") as file:
            pids = file.read().split()
        (pid,) = [int(pid) for pid in pids if os.readlink(f"/proc/{pid}/exe").endswith(program)]
        return pid

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        with self.process:
            self.process.terminate()
            try:
                said = self.process.communicate(timeout=TIMEOUT)[1]
            finally:
                self.process.kill()
        print(said)
        assert failure or (self.process.returncode == 0 and self.mayfly.leftovers() == [])
