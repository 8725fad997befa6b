"""Runs in a guest, and prints as JSON how many bytes a second it moved to and from its disks and a network.

    python3 transfers.py DISK_BYTES NET_BYTES SINK SOURCE

SINK is the HOST:PORT of a server that answers once it has read everything, and SOURCE of one that
serves /large.
"""

import json
import mmap
import os
import socket
import sys
import threading
import time
from collections.abc import Callable

BLOCK = 256 << 10


def rate(size: int, *jobs: Callable[[int], int]) -> float:
    """Each job moves its part of `size`, all at once, and returns how much it moved."""
    moved: list[int] = []
    threads = [threading.Thread(target=lambda job=job: moved.append(job(size // len(jobs)))) for job in jobs]
    began = time.monotonic()
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sum(moved) == size, moved
    return size / (time.monotonic() - began)


def direct(path: str, writes: bool) -> Callable[[int], int]:
    """It goes round the guest's page cache."""
    fd = os.open(path, os.O_DIRECT | (os.O_WRONLY | os.O_CREAT if writes else os.O_RDONLY))
    buffer = mmap.mmap(-1, BLOCK)
    move = os.writev if writes else os.readv
    return lambda size: sum(move(fd, [buffer]) for _ in range(size // len(buffer)))


def connect(place: str) -> socket.socket:
    host, port = place.split(":")
    return socket.create_connection((host, int(port)))


def sender(place: str) -> Callable[[int], int]:
    def send(size: int) -> int:
        server.sendall(bytes(size))
        server.shutdown(socket.SHUT_WR)
        return int(server.recv(100))

    server = connect(place)
    return send


def receiver(place: str) -> Callable[[int], int]:
    def receive(size: int) -> int:
        server.sendall(f"GET /large HTTP/1.1\r\nHost: {place}\r\n\r\n".encode())
        return len(server.makefile("rb").read(size))

    server = connect(place)
    return receive


def main() -> None:
    disk, net = map(int, sys.argv[1:3])
    rates = {
        "disk write": rate(disk, direct("/tmp/new", True)),
        "disk read": rate(disk, direct("/tmp/new", False), direct("/dev/vda", False)),
        "net send": rate(net, sender(sys.argv[3])),
        "net receive": rate(net, receiver(sys.argv[4])),
    }
    print(json.dumps(rates))


if __name__ == "__main__":
    main()
