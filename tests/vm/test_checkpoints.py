"""Checkpoints, forks and pauses of one prepared sandbox. tests/slow has secrets, faults and long chains."""

import json
import time
from pathlib import Path

import pytest
from support import wait_until
from support.checkpoints import detach, fork, save, say
from support.pool import Sandbox, fault_in, pool, writable

IDENTITY = """hostname; cat /etc/hostname /etc/machine-id /proc/sys/kernel/random/boot_id
    od -N16 -An -tx8 /dev/urandom"""


@pytest.fixture(scope="module")
def parent(pool):
    """It has a file on its disk, a change in its mount, and a detached command that answers on /pipe."""
    folder = pool.folder / "project"
    policy = writable(folder)
    (folder / "note").write_text("packed\n")
    box = pool.create(**policy, memory="128M", labels=["job=7"], env=["KEPT=yes"], timeout="1h")
    box.folder = folder
    say(
        box,
        "mkfifo /pipe; echo prepared >note; seq 100000 | dd of=/data bs=64K iflag=fullblock conv=fsync",
    )
    box.echo = detach(box, "sh", "-c", 'exec 3<>/pipe; while read -r line <&3; do echo "heard $line"; done')
    box.digest = say(box, "md5sum </data")
    yield box
    box("DELETE")


def tell(box, parent, line):
    """Makes the inherited command say a line, and returns all that it has said."""
    say(box, f"echo {line} >/pipe")

    def said():
        return box.pool.mayfly("attach", "--no-follow", box.id, parent.echo).stdout

    wait_until(lambda: line in said(), "the command to answer")
    return said()


def test_copies_go_on_from_their_parent_and_are_strangers(pool, parent):
    attached = parent.stream("echo up; exec sleep 1000")
    first, second = boxes = fork(parent, count=2, timeout="10m", labels=["try=1"])
    assert (first.created["parent"], first.created["labels"]) == (parent.id, {"job": "7", "try": "1"})
    assert first.created["limits"] == parent.created["limits"] | {"timeout_ms": 600_000}
    assert first.records("start")[0]["parent"] == parent.id

    identities = [say(box, IDENTITY).splitlines() for box in (parent, *boxes)]
    assert [lines[:2] for lines in identities] == [[box.id] * 2 for box in (parent, *boxes)]
    assert all(len({lines[row] for lines in identities}) == 3 for row in (2, 3, 4))
    assert len({Path(f"/proc/{box.vmm_pid()}").stat().st_uid for box in (parent, *boxes)}) == 3
    before = time.time()
    assert before - 1 < float(say(first, "date +%s.%N")) < time.time() + 1

    # A command whose client stayed with the parent is gone, and a detached one goes on.
    assert say(first, "pgrep -c sleep || :") == "0" and say(parent, "pgrep -c sleep") == "1"
    attached.close()
    assert tell(first, parent, "first") == "heard first\n"

    say(
        first,
        "echo first >note; dd if=/dev/zero of=/data bs=512 seek=3 count=1 oflag=direct conv=notrunc",
    )
    read_back = "cat note; echo $KEPT; dd if=/data bs=1M iflag=direct status=none | md5sum"
    assert say(second, read_back) == say(parent, read_back) == f"prepared\nyes\n{parent.digest}"

    # Only the one that is asked to writes back.
    say(second, "echo second >note")
    assert second("DELETE")["writeback"] == "waiting"
    assert (parent.folder / "note").read_text() == "packed\n"
    assert first("POST", "/sync")["writeback"] == "complete"
    assert (parent.folder / "note").read_text() == "first\n"
    first("DELETE")
    (parent.folder / "note").write_text("prepared\n")


def test_a_checkpoint_starts_runs_without_a_pool_and_holds_only_what_changed(pool, parent):
    mayfly = pool.mayfly
    say(parent, "head -c 8M /dev/urandom >/dev/shm/large")
    first = json.loads(mayfly("checkpoint", "--json", "--name", "ready", parent.id).stdout)
    say(parent, "echo later >/later")
    second = save(parent, ttl="1h")
    assert first["own_bytes"] > 8 << 20 > second["own_bytes"]
    assert (first["labels"], first["sandbox"]) == ({"job": "7"}, parent.id)
    assert parent.records("checkpoint")[-1]["expires"] == second["expires"]

    script = "md5sum </data; ls /later; echo run >note"
    assert mayfly.sh(script, "--pool", "", "--from=ready").stdout == parent.digest + "\n"
    mayfly("checkpoint", "rm", "ready")
    assert (
        mayfly.sh(script, "--from", second["id"], "--changes-to=review").stdout
        == parent.digest + "\n/later\n"
    )
    assert (mayfly.cwd / "review/w/note").read_text() == "run\n" != (parent.folder / "note").read_text()

    assert mayfly("checkpoint", "ls", "-q", "--pool", "").stdout.split() == [second["id"]]
    for policy, field in [
        ({"memory": "256M"}, "memory"),
        ({"mounts": ["/usr:/u"]}, "mounts"),
        ({"cpus": 2}, "cpus"),
    ]:
        assert fault_in(pool("POST", "/v1/sandboxes", {"from": second["id"], **policy}, 400)) == (
            "invalid",
            field,
        )
    assert fault_in(pool("POST", "/v1/sandboxes", {"from": "ready"}, 400)) == ("invalid", "from")
    assert json.loads(mayfly("stats", "--json").stdout)["state_age_ms"]["longest"] >= second["state_age_ms"]
    assert pool.metrics()["oldest_state_age_seconds"] >= second["state_age_ms"] // 1000


def test_a_paused_sandbox_frees_its_vm_and_goes_on_under_its_id(pool, parent):
    (box,) = fork(parent, name="sleeper")
    assert tell(box, parent, "before") == "heard before\n"
    vmm = Path(f"/proc/{box.vmm_pid()}")
    pool.mayfly("pause", "sleeper")
    assert not vmm.exists() and box("GET")["state"] == "paused"
    assert [one["id"] for one in pool("GET", "/v1/sandboxes?label=job")["sandboxes"]] == [parent.id, box.id]
    assert box("POST", "/exec", {"command": ["true"]}, 409)["code"] == "conflict"
    assert fault_in(pool("POST", "/v1/sandboxes", {"name": "sleeper"}, 409)) == ("conflict", "name")

    assert parent.echo not in [record["command_id"] for record in box.records("exec")]
    resumed = Sandbox(pool, box("POST", "/resume"))
    assert (resumed.id, resumed.created["name"], resumed.created["parent"]) == (box.id, "sleeper", parent.id)
    assert box("POST", "/resume", status=409)["code"] == "conflict"
    assert tell(box, parent, "after") == "heard before\nheard after\n"
    assert [end["reason"] for end in box.records("end")] == ["paused"] and len(box.records("start")) == 2

    box("POST", "/pause")
    pool.mayfly("rm", "sleeper")
    assert box("POST", "/resume", status=404)["code"] == "not_found"
