#!/usr/bin/python3
"""Measures what the gateway costs: the time that it adds to a pooled run, and its memory.

    bench/gateway.py PREFIX [--rounds N] [--streams N] [--upload-mib N]

It needs KVM, so without that run it inside `mayfly emulate`. It uses only the loopback.
"""

import argparse
import contextlib
import http.client
import json
import os
import resource
import shutil
import socket
import ssl
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

MIB = 1 << 20


class Service:
    def __init__(self, prefix: Path, folder: Path, has_tls: bool) -> None:
        self.program = prefix / "bin/mayfly"
        self.socket = str(folder / "pool.sock")
        self.root = str(folder / "server.pem")
        config = {"gateway": {"certificate": "server.pem", "private_key": "server.key"}} if has_tls else {}
        (folder / "serve.json").write_text(json.dumps(config))
        words = ["serve", "--listen=127.0.0.1:0", "--warm=1", "--socket", self.socket, "--config=serve.json"]
        self.process = subprocess.Popen([self.program, *words], cwd=folder, stdout=subprocess.PIPE, text=True)
        assert self.process.stdout
        self.url, self.key = (self.process.stdout.readline().strip().split("=")[1] for _ in range(2))
        self.tls = ssl.create_default_context(cafile=self.root) if has_tls else None
        children = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text().split()
        (self.gateway,) = [pid for pid in children if "gateway" in Path(f"/proc/{pid}/comm").read_text()]

    def close(self) -> None:
        self.process.terminate()
        self.process.communicate()

    def connect(self, direct: bool = False) -> http.client.HTTPConnection:
        connection = http.client.HTTPConnection("localhost")
        if direct:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.connect(self.socket)
            return connection
        plain = socket.create_connection(("127.0.0.1", int(self.url.split(":")[2])))
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sock = self.tls.wrap_socket(plain, server_hostname="127.0.0.1") if self.tls else plain
        return connection

    def open(
        self, method: str, target: str, body: bytes | Iterator[bytes] = b"", direct: bool = False
    ) -> http.client.HTTPResponse:
        connection = self.connect(direct)
        connection.request(method, target, body, {"Authorization": "Bearer " + self.key})
        response = connection.getresponse()
        assert response.status < 300, response.read()
        return response

    def wait_for_warm_vm(self) -> None:
        idle = [b'state="warm"} 1', b'state="ending"} 0']
        while not all(line in self.open("GET", "/metrics", direct=True).read() for line in idle):
            time.sleep(0.1)
        time.sleep(0.2)

    def memory_mib(self, field: str) -> float:
        return int(Path(f"/proc/{self.gateway}/status").read_text().split(field + ":")[1].split()[0]) / 1024


def time_runs(service: Service, rounds: int) -> None:
    def through_api(direct: bool) -> None:
        assert json.load(service.open("POST", "/v1/run", b'{"command":["true"]}', direct))["exit_code"] == 0

    def through_cli(direct: bool) -> None:
        env = os.environ | {"MAYFLY_KEY": service.key, "MAYFLY_CA_FILE": service.root}
        pool = service.socket if direct else service.url
        subprocess.run([service.program, "run", "--pool", pool, "true"], env=env, check=True)

    service.wait_for_warm_vm()
    kept = {direct: service.connect(direct) for direct in (True, False)}

    def kept_alive(direct: bool) -> None:
        kept[direct].request(
            "POST", "/v1/run", b'{"command":["true"]}', {"Authorization": "Bearer " + service.key}
        )
        assert json.load(kept[direct].getresponse())["exit_code"] == 0

    ways: dict[str, Callable[[bool], None]] = {
        "POST /v1/run on an open connection": kept_alive,
        "POST /v1/run on a new one": through_api,
        "mayfly run": through_cli,
    }
    for name, run in ways.items():
        seconds: dict[bool, list[float]] = {True: [], False: []}
        for direct in [True, False] * rounds:
            service.wait_for_warm_vm()
            began = time.monotonic()
            run(direct)
            seconds[direct].append(time.monotonic() - began)
        pool, gateway = (statistics.median(seconds[direct]) * 1000 for direct in (True, False))
        print(f"  {name}: {pool:.1f} ms on the socket, {gateway:.1f} ms remotely: {gateway / pool - 1:+.1%}")


def measure_memory(service: Service, streams: int, upload_mib: int) -> None:
    box = "/v1/sandboxes/" + json.load(service.open("POST", "/v1/sandboxes", b'{"timeout":"2h"}'))["id"]
    print(f"  at rest: {service.memory_mib('VmRSS'):.1f} MiB")
    for size in sorted({min(16, upload_mib), upload_mib}):
        service.open("PUT", box + "/files?path=/big", (bytes(MIB) for _ in range(size))).read()
        print(f"  at most, after an upload of {size} MiB: {service.memory_mib('VmHWM'):.1f} MiB", flush=True)
    # Each is a request that the pool answers only when the sandbox ends.
    held = []
    for _ in range(streams):
        held.append(service.connect())
        held[-1].request("POST", box + "/hold", b"", {"Authorization": "Bearer " + service.key})
    service.open("GET", box).read()
    time.sleep(2)
    assert len(os.listdir(f"/proc/{service.gateway}/task")) > streams
    print(f"  with {streams} idle streams: {service.memory_mib('VmRSS'):.1f} MiB")
    service.open("DELETE", box).read()
    assert all(connection.getresponse().status == 200 for connection in held)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--streams", type=int, default=1000)
    parser.add_argument("--upload-mib", type=int, default=1024)
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (65536, 65536))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # A copy, so that no one pays for an emulated host's slow shared folders.
        shutil.copytree(options.prefix, folder / "prefix", ignore=shutil.ignore_patterns("emulator"))
        os.environ["MAYFLY_HOME"] = str(folder / "home")
        certify = """openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bench
            -addext subjectAltName=IP:127.0.0.1 -out server.pem -keyout server.key"""
        subprocess.run(certify.split(), cwd=folder, check=True, capture_output=True)
        for has_tls in False, True:
            print("With TLS" if has_tls else "Without TLS", flush=True)
            with contextlib.closing(Service(folder / "prefix", folder, has_tls)) as service:
                time_runs(service, options.rounds)
                if has_tls:
                    measure_memory(service, options.streams, options.upload_mib)


if __name__ == "__main__":
    main()
