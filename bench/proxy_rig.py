"""What bench/proxy.py measures with: servers on loopback, a proxy, and clients in its sandbox's namespace."""

import contextlib
import ctypes
import fcntl
import json
import os
import resource
import socket
import ssl
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

PREFIX = Path(os.environ.get("MAYFLY_PREFIX") or Path(__file__).resolve().parent.parent / ".local")
HOST = "bench.test"
# SELF_SIGNED has one P-256 certificate. CHAINED has RSA ones, as many public servers do.
PLAIN, SELF_SIGNED, CHAINED, SOCAT = 7000, 7443, 7444, 7001
DOWNLOAD = 256 << 20
FIRST_SYNTHETIC = "198.18.0.1"
TUNGETDEVNETNS = 0x54E3
BLOCK = os.urandom(1 << 20)
LIBC = ctypes.CDLL(None, use_errno=True)


def make_certificate(name: str, key: str, issuer: str = "", authority: bool = False) -> None:
    argv = f"openssl req -x509 -newkey {key} -nodes -keyout {name}.key -out {name}.pem".split()
    argv += ["-subj", f"/CN={name}", "-addext", f"basicConstraints=critical,CA:{str(authority).upper()}"]
    argv += [] if authority else ["-addext", f"subjectAltName=DNS:{HOST}"]
    argv += ["-CA", f"{issuer}.pem", "-CAkey", f"{issuer}.key"] if issuer else []
    subprocess.run(argv, check=True, capture_output=True)


def answer(client: socket.socket, tls: ssl.SSLContext | None) -> None:
    with contextlib.suppress(OSError), tls.wrap_socket(client, server_side=True) if tls else client as peer:
        while request := peer.recv(4096):
            size = DOWNLOAD if b"download" in request else 0
            peer.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % size)
            for _ in range(size // len(BLOCK)):
                peer.sendall(BLOCK)


def serve(listener: socket.socket, certificate: str) -> None:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER) if certificate else None
    if tls:
        tls.load_cert_chain(f"{certificate}.pem", f"{certificate}.key")
    while True:
        threading.Thread(target=answer, args=(listener.accept()[0], tls), daemon=True).start()


@contextlib.contextmanager
def server(port: int, certificate: str = "") -> Iterator[None]:
    with socket.create_server(("127.0.0.1", port), backlog=4096) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if (pid := os.fork()) == 0:
            serve(listener, certificate)
    try:
        yield
    finally:
        os.kill(pid, 9)
        os.waitpid(pid, 0)


def set_up() -> None:
    """Makes the name and the certificates in the working folder. It needs namespaces of its own."""
    Path("hosts").write_text(f"127.0.0.1 {HOST}\n")
    subprocess.run("ip link set lo up && mount --bind hosts /etc/hosts", shell=True, check=True)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    make_certificate("self-signed", "ec -pkeyopt ec_paramgen_curve:P-256")
    make_certificate("root", "rsa:4096", authority=True)
    make_certificate("middle", "rsa:2048", "root", authority=True)
    make_certificate("chained", "rsa:2048", "middle")
    Path("chained.pem").write_text(Path("chained.pem").read_text() + Path("middle.pem").read_text())
    Path("roots.pem").write_text(Path("root.pem").read_text() + Path("self-signed.pem").read_text())


@contextlib.contextmanager
def servers() -> Iterator[None]:
    with server(PLAIN), server(SELF_SIGNED, "self-signed"), server(CHAINED, "chained"):
        yield


def enter(namespace: int) -> None:
    if LIBC.setns(namespace, 0) != 0:
        raise OSError(ctypes.get_errno(), "setns")


@contextlib.contextmanager
def inside(namespace: int) -> Iterator[None]:
    with open("/proc/thread-self/ns/net") as home:
        enter(namespace)
        try:
            yield
        finally:
            enter(home.fileno())


def connect_directly(port: int) -> socket.socket:
    return socket.create_connection(("127.0.0.1", port))


