"""Checkpoints with secrets, across restarts of the pool, past its limits, and under faults."""

import json
import os
import shutil
import subprocess

import pytest
from support import BIN, CHECKOUT, TIMEOUT, examples, wait_until
from support.checkpoints import detach, entries, files_holding, fork, save, say, store
from support.cli import mayfly, mayfly_as_user
from support.egress import TOKEN, find, world
from support.egress_runs import online
from support.pool import Pool, Sandbox, fault_in, writable
from support.snapshots import State
from support.working_set import shell

SMALL = {"memory": "128M", "disk": "64M", "timeout": "1h"}

# It loads the trusted roots and looks the host up once, as a long-running program does.
CLIENT = """
import os, socket, ssl
roots, address = ssl.create_default_context(), socket.gethostbyname("api.test")
idle = socket.create_connection(("other.test", 7001))
def fetch():
    with roots.wrap_socket(socket.create_connection((address, 443)), server_hostname="api.test") as tls:
        token = os.environ["TOKEN"]
        tls.sendall(f"GET / HTTP/1.1\\r\\nHost: api.test\\r\\nAuthorization: {token}\\r\\n\\r\\n".encode())
        return tls.recv(12).decode()
"""


def tokens_seen(world):
    seen = [request["headers"]["Authorization"] for request in world.seen("http")]
    world.forget()
    return seen


def test_secrets_and_the_ca_work_in_copies_and_reach_no_file(online, world):
    def cell(box, code, **options):
        return online("eval", box.id, code, **options)

    with Pool(online) as pool:
        rules = {"allow_hosts": ["api.test", "other.test:7001"], "ca_files": [str(world.ca_file)]}
        parent = pool.create(**SMALL, **rules, secrets=["TOKEN@api.test"], secret_values={"TOKEN": TOKEN})
        cell(parent, CLIENT)
        (copy,) = fork(parent)
        # The other name is looked up first, so a proxy that began anew would give it the first one's address.
        say(copy, "getent hosts other.test")
        assert "200" in cell(copy, "fetch()").stdout and tokens_seen(world) == [TOKEN]
        assert "ConnectionResetError" in cell(copy, "idle.recv(1)", status=1).stderr
        assert "alive" in cell(parent, "idle.sendall(b'alive'); idle.recv(5)").stdout
        assert find(copy("GET", "/log"), "secret_use", decision="allow") and not parent.records("secret_use")

        save(parent, name="ready")
        assert "TOKEN has no value" in pool("POST", "/v1/sandboxes", {"from": "ready"}, 400)["error"]
        named = "--secret=TOKEN@api.test"
        later = Sandbox(
            pool,
            json.loads(online("create", "--json", "--from=ready", named, env={"TOKEN": "rotated"}).stdout),
        )
        assert "200" in cell(later, "fetch()").stdout and tokens_seen(world) == ["rotated"]

        copy("POST", "/pause")
        copy("POST", "/resume")
        assert "200" in cell(copy, "fetch()").stdout and tokens_seen(world) == [TOKEN]
        copy("POST", "/pause")
        assert (
            files_holding(
                online.home, TOKEN.encode(), TOKEN.encode().hex().encode(), b"BEGIN PRIVATE KEY-----\nMIG"
            )
            == []
        )

    # The CA's key went with the pool, so the guest is given a new CA.
    fetch = 'curl -fsS -H "Authorization: $TOKEN" https://api.test/'
    assert "TOKEN has no value" in online.sh(fetch, "--pool", "", "--from=ready", status=125).stderr
    assert online.sh(fetch, "--pool", "", "--from=ready", named).stdout == "ok\n" and tokens_seen(world) == [
        TOKEN
    ]
    with Pool(online) as pool:
        copy = Sandbox(pool, pool("GET", copy.target))
        assert copy.created["missing_secrets"] == ["TOKEN"]
        assert "--secret TOKEN@api.test" in online("resume", copy.id, status=125).stderr
        online("resume", named, copy.id)
        assert say(copy, fetch) == "ok" and tokens_seen(world) == [TOKEN]


