#!/usr/bin/python3
"""Measures mayfly-proxy beside socat: throughput, time added to a connection, memory, and its start.

    bench/proxy.py [throughput|latency|memory|start]...

It needs no VM. It runs in network namespaces of its own, with the clients in the sandbox's namespace
and the servers on the proxy's loopback.
"""

import contextlib
import functools
import os
import socket
import ssl
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import proxy_rig as rig
from proxy_rig import CHAINED, DOWNLOAD, HOST, PLAIN, SELF_SIGNED, Proxy

RAW_DOWNLOAD = b"\0download"
HTTP_DOWNLOAD = b"GET /download HTTP/1.1\r\nHost: bench.test\r\n\r\n"
HTTP_SHORT = b"GET / HTTP/1.1\r\nHost: bench.test\r\n\r\n"
LARGE_BUFFER = "-b262144"

Connect = Callable[[], socket.socket]


def over_tls(connect: Connect, roots: str, at_once: bool = True) -> Connect:
    """The client checks the server's certificate, as real ones do."""
    tls = ssl.create_default_context(cadata=roots)

    def shake_hands() -> socket.socket:
        client = connect()
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return tls.wrap_socket(client, server_hostname=HOST, do_handshake_on_connect=at_once)

    return shake_hands


def mib_per_second(connect: Connect, request: bytes) -> float:
    buffer = bytearray(1 << 20)
    with connect() as client:
        client.sendall(request)
        left = DOWNLOAD - client.recv_into(buffer)
        began = time.perf_counter()
        while left > 0:
            left -= client.recv_into(buffer) or sys.exit("the download was cut short")
        return DOWNLOAD / (1 << 20) / (time.perf_counter() - began)


def round_trip_ms(connect: Connect, request: bytes = HTTP_SHORT) -> float:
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
    line = f"{what:<66}{figure:>15}  {target and ('meets ' if met else 'MISSES ') + target}"
    print(line.rstrip(), flush=True)


def compare_downloads(proxy: Proxy, ways: dict[str, tuple[Connect, bytes]]) -> None:
    """On a busy machine the relay's CPU time is the steadier figure, so both are shown."""
    costs: dict[str, list[float]] = {name: [] for name in ways}

    def download(name: str) -> float:
        before = proxy.relay_cpu_seconds()
        rate = mib_per_second(*ways[name])
        costs[name].append(proxy.relay_cpu_seconds() - before)
        return rate

    rates = medians(15, {name: functools.partial(download, name) for name in ways})
    per_cpu = {name: (DOWNLOAD >> 20) / statistics.median(costs[name]) for name in ways}
    for unit, figures in [("MiB/s", rates), ("MiB/CPU s", per_cpu)]:
        best = max(figure for name, figure in figures.items() if name.startswith("socat"))
        for name, figure in figures.items():
            target = f"0.9 of the quicker socat ({figure / best:.2f})" if name.startswith("proxy") else ""
            show(f"download: {name}", f"{figure:.0f} {unit}", target, figure / best >= 0.9)


def throughput() -> None:
    with closing(Proxy(secret=True)) as proxy:
        socat, tls_socat = proxy.connect_through_socat, proxy.connect_through_tls_socat
        ways: dict[str, tuple[Connect, bytes]] = {
            "socat": (socat, RAW_DOWNLOAD),
            f"socat {LARGE_BUFFER}": (lambda: socat(LARGE_BUFFER), RAW_DOWNLOAD),
            "proxy, relayed": (proxy.connect, RAW_DOWNLOAD),
            "proxy, plain HTTP": (proxy.connect, HTTP_DOWNLOAD),
        }
        compare_downloads(proxy, ways)
        secure: dict[str, Connect] = {
            "socat, TLS on both sides": tls_socat,
            f"socat {LARGE_BUFFER}, TLS on both sides": lambda: tls_socat(LARGE_BUFFER),
            "proxy, TLS with a secret": lambda: proxy.connect(CHAINED),
        }
        compare_downloads(
            proxy, {name: (over_tls(way, proxy.roots), HTTP_DOWNLOAD) for name, way in secure.items()}
        )


def added_ms(rounds: int, direct: Connect, proxied: Connect, request: bytes = HTTP_SHORT) -> float:
    trials = {
        "direct": lambda: round_trip_ms(direct, request),
        "proxy": lambda: round_trip_ms(proxied, request),
    }
    times = medians(rounds, trials)
    return times["proxy"] - times["direct"]


def added_with_secret_ms(proxy: Proxy, port: int, rounds: int) -> float:
    direct = over_tls(lambda: rig.connect_directly(port), proxy.roots)
    return added_ms(rounds, direct, over_tls(lambda: proxy.connect(port), proxy.roots))


