"""What the boundary log says of real commands, while they run and after."""

import hashlib
import json
import random
import subprocess

from support import TIMEOUT
from support.cli import mayfly
from support.egress import find, world
from support.egress_runs import online
from support.pool import pool


def stream(data):
    return {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}


def test_a_command_is_logged_as_it_starts_and_its_streams_as_it_ends(mayfly):
    data = random.Random(1).randbytes(400_000)
    script = "echo up; cat; printf oops >&2"
    with mayfly.start(
        "run", "-i", "-w/tmp", "-u", "nobody", "sh", "-c", script, stdin=subprocess.PIPE
    ) as run:
        assert run.stdout.readline() == b"up\n"
        with mayfly.start("log", "--follow", "--json") as follower:
            _, started = (json.loads(follower.stdout.readline()) for _ in range(2))
            assert (started["event"], started["command"]) == ("exec_start", ["sh", "-c", script])
            assert (started["user"], started["workdir"]) == ("nobody", "/tmp")
            run.communicate(data, TIMEOUT)
            ended, end = map(json.loads, follower.stdout.read().splitlines())
            assert (follower.wait(TIMEOUT), follower.stderr.read()) == (0, b"")
    assert (ended["command_id"], end["event"]) == (started["command_id"], "end")
    assert 0 < ended["duration_ms"] <= end["lifetime_ms"]
    assert [ended[name] for name in ("stdin", "stdout", "stderr")] == [
        *map(stream, [data, b"up\n" + data, b"oops"])
    ]


def test_a_pools_log_is_followed_and_has_every_command(mayfly, pool):
    with_pool = ["--pool", pool.socket]
    id = mayfly("create", *with_pool).stdout.strip()
    with mayfly.start("log", *with_pool, "--follow", "--event=exec,dns,end", "--json", id[:6]) as follower:
        done = mayfly("exec", *with_pool, "-i", id, "sh", "-c", "cat; ! getent hosts pypi.org", input="given")
        assert "--allow-host @pypi:read or --allow-host pypi.org" in done.stderr
        assert json.loads(follower.stdout.readline())["host"] == "pypi.org"
        assert "(kept; 1 command) sh -c" in mayfly("log", "--list", *with_pool).stdout
        mayfly("rm", *with_pool, id)
        *_, ended, end = map(json.loads, follower.stdout.read().splitlines())
    assert (ended["stdin"], end["event"], follower.returncode) == (stream(b"given"), "end", 0)
    assert "stdin 5 B" in mayfly("log", id, env={"MAYFLY_POOL": str(pool.socket)}).stdout


def test_a_run_with_no_network_explains_its_lookups_and_suggests_the_policy(online, world):
    world.write("www/simple/index.html", "the index\n")
    script = (
        "curl -sf http://other.test/; curl -sf https://pypi.org/simple/; curl -s -d x https://pypi.org/up"
    )
    done = online.sh(script, status=6)
    assert done.stderr.splitlines() == [
        "mayfly: denied other.test: the sandbox has no network; allow it with --allow-host other.test",
        "mayfly: denied pypi.org: the sandbox has no network; "
        "allow it with --allow-host @pypi:read or --allow-host pypi.org",
    ]
    assert find(online.records(), "dns", host="other.test", type="A", decision="deny", reported_by="guest")
    assert "proxy_seccomp" not in online.records()[0]["confinement"]

    (online.cwd / "policy.json").write_text(online("log", "--suggest").stdout)
    done = online.sh(script, "--policy=policy.json", "--ca-file", world.ca_file)
    flag = "allow it with --allow-url 'POST https://pypi.org/up'\n"
    assert done.stdout.startswith("ok\nthe index\n") and done.stdout.endswith(flag)
    assert done.stderr == f"mayfly: denied POST pypi.org/up: not an allowed request; {flag}"
    assert json.loads(online("log", "--suggest").stdout) == {
        "version": 1,
        "allow_hosts": ["other.test", "@pypi:read"],
        "allow_urls": ["POST https://pypi.org/up"],
    }