def test_a_copy_may_gain_a_network_that_its_parent_lacked(online, world):
    with Pool(online) as pool:
        flags = ["--allow-host=api.test", "--secret=TOKEN@api.test", "--ca-file", world.ca_file]
        copy = online("fork", *flags, pool.create(**SMALL).id).stdout.strip()
        assert (
            online("exec", copy, "sh", "-c", 'curl -fsS -H "Authorization: $TOKEN" https://api.test/').stdout
            == "ok\n"
        )
    assert tokens_seen(world) == [TOKEN]


def test_a_plain_secret_is_saved_only_if_the_caller_insists(mayfly):
    with Pool(mayfly) as pool:
        box = pool.create(**SMALL, secrets_plain=["PLAIN"], secret_values={"PLAIN": "in-the-clear"})
        for route in ("/checkpoints", "/fork", "/pause"):
            assert fault_in(box("POST", route, status=409)) == ("conflict", "allow_plain_secrets")
        assert not store(mayfly).exists() or entries(mayfly) == []
        copy = mayfly("fork", "--allow-plain-secrets", box.id).stdout.strip()
        assert mayfly("exec", copy, "printenv", "PLAIN").stdout == "in-the-clear\n"


def test_no_task_of_a_copy_runs_before_it_has_its_own_randomness_and_name(mayfly):
    """Each round looks at the name after it drew, so only the round that the save cut may be shared."""
    draw = """
import os
name, drawn = os.uname().nodename, []
while os.uname().nodename == name:
    drawn = [*drawn[-2000:], os.getrandom(8).hex()]
    if os.path.exists("/stop"): break
print(*drawn, os.getrandom(8).hex())"""
    with Pool(mayfly) as pool:
        parent = pool.create(**SMALL)
        command = detach(parent, "python3", "-c", draw)
        say(parent, "sleep 3")
        first, second = (mayfly("attach", box.id, command).stdout.split() for box in fork(parent, count=2))
    assert first[-1] != second[-1]
    assert len(set(first) - set(second)) <= 2 and len(first) > 100


def test_a_checkpoint_outlives_its_pool_its_image_the_caches_and_its_mounts_source(mayfly):
    mayfly.env["MAYFLY_CACHE_DIR"] = str(mayfly.home / "cache")
    (mayfly.cwd / "data").mkdir()
    (mayfly.cwd / "data/unread").write_text("packed\n")
    mayfly(
        "image", "build", "--name=own", "--memory=128M", "sh", "-c", "echo built >/built", timeout=3 * TIMEOUT
    )
    with Pool(mayfly) as pool:
        box = pool.create(**SMALL, **writable(mayfly.cwd / "data"), image="own")
        say(box, "echo written >/written")
        save(box, name="ready")
    del mayfly.env["MAYFLY_POOL"]
    mayfly("image", "rm", "own")
    mayfly("gc", "--all", "--older-than=0s")
    shutil.rmtree(mayfly.cwd / "data")
    assert mayfly.sh("cat /built /written unread", "--from=ready").stdout == "built\nwritten\npacked\n"
    with Pool(mayfly) as pool:
        copy = pool.create(**{"from": "ready"})
        say(copy, "echo new >new")
        assert copy("POST", "/sync")["writeback"] != "complete" and not (mayfly.cwd / "data").exists()
        copy("DELETE")
        pool.stop()


def test_one_that_is_damaged_or_from_another_cpu_is_refused_by_name(mayfly):
    with Pool(mayfly) as pool:
        save(pool.create(**SMALL), name="ready")
    del mayfly.env["MAYFLY_POOL"]
    (folder,) = store(mayfly).iterdir()
    (layer,) = folder.glob("memory-*")
    with layer.open("r+b") as file:
        byte = os.pread(file.fileno(), 1, 5000)
        os.pwrite(file.fileno(), bytes([byte[0] ^ 1]), 5000)
        said = mayfly("run", "--from=ready", "true", status=125).stderr
        assert (
            f"cannot use the checkpoint 'ready': it is damaged: its file {layer.name} does not match" in said
        )
        os.pwrite(file.fileno(), byte, 5000)
    mayfly("run", "--from=ready", "true")

    # The state gains AMD-V, which no guest is offered. With its old time, the store does not read it again.
    state, sealed = State((folder / "state", None)), (folder / "state").stat()
    state.add_feature(leaf=0x80000001, ecx=1 << 2)
    state.save(folder / "state")
    os.utime(folder / "state", ns=(sealed.st_atime_ns, sealed.st_mtime_ns))
    said = mayfly("run", "--from=ready", "true", status=125).stderr
    assert "cannot use the checkpoint 'ready'" in said and "CPU" in said and "0x80000001" in said
    assert mayfly.leftovers() == []


