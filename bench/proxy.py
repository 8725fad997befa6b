#!/usr/bin/python3
"""Measures mayfly-proxy beside socat: throughput, time added to a connection, memory, and its start.

It needs no VM. It runs in network namespaces of its own, with the clients in the sandbox's namespace
and the server on the proxy's loopback.
"""

import contextlib
import ctypes
import fcntl
import functools
import json
import os
import resource
import socket
import ssl
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

PREFIX = Path(os.environ.get("MAYFLY_PREFIX") or Path(__file__).resolve().parent.parent / ".local")
HOST = "bench.test"
PLAIN, TLS, SOCAT = 7000, 7443, 7001
DOWNLOAD = 256 << 20
RAW_DOWNLOAD = b"\0download"
HTTP_DOWNLOAD = b"GET /download HTTP/1.1\r\nHost: bench.test\r\n\r\n"
HTTP_SHORT = b"GET / HTTP/1.1\r\nHost: bench.test\r\n\r\n"
FIRST_SYNTHETIC = "198.18.0.1"
TUNGETDEVNETNS = 0x54E3
BLOCK = os.urandom(1 << 20)
LIBC = ctypes.CDLL(None, use_errno=True)

Connect = Callable[[], socket.socket]


def answer(client: socket.socket, tls: ssl.SSLContext | None) -> None:
    with contextlib.suppress(OSError), tls.wrap_socket(client, server_side=True) if tls else client as peer:
        while request := peer.recv(4096):
            size = DOWNLOAD if b"download" in request else 0
            peer.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % size)
            for _ in range(size // len(BLOCK)):
                peer.sendall(BLOCK)


def serve(listener: socket.socket, tls: ssl.SSLContext | None) -> None:
    while True:
        threading.Thread(target=answer, args=(listener.accept()[0], tls), daemon=True).start()


@contextlib.contextmanager
def server(port: int, tls: ssl.SSLContext | None = None) -> Iterator[None]:
    with socket.create_server(("127.0.0.1", port), backlog=4096) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if (pid := os.fork()) == 0:
            serve(listener, tls)
    try:
        yield
    finally:
        os.kill(pid, 9)


class Proxy:
    def __init__(self, folder: Path, secret: bool, roots: bool = True) -> None:
        settings = {
            "version": 1,
            "allow_hosts": [f"{HOST}:{PLAIN}", f"{HOST}:{TLS}"],
            "allow_private": ["127.0.0.1"],
            "ca_files_hex": [bytes(folder / "server.pem").hex()] * roots,
            "secrets": [{"name": "KEY", "hosts": [f"{HOST}:{TLS}"], "value_hex": "61" * 20}] * secret,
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

    def new_socket(self, kind: socket.SocketKind = socket.SOCK_STREAM) -> socket.socket:
        """A socket in the sandbox's namespace."""
        with inside(self.namespace):
            return socket.socket(type=kind)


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


def mib_per_second(connect: Connect, request: bytes) -> float:
    buffer = bytearray(1 << 20)
    with connect() as client:
        client.sendall(request)
        left = DOWNLOAD - client.recv_into(buffer)
        began = time.perf_counter()
        while left > 0:
            left -= client.recv_into(buffer) or sys.exit("the download was cut short")
        return DOWNLOAD / (1 << 20) / (time.perf_counter() - began)


def round_trip_ms(connect: Connect, request: bytes) -> float:
    began = time.perf_counter()
    with connect() as client:
        client.sendall(request)
        if not client.recv(4096).startswith(b"HTTP/1.1 200"):
            sys.exit("the request was refused")
        return (time.perf_counter() - began) * 1000


def medians(rounds: int, trials: dict[str, Callable[[], float]]) -> dict[str, float]:
    """The trials take turns, so that a busy spell slows them all."""
    results = [[trial() for trial in trials.values()] for _ in range(rounds)]
    return dict(zip(trials, map(statistics.median, zip(*results, strict=True)), strict=True))


def show(what: str, figure: str, target: str = "", met: bool = True) -> None:
    print(f"{what:<52}{figure:>15}  {target and ('meets ' if met else 'MISSES ') + target}".rstrip())


def throughput(proxy: Proxy) -> None:
    """On a busy machine the relay's CPU time is the steadier figure, so both are shown."""
    ways: dict[str, tuple[Connect, bytes]] = {
        "socat": (proxy.connect_through_socat, RAW_DOWNLOAD),
        "socat -b 262144": (lambda: proxy.connect_through_socat("-b262144"), RAW_DOWNLOAD),
        "proxy, relayed": (proxy.connect, RAW_DOWNLOAD),
        "proxy, plain HTTP": (proxy.connect, HTTP_DOWNLOAD),
    }
    costs: dict[str, list[float]] = {name: [] for name in ways}

    def download(name: str) -> float:
        before = proxy.relay_cpu_seconds()
        rate = mib_per_second(*ways[name])
        costs[name].append(proxy.relay_cpu_seconds() - before)
        return rate

    rates = medians(9, {name: functools.partial(download, name) for name in ways})
    per_cpu = {name: (DOWNLOAD >> 20) / statistics.median(costs[name]) for name in ways}
    for unit, figures in [("MiB/s", rates), ("MiB/CPU s", per_cpu)]:
        for name, figure in figures.items():
            ratio = figure / figures["socat"]
            target = f"0.9 of socat ({ratio:.2f})" if name.startswith("proxy") else ""
            show(f"download: {name}", f"{figure:.0f} {unit}", target, ratio >= 0.9)


def latency(proxy: Proxy, tls: ssl.SSLContext) -> None:
    outgoing = ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        tls.wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname=HOST).do_handshake()
    hello = outgoing.read()
    before = proxy.cpu_seconds()
    times = medians(
        1000,
        {
            "direct": lambda: round_trip_ms(
                lambda: socket.create_connection(("127.0.0.1", PLAIN)), HTTP_SHORT
            ),
            "plain HTTP": lambda: round_trip_ms(proxy.connect, HTTP_SHORT),
            "relayed TLS": lambda: round_trip_ms(proxy.connect, hello),
        },
    )
    direct = times.pop("direct")
    for name, taken in times.items():
        show(f"added to a connection: {name}", f"{taken - direct:.2f} ms", "1 ms", taken - direct < 1)
    show("the proxy's CPU time for one of those", f"{(proxy.cpu_seconds() - before) / 2:.2f} ms")


def latency_with_secret(proxy: Proxy, tls: ssl.SSLContext) -> None:
    def over_tls(connect: Connect) -> Callable[[], float]:
        def shake_hands() -> socket.socket:
            client = connect()
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return tls.wrap_socket(client, server_hostname=HOST)

        return lambda: round_trip_ms(shake_hands, HTTP_SHORT)

    direct = over_tls(lambda: socket.create_connection(("127.0.0.1", TLS)))
    times = medians(300, {"direct": direct, "proxy": over_tls(lambda: proxy.connect(TLS))})
    added = times["proxy"] - times["direct"]
    show("added to a connection: TLS with a secret", f"{added:.2f} ms", "1 ms", added < 1)


def limit_buffers() -> None:
    """Lets 1,000 downloads stall in this namespace without gigabytes queued in the kernel."""
    for name in ("tcp_rmem", "tcp_wmem"):
        Path("/proc/sys/net/ipv4", name).write_text("4096 65536 65536")


def memory(folder: Path, tls: ssl.SSLContext) -> None:
    for name, request, port in [
        ("relayed, stalled downloads", RAW_DOWNLOAD, PLAIN),
        ("plain HTTP, stalled downloads", HTTP_DOWNLOAD, PLAIN),
        ("TLS with a secret, kept alive", HTTP_SHORT, TLS),
    ]:
        with contextlib.closing(Proxy(folder, secret=True)) as proxy, contextlib.ExitStack() as clients:
            with inside(proxy.namespace):
                limit_buffers()
            for _ in range(1000):
                client = proxy.connect(port)
                client = clients.enter_context(
                    tls.wrap_socket(client, server_hostname=HOST) if port == TLS else client
                )
                client.sendall(request)
                client.recv(1)
            show(f"1,000 connections: {name}", f"{proxy.peak_mib():.1f} MiB", "64 MiB", proxy.peak_mib() < 64)


def start(folder: Path) -> None:
    def once(secret: bool) -> float:
        with contextlib.closing(Proxy(folder, secret, roots=False)) as proxy:
            return proxy.start_ms

    for name, taken in medians(
        21, {"no secret": lambda: once(False), "a secret": lambda: once(True)}
    ).items():
        show(f"the proxy's start: {name}", f"{taken:.1f} ms")


def measure(folder: Path) -> None:
    (folder / "hosts").write_text(f"127.0.0.1 {HOST}\n")
    set_up = f"""ip link set lo up && mount --bind hosts /etc/hosts &&
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={HOST} \
        -addext subjectAltName=DNS:{HOST} -keyout server.key -out server.pem"""
    subprocess.run(set_up, shell=True, cwd=folder, check=True, capture_output=True)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    server_tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server_tls.load_cert_chain(folder / "server.pem", folder / "server.key")
    client_tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    client_tls.check_hostname = False
    client_tls.verify_mode = ssl.CERT_NONE

    with server(PLAIN), server(TLS, server_tls):
        start(folder)
        with contextlib.closing(Proxy(folder, secret=False)) as proxy:
            throughput(proxy)
            latency(proxy, client_tls)
        with contextlib.closing(Proxy(folder, secret=True)) as proxy:
            latency_with_secret(proxy, client_tls)
        limit_buffers()
        memory(folder, client_tls)


if __name__ == "__main__":
    if sys.argv[1:] != ["--inside"]:
        os.environ["PATH"] += ":/usr/sbin:/sbin"
        os.execvp(
            "unshare",
            ["unshare", "--map-root-user", "--net", "--mount", sys.executable, __file__, "--inside"],
        )
    with tempfile.TemporaryDirectory() as name:
        measure(Path(name))
