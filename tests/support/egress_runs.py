"""`mayfly` on the test world's host. Import `online`, and with it `mayfly` and `world`."""

import contextlib
import os
import random
import signal
import time
from pathlib import Path

import pytest

from support import TIMEOUT
from support.egress import TOKEN, find


def go_online(mayfly, world):
    world.forget()
    mayfly.wrapper = [*world.host.enter, "env", f"--chdir={mayfly.cwd}", *mayfly.wrapper]
    mayfly.env |= {"TOKEN": TOKEN, "GITHUB_TOKEN": TOKEN}
    return mayfly


@pytest.fixture
def online(mayfly, world):
    return go_online(mayfly, world)


def with_secret(world, host):
    return ["--ca-file", world.ca_file, "--allow-host", host, "--secret", f"TOKEN@{host}"]


def proxy_of(run):
    """The pid of a run's proxy, as soon as there is one."""
    deadline = time.monotonic() + TIMEOUT
    while run.poll() is None and time.monotonic() < deadline:
        for child in Path(f"/proc/{run.pid}/task/{run.pid}/children").read_text().split():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                if Path(f"/proc/{child}/comm").read_text() == "mayfly-proxy\n":
                    return int(child)
        time.sleep(0.01)
    raise AssertionError("no proxy was started")


def kill_proxies(online, world, seed, count):
    """Kills the proxy of `count` runs, each at a random moment from its birth to well into the task."""
    fetch = 'curl -fs -H "Authorization: $TOKEN" https://api.test/slow'
    script = f"while {fetch}; do :; done; {fetch} || echo offline"
    dice = random.Random(seed)
    span = None
    # The template is built here, or its boot would count as a part of every start.
    online("run", "--allow-host=api.test", "true")
    for _ in range(count):
        world.forget()
        with online.start("run", *with_secret(world, "api.test"), "sh", "-c", script, text=True) as run:
            proxy = proxy_of(run)
            began = time.monotonic()
            if span is None:
                assert run.stdout.readline() == "ok\n"
                span = 1.5 * (time.monotonic() - began)
            else:
                # Squared, because the start's steps are short and many.
                time.sleep(dice.random() ** 2 * span)
            os.kill(proxy, signal.SIGKILL)
            stdout, stderr = run.communicate(timeout=TIMEOUT)
        if run.returncode == 125:
            assert stderr.startswith("mayfly: the proxy did not start: it was killed by signal 9"), stderr
            assert world.seen("tcp") == []
        else:
            cause = "the sandbox lost its network when the proxy died: it was killed by signal 9 (Killed)"
            assert run.returncode == 0 and stdout.endswith("offline\n") and cause in stderr, stderr
            records = online.records()
            assert records[-1]["error"] == cause
            assert len(find(records, "connect", host="api.test")) >= len(world.seen("tcp"))
            assert len(find(records, "secret_use")) >= len(world.seen("http"))
        assert not Path(f"/proc/{proxy}").exists() and online.leftovers() == []