def test_ceilings_the_quota_and_expiry_bound_what_is_saved(mayfly):
    config = {
        "max_sandboxes": 3,
        "queue_timeout": "1s",
        "ceilings": {"checkpoint_ttl": "1h", "allow_hosts": ["a.test"]},
    }
    with Pool(mayfly, config=config) as pool:
        box = pool.create(**SMALL, allow_hosts=["a.test"])
        assert fault_in(box("POST", "/checkpoints", {"ttl": "2h"}, 403)) == ("past_ceiling", "ttl")
        assert save(box, name="ready")["expires_in_ms"] <= 3600_000
        assert fault_in(box("POST", "/checkpoints", {"name": "ready"}, 409)) == ("conflict", "name")
        assert fault_in(box("POST", "/fork", {"allow_hosts": ["b.test"]}, 403)) == (
            "past_ceiling",
            "allow_hosts",
        )
        (copy,) = fork(box)
        assert box("POST", "/fork", {"count": 2}, 429)["code"] == "full"
        assert len(pool("GET", "/v1/sandboxes")["sandboxes"]) == 2
        copy("POST", "/pause", {"ttl": "5s"})
        wait_until(lambda: not any("paused" in name for name in entries(mayfly)), "the pool to sweep")
        copy("POST", "/resume", status=404)
        save(box, name="brief", ttl="3s")
        used = int(pool.metrics()["checkpoint_bytes"])
    wait_until(lambda: mayfly("checkpoint", "ls", "-q", "--pool", "").stdout.count("\n") == 1, "the expiry")
    mayfly("gc")
    assert len(entries(mayfly)) == 1

    with Pool(
        mayfly, config={"checkpoint_quota": used + (16 << 20), "ceilings": {"allow_hosts": []}}
    ) as pool:
        assert fault_in(pool("POST", "/v1/sandboxes", {"from": "ready"}, 403)) == (
            "past_ceiling",
            "allow_hosts",
        )
        box = pool.create(**SMALL)
        say(box, "head -c 40M /dev/urandom >/dev/shm/large")
        assert "quota" in box("POST", "/pause", status=429)["error"]
        assert say(box, "echo alive") == "alive" and len(entries(mayfly)) == 1


