"""The proxy when it is killed or starved of descriptors."""

import contextlib
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import wait_until
from support.egress import TOKEN, Guest, Proxy, sandbox, world

ENDLESS_ECHO = """
import socket
client = socket.create_connection(("api.test", 7001))
try:
    while client.send(b"\\0" * 100) and client.recv(999):
        print(flush=True)
except ConnectionError:
    print("reset")
"""

HOARD = """
import os, sys
while (fd := os.dup(2)) < 170:
    os.set_inheritable(fd, True)
os.execv(sys.argv[1], sys.argv[1:])
"""

GREETING = b"220 hello\r\n"

HOLD_ALL = """
import contextlib, socket
held = []
with contextlib.suppress(ConnectionResetError):
    while (client := socket.create_connection(("api.test", 7002))).recv(99):
        held.append(client)
while print(flush=True) or input():
    held.pop().close()
"""


def test_a_killed_proxy_resets_its_connections_and_has_announced_them(sandbox):
    dice = random.Random(1)
    for _ in range(10):
        guest = sandbox("api.test:7001")
        client = guest.start(sys.executable, "-Sc", ENDLESS_ECHO, stdout=subprocess.PIPE)
        for _ in range(dice.randint(1, 200)):
            assert client.stdout.readline() == b"\n"
        guest.proxy.process.kill()
        assert client.stdout.read().strip() == b"reset"
        guest.proxy.reader.join()
        assert guest.proxy.find("open", host="api.test", port=7001) and not guest.proxy.find("connect")


def test_too_few_descriptors_stop_the_start_with_a_reason(world):
    with contextlib.ExitStack() as stack:
        proxy = Proxy(world, stack, ["api.test"], launcher=["prlimit", "--nofile=64"])
        assert proxy.ready["error"] == "the proxy may open only 64 files; raise `ulimit -Hn`"


def test_running_out_of_descriptors_fails_connections_at_once_and_passes(world):
    """Descriptors that it inherits leave the proxy fewer than it counts on."""
    for spare in (0, 1):
        launcher = ["prlimit", f"--nofile={200 + spare}", sys.executable, "-Sc", HOARD]
        with contextlib.ExitStack() as stack:
            secrets = [("TOKEN", ["api.test:443"], TOKEN)]
            rules = ["api.test", "api.test:7002"]
            guest = Guest(world, stack, Proxy(world, stack, rules, secrets, [world.ca_file], launcher))
            guest.python("""
held, refused = [], 0
while refused < 20:
    try:
        client = socket.create_connection(("api.test", 7002))
        assert client.recv(99)
        held.append(client)
    except ConnectionResetError:
        refused += 1
""")
            proxy = guest.proxy
            wait_until(
                lambda p=proxy: len(p.find("connect", rule="api.test:7002")) == len(p.find("open")),
                "the ends",
            )
            assert (
                guest.curl("-H", f"Authorization: {guest.env['TOKEN']}", "https://api.test/").stdout == "ok\n"
            )
            proxy.finish()
        causes = [record.get("reason") or record.get("error") for record in proxy.find("connect")]
        assert len([cause for cause in causes if re.search("file descriptors|open files", cause or "")]) == 20


@pytest.mark.parametrize("roots", ["SSL_CERT_FILE=ca.pem", "SSL_CERT_DIR="])
def test_roots_that_cannot_be_opened_are_reported_as_that_and_read_later(world, sandbox, roots):
    folder = world.write("roots/ca.pem", world.ca_file.read_text()).parent
    subprocess.run(["openssl", "rehash", folder], check=True)
    errors = []
    # A connection takes two descriptors, so one of these limits leaves exactly none for the roots.
    for limit in (200, 201):
        launcher = ["env", roots.replace("=", f"={folder}/"), "prlimit", f"--nofile={limit}"]
        launcher += [sys.executable, "-Sc", HOARD]
        secrets = [("TOKEN", ["api.test:443"], TOKEN)]
        guest = sandbox("api.test", "api.test:7002", secrets=secrets, launcher=launcher)
        proxy = guest.proxy
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        holder = guest.start(sys.executable, "-Sc", HOLD_ALL, **pipes)
        holder.stdout.readline()
        for count in (1, 2):
            holder.stdin.write(b"let one go\n")
            wait_until(
                lambda p=proxy, n=count: len(p.find("connect", bytes_in=len(GREETING))) == n, "its end"
            )
            reply = guest.curl("-H", f"Authorization: {guest.env['TOKEN']}", "https://api.test/")
            wait_until(lambda p=proxy, n=count: len(p.find("connect", port=443)) == n, "the record")
        assert reply.stdout == "ok\n"
        errors += [record["error"] for record in proxy.find("connect", port=443) if record.get("error")]
    (error,) = errors
    assert error.endswith("the host's roots cannot be read: too many open files")