def latency() -> None:
    def report(name: str, added: float) -> None:
        target = "" if "secret" in name else "1 ms"
        show(f"added to a connection: {name}", f"{added:.2f} ms", target, added < 1)

    def first_connection() -> float:
        with closing(Proxy(secret=True)) as fresh:
            return added_with_secret_ms(fresh, CHAINED, 1)

    hello = ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_bio(ssl.MemoryBIO(), hello, False, HOST).do_handshake()
    with closing(Proxy(secret=True)) as proxy:
        for name, request in [("plain HTTP", HTTP_SHORT), ("relayed TLS", hello.read())]:
            report(name, added_ms(1000, lambda: rig.connect_directly(PLAIN), proxy.connect, request))
        servers = {"one P-256 certificate": SELF_SIGNED, "an RSA chain": CHAINED}
        for name, port in servers.items():
            report(f"TLS with a secret, {name}", added_with_secret_ms(proxy, port, 500))
    report("TLS with a secret, a sandbox's first", statistics.median(first_connection() for _ in range(21)))


def limit_buffers() -> None:
    """Lets 1,000 downloads stall in this namespace without gigabytes queued in the kernel."""
    for name in ("tcp_rmem", "tcp_wmem"):
        Path("/proc/sys/net/ipv4", name).write_text("4096 65536 65536")


def peak_mib(port: int, request: bytes) -> float:
    """All 1,000 open, and send their hellos, before any goes further."""
    with closing(Proxy(secret=True)) as proxy, contextlib.ExitStack() as stack:
        with rig.inside(proxy.namespace):
            limit_buffers()
        connect: Connect = functools.partial(proxy.connect, port)
        connect = connect if port == PLAIN else over_tls(connect, proxy.roots, at_once=False)
        clients = [stack.enter_context(connect()) for _ in range(1000)]
        for client in clients:
            if isinstance(client, ssl.SSLSocket):
                client.setblocking(False)
                with contextlib.suppress(ssl.SSLWantReadError):
                    client.do_handshake()
                client.setblocking(True)
        for client in clients:
            client.sendall(request)
            client.recv(1)
        worked = 0.0
        while worked < (worked := proxy.cpu_seconds()):
            time.sleep(0.2)
        peak = proxy.peak_mib()
    return peak


def memory() -> None:
    limit_buffers()
    for name, port, request in [
        ("relayed", PLAIN, RAW_DOWNLOAD),
        ("plain HTTP", PLAIN, HTTP_DOWNLOAD),
        ("TLS with a secret", CHAINED, HTTP_DOWNLOAD),
    ]:
        peak = peak_mib(port, request)
        show(f"1,000 stalled downloads: {name}", f"{peak:.1f} MiB", "64 MiB", peak < 64)


def start() -> None:
    def once(secret: bool) -> float:
        with closing(Proxy(secret, roots=False)) as proxy:
            return proxy.start_ms

    times = medians(21, {"no secret": lambda: once(False), "a secret": lambda: once(True)})
    for name, taken in times.items():
        show(f"the proxy's start: {name}", f"{taken:.1f} ms")


def stolen_seconds() -> float:
    """How long a hypervisor has kept this machine's CPUs waiting, which each wake-up pays for."""
    return int(Path("/proc/stat").read_text().split()[8]) / os.sysconf("SC_CLK_TCK")


def measure(group: Callable[[], None]) -> None:
    stolen, began = stolen_seconds(), time.monotonic()
    group()
    share = (stolen_seconds() - stolen) / (time.monotonic() - began) / (os.cpu_count() or 1)
    show("  CPU time stolen meanwhile", f"{share:.1%}")


def main(arguments: list[str]) -> None:
    # memory() shrinks the namespace's buffers, so it comes last.
    groups = {group.__name__: group for group in (start, throughput, latency, memory)}
    if arguments[:1] != ["--inside"]:
        if not groups.keys() >= set(arguments):
            sys.exit(__doc__)
        os.environ["PATH"] += ":/usr/sbin:/sbin"
        # The proxy reads no such file, and a slow curve named there would hide what it adds.
        os.environ["OPENSSL_CONF"] = os.devnull
        namespaces = ["unshare", "--map-root-user", "--net", "--mount"]
        os.execvp("unshare", [*namespaces, sys.executable, "-B", __file__, "--inside", *arguments])
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        rig.set_up()
        with rig.servers():
            for name, group in groups.items():
                if name in (arguments[1:] or groups):
                    measure(group)


if __name__ == "__main__":
    main(sys.argv[1:])