class Proxy:
    def __init__(self, secret: bool, roots: bool = True) -> None:
        secure = [f"{HOST}:{port}" for port in (SELF_SIGNED, CHAINED)]
        settings = {
            "version": 1,
            "allow_hosts": [f"{HOST}:{PLAIN}", *secure],
            "allow_private": ["127.0.0.1"],
            "ca_files_hex": [bytes(Path("roots.pem").resolve()).hex()] * roots,
            "secrets": [{"name": "KEY", "hosts": secure, "value_hex": (b"key_" + b"a7Qz" * 9).hex()}]
            * secret,
        }
        self.socats: list[subprocess.Popen[bytes]] = []
        self.owner, theirs = socket.socketpair()
        self.owner.sendall(json.dumps(settings).encode() + b"\n")
        began = time.perf_counter()
        with theirs:
            self.process = subprocess.Popen([PREFIX / "bin/mayfly-proxy"], stdin=theirs.fileno())
        line, taps, _, _ = socket.recv_fds(self.owner, 1 << 20, 1)
        self.start_ms = (time.perf_counter() - began) * 1000
        if not taps:
            sys.exit(line.decode())
        self.roots: str = json.loads(line)["ca_certificate"]
        self.namespace = fcntl.ioctl(taps[0], TUNGETDEVNETNS)
        os.close(taps[0])
        threading.Thread(target=self.owner.makefile("rb").read, daemon=True).start()
        with self.new_socket(socket.SOCK_DGRAM) as resolver:
            query = bytes.fromhex("000001000001000000000000") + b"\5bench\4test\0\0\1\0\1"
            resolver.sendto(query, ("192.0.0.1", 53))
            resolver.recv(512)

    def close(self) -> None:
        self.owner.shutdown(socket.SHUT_WR)
        self.process.wait()
        os.close(self.namespace)

    def cpu_seconds(self) -> float:
        tasks = Path(f"/proc/{self.process.pid}/task").iterdir()
        return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9

    def relay_cpu_seconds(self) -> float:
        """So far, of the proxy and of every socat."""
        while self.socats:
            self.socats.pop().wait()
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return self.cpu_seconds() + children.ru_utime + children.ru_stime

    def peak_mib(self) -> float:
        return int(Path(f"/proc/{self.process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024

    def new_socket(self, kind: socket.SocketKind = socket.SOCK_STREAM) -> socket.socket:
        """A socket in the sandbox's namespace."""
        with inside(self.namespace):
            return socket.socket(type=kind)

    def connect(self, port: int = PLAIN) -> socket.socket:
        client = self.new_socket()
        client.connect((FIRST_SYNTHETIC, port))
        return client

    def connect_through_socat(self, *options: str) -> socket.socket:
        with self.new_socket() as listener:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(("", SOCAT))
            listener.listen()
            client = self.connect(SOCAT)
            with listener.accept()[0] as accepted:
                argv = ["socat", *options, "FD:0", f"TCP:127.0.0.1:{PLAIN}"]
                self.socats.append(subprocess.Popen(argv, stdin=accepted.fileno(), stderr=subprocess.DEVNULL))
        return client

    def connect_through_tls_socat(self, *options: str) -> socket.socket:
        """socat ends TLS only on a listener of its own, so this client is on the server's loopback."""
        listen = f"OPENSSL-LISTEN:{SOCAT},bind=127.0.0.1,reuseaddr,verify=0"
        listen += ",cert=self-signed.pem,key=self-signed.key"
        argv = ["socat", *options, listen, f"OPENSSL:{HOST}:{CHAINED},cafile=root.pem"]
        self.socats.append(subprocess.Popen(argv, stderr=subprocess.DEVNULL))
        while self.socats[-1].poll() is None:
            with contextlib.suppress(ConnectionRefusedError):
                return connect_directly(SOCAT)
            time.sleep(0.01)
        sys.exit("socat did not start")