@pytest.fixture
def small_store(mayfly):
    """Gives the store a filesystem of its own, and returns a function that sets its free space."""
    folder = store(mayfly)
    folder.mkdir(parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1G", "store", folder], check=True)

    def leave_free(size):
        used = shutil.disk_usage(folder).used
        subprocess.run(["mount", "-o", f"remount,size={used + size}", folder], check=True)

    yield leave_free
    subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_full_disk_at_any_step_leaves_the_sandbox_running_and_loses_no_change(mayfly, small_store):
    with Pool(mayfly) as pool:
        box = pool.create(**SMALL)
        save(box, name="first")
        change = "head -c 8M /dev/urandom >/dev/shm/a; dd if=/dev/urandom of=/b bs=1M count=8 oflag=direct"
        read_back = "md5sum /dev/shm/a; dd if=/b bs=1M iflag=direct status=none | md5sum"
        digests = say(box, f"{change}; {read_back}")
        refusals = 0
        for free in range(0, 100 << 20, 5 << 20):
            small_store(free)
            answer = pool.open("POST", box.target + ("/pause" if refusals == 4 else "/checkpoints"))
            saved = answer.read()
            if answer.status == 201:
                break
            assert (answer.status, saved["code"]) == (503, "unavailable") and "space" in saved["error"], saved
            assert len(entries(mayfly)) == 1 and say(box, "echo alive") == "alive"
            refusals += 1
        assert refusals > 4
        assert say(pool.create(**{"from": saved["id"]}), read_back) == digests


def test_a_kill_while_saving_leaves_no_half_checkpoint(mayfly):
    def is_saving():
        return store(mayfly).exists() and any(store(mayfly).glob(".held-*/staged-*"))

    with Pool(mayfly) as pool:
        box = pool.create(**SMALL)
        say(box, "head -c 32M /dev/urandom >/dev/shm/a")
        with mayfly.start("checkpoint", box.id) as client:
            wait_until(is_saving, "the save")
            client.kill()
        wait_until(lambda: box.records("checkpoint"), "the save to finish")
        assert say(box, "head -c 32M /dev/urandom >/dev/shm/a; echo alive") == "alive"
        (whole,) = entries(mayfly)
        with pool.send("POST", box.target + "/checkpoints"):
            wait_until(is_saving, "the save")
            pool.process.kill()
        pool.process.wait()
    del mayfly.env["MAYFLY_POOL"]
    assert mayfly("checkpoint", "ls", "-q").stdout.split() == [whole]
    mayfly("gc")
    assert entries(mayfly) == [whole]
    assert mayfly.sh("wc -c </dev/shm/a", "--from", whole).stdout == f"{32 << 20}\n"


def test_a_pool_pauses_its_sandboxes_when_it_stops_and_resumes_them(mayfly):
    config = {"pause_on_stop": True, "drain_timeout": "2m"}
    with Pool(mayfly, config=config) as pool:
        box = pool.create(**SMALL, **writable(mayfly.cwd / "out"), name="worker")
        by_hand = pool.create(**SMALL)
        by_hand("POST", "/pause")
        mayfly("eval", "worker", "answer = 6 * 7")
        sleeper = detach(box, "sleep", "1000")
        last = box.stream("echo up; sleep 2; echo done >before")
        assert pool.stop() == ""
        assert last.read()[-1]["exit_code"] == 0
    assert (mayfly.cwd / "out/before").read_text() == "done\n"
    with Pool(mayfly) as pool:
        states = {one["id"]: one["state"] for one in pool("GET", "/v1/sandboxes")["sandboxes"]}
        assert states == {box.id: "running", by_hand.id: "paused"}
        assert mayfly("eval", "worker", "answer").stdout == "42\n"
        mayfly("kill", "worker", sleeper)
        mayfly("attach", "worker", sleeper, status=143)
        mayfly("exec", "worker", "sh", "-c", "echo again >>before")
    assert (mayfly.cwd / "out/before").read_text() == "done\nagain\n"


def test_an_ordinary_user_can_fork(mayfly_as_user):
    with Pool(mayfly_as_user) as pool:
        box = mayfly_as_user("create", "--memory=128M").stdout.strip()
        mayfly_as_user("exec", box, "sh", "-c", "echo kept >/dev/shm/note")
        copy = mayfly_as_user("fork", box).stdout.strip()
        assert mayfly_as_user("exec", copy, "cat", "/dev/shm/note").stdout == "kept\n"
        pool.stop()


def test_the_example_brings_back_only_the_patch_that_passes(mayfly):
    shutil.copytree(CHECKOUT / "examples/best-patch", mayfly.cwd, dirs_exist_ok=True)
    shell(
        mayfly,
        "cd project; git init -q; git add .; git -c user.name=a -c user.email=a@a.test commit -qm Start",
    )
    mayfly.env["PATH"] += f":{BIN}"
    with Pool(mayfly) as pool:
        mayfly.program = mayfly.cwd / "try-patches.sh"
        said = mayfly("project", *sorted(mayfly.cwd.glob("patches/*")), timeout=5 * TIMEOUT).stdout
        assert pool("GET", "/v1/sandboxes")["sandboxes"] == []
        assert ["was abandoned" in line for line in pool.stop().splitlines()] == [True] * 6
    rows = json.loads(said)
    assert [(row["name"][-1], row["failed_commands"]) for row in rows] == list(
        zip("12345", [1, 1, 1, 0, 1], strict=True)
    )
    report = json.loads(shell(mayfly, f"mayfly stats --label batch={rows[0]['parent']} --json"))
    assert len(report["files_written"]["/work/median.py"]) == 5
    assert shell(mayfly, "git -C project status --short") == " M median.py\n"
    assert shell(mayfly, "cd project; git apply -R ../patches/4-*; git status --short") == ""


def test_the_manuals_example(mayfly):
    mayfly.env["PATH"] += f":{BIN}"
    with Pool(mayfly):
        assert shell(mayfly, "set -e\n" + examples("docs/checkpoints.md")[0]).splitlines()[-3:] == [
            "42",
            "43",
            "42",
        ]
