#!/usr/bin/env python3
"""A client of mayfly-pool that needs only the standard library. Run it with the pool's socket."""

import contextlib
import http.client
import json
import socket
import sys
import urllib.parse
from collections.abc import Iterator
from typing import Any


class PoolError(Exception):
    """Its arguments are the HTTP status and the pool's answer."""


class Pool:
    def __init__(self, path: str) -> None:
        self.path = path

    def send(self, method: str, target: str, body: bytes = b"") -> bytes:
        with contextlib.closing(http.client.HTTPConnection("localhost")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.connect(self.path)
            connection.request(method, target, body)
            response = connection.getresponse()
            if response.status >= 400:
                raise PoolError(response.status, json.load(response))
            return response.read()

    def post(self, target: str, **body: Any) -> Any:
        return json.loads(self.send("POST", target, json.dumps(body).encode()))

    def run(self, *command: str, **policy: Any) -> Any:
        """One command in a sandbox of its own."""
        return self.post("/v1/run", command=command, **policy)

    @contextlib.contextmanager
    def sandbox(self, **policy: Any) -> Iterator["Sandbox"]:
        """A sandbox for several steps. Leaving the block writes its :rw mounts back and destroys it."""
        target = "/v1/sandboxes/" + self.post("/v1/sandboxes", **policy)["id"]
        try:
            yield Sandbox(self, target)
        finally:
            end = json.loads(self.send("DELETE", target))
        if end["writeback"] != "complete":
            raise PoolError(200, end)


class Sandbox:
    def __init__(self, pool: Pool, target: str) -> None:
        self.pool = pool
        self.target = target

    def exec(self, *command: str, **options: Any) -> Any:
        return self.pool.post(f"{self.target}/exec", command=command, **options)

    def read(self, path: str) -> bytes:
        return self.pool.send("GET", f"{self.target}/files?path={urllib.parse.quote(path)}")

    def write(self, path: str, content: bytes) -> None:
        self.pool.send("PUT", f"{self.target}/files?path={urllib.parse.quote(path)}", content)


if __name__ == "__main__":
    pool = Pool(sys.argv[1])
    print(pool.run("uname", "-s")["stdout"], end="")
    with pool.sandbox(workdir="/work", timeout="5m") as box:
        box.write("numbers", b"3\n1\n2\n")
        box.exec("sort", "-o", "sorted", "numbers", timeout="1m")
        print(box.read("sorted").decode(), end="")
