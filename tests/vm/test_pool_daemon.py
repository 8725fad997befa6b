"""The pool as a process: its configuration, admission, socket, signals and faults."""

import contextlib
import os
import resource
import select
import signal
import socket
import subprocess
import time
from pathlib import Path

from support import TIMEOUT, wait_until
from support.cli import ORDINARY_USER, mayfly, mayfly_as_user
from support.kills import kill_moments
from support.pool import WAIT, Answer, Pool, end_of, fault_in, output_of, sh, writable

CREATE = ("POST", "/v1/sandboxes")


def test_no_request_passes_a_ceiling(mayfly):
    work = mayfly.cwd
    for name in ["read", "write", "write-not"]:
        (work / name).mkdir()
    (work / "write/out").symlink_to(work / "write-not")
    ceilings = {"cpus": 1, "memory": "512M", "timeout": "5m", "images": ["default"]}
    ceilings |= {"folders": [f"{work}/read", f"{work}/write:rw"], "allow_hosts": ["*.allowed.test"]}
    with Pool(mayfly, config={"ceilings": ceilings}) as pool:
        for field, value in [
            ("cpus", 2),
            ("memory", "513M"),
            ("timeout", "301s"),
            ("image", "other"),
            ("prewarm", "true"),
            ("mounts", [f"{work}/read:/w:rw"]),
            ("mounts", [f"{work}/write/out:/w"]),
            ("changes_to", f"{work}/write-not/changes"),
            ("log", f"{work}/read/log"),
            ("allow_hosts", ["allowed.test"]),
        ]:
            assert fault_in(pool(*CREATE, {field: value}, 403)) == ("past_ceiling", field)
        done = mayfly("run", "-v", "write-not:/w", "true", status=125)
        assert done.stderr.startswith(f"mayfly: mounts: this pool does not allow reading {work}/write-not\n")
        assert pool.jailers() == [] and os.listdir(work / "write-not") == []

        box = pool.create(
            mounts=[f"{work}/read:/r", f"{work}/write/new:/w:rw"], allow_hosts=["a.allowed.test"]
        )
        assert box.created["limits"]["timeout_ms"] == 300_000
        assert pool.metrics()['refusals_total{status="403"}'] == 11


def test_a_full_pool_refuses_and_says_when_to_try_again(mayfly):
    with Pool(mayfly, config={"max_memory": "1000M", "queue_timeout": "200ms"}) as pool:
        assert fault_in(pool(*CREATE, {"memory": "1G"}, 403)) == ("past_ceiling", "memory")
        pool.create()
        answer = pool.open(*CREATE)
        assert (answer.status, answer.response.headers["Retry-After"]) == (429, "1")
        refusal = answer.read()
        assert refusal["code"] == "full" and "512 MiB of 1000 MiB (max_memory)" in refusal["error"]
        assert "the pool is full" in mayfly("run", "true", status=125).stderr


def test_a_request_waits_its_turn_unless_its_client_leaves(mayfly):
    with Pool(mayfly, config={"max_sandboxes": 1, "queue_timeout": "10m"}) as pool:
        first = pool.create()
        leaver = pool.send(*CREATE)
        pool.await_state("queued", 1)
        second = pool.send(*CREATE)
        pool.await_state("queued", 2)
        third = pool.send(*CREATE)
        pool.await_state("queued", 3)
        leaver.close()
        first("DELETE")
        assert Answer(second, CREATE).read()["state"] == "idle"
        assert len(list(mayfly.home.glob("logs/*"))) == 2
        pool.stop()
        assert Answer(third, CREATE).read() == {"code": "unavailable", "error": "the pool is shutting down"}


def test_each_configured_shape_is_kept_warm(mayfly):
    shape = {"memory": "128M", "prewarm": "touch /tmp/rehearsed; sleep 1000 &"}
    with Pool(mayfly, config={"warm": [{"count": 1, **shape}, {"count": 2}]}) as pool:
        # A request takes the VM that is being made, and starts none beside it.
        wait_until(pool.jailers, "the first refill")
        assert pool.create(**shape).created["started_from"] == "pool"
        pool.await_state("warm", 3)
        small = pool.create(memory="128M", cpus=0.5)
        assert small.created["started_from"] == "pool"
        assert 64 < int(small.sh("awk '/MemTotal/ { print int($2 / 1024) }' /proc/meminfo")["stdout"]) < 128
        assert small.sh("ls /tmp; grep -x sleep /proc/*/comm")["stdout"] == ""
        assert Path(f"/sys/fs/cgroup/mayfly-{small.id}/cpu.max").read_text() == "50000 100000\n"
        pool.await_state("warm", 3)

        def wake_ups():
            tasks = Path(f"/proc/{pool.process.pid}/task").glob("*/status")
            return [task.read_text().partition("voluntary_ctxt")[2] for task in tasks]

        def sleeps_for_a_second():
            with contextlib.suppress(OSError):
                before = wake_ups()
                time.sleep(1.1)
                return wake_ups() == before

        wait_until(sleeps_for_a_second, "the idle pool to stop waking")


def test_sigterm_lets_commands_finish_and_a_second_signal_does_not(mayfly):
    with Pool(mayfly, config={"drain_timeout": "10m"}) as pool:
        boxes = {name: pool.create(**writable(mayfly.cwd / name)) for name in ["idle", "quick", "stuck"]}
        holds = {name: box.hold() for name, box in boxes.items()}
        boxes["idle"]("PUT", "/files?path=made", b"idle", 204)
        quick = boxes["quick"].stream("echo up; cat >made", stdin_open=True)
        stuck = boxes["stuck"].stream("trap 'printf stuck >made; exit' TERM; echo up; sleep 1000 & wait")
        pool.process.terminate()
        assert end_of(holds["idle"])["reason"] == "cancelled"
        assert pool(*CREATE, status=503)["code"] == "unavailable"
        pool("POST", quick.command + "/stdin", b"quick", 204)
        assert quick.read()[-1]["exit_code"] == 0 and end_of(holds["quick"])["writeback"] == "complete"
        assert boxes["stuck"]("GET")["state"] == "ending"
        assert pool.stop() == ""
        assert stuck.read()[-1]["exit_code"] == 128 + signal.SIGTERM
    assert all((mayfly.cwd / name / "made").read_text() == name for name in boxes)


def test_a_drain_ends_in_spite_of_its_clients_and_tells_systemd(mayfly):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(mayfly.cwd / "notify"))
        env = {"NOTIFY_SOCKET": manager.getsockname()}
        with Pool(mayfly, warm=1, config={"drain_timeout": "100ms"}, env=env) as pool:
            box = pool.create()
            command = box.stream(WAIT)
            with pool.connect(), pool.send("PUT", box.target + "/files?path=/x", b"a", length=2):
                pool.process.send_signal(signal.SIGINT)
                pool.wait()
            assert command.read()[-1]["reason"] == "cancelled"
        assert [manager.recv(99), manager.recv(99)] == [b"READY=1", b"STOPPING=1"]


def test_the_socket_is_its_owners_alone(mayfly_as_user):
    """It is also the test of an ordinary user's pool, with a mount and a network."""
    mayfly = mayfly_as_user
    with Pool(mayfly, warm=1, wrapper=["sh", "-c", 'umask 0; exec "$@"', "sh"]) as pool:
        status = pool.socket.stat()
        assert (status.st_mode & 0o777, status.st_uid) == (0o600, ORDINARY_USER)
        # The mode does not stop root.
        assert Answer(pool.connect(), CREATE).read()["code"] == "forbidden"
        as_root = subprocess.run([mayfly.program, "ls"], env=mayfly.env, capture_output=True, text=True)
        assert (as_root.returncode, as_root.stderr) == (
            125,
            f"mayfly: the pool at {pool.socket} is another user's\n",
        )

        done = mayfly.sh("getent hosts unused.test >/w/address", "-v", "w:/w:rw", "--allow-host=unused.test")
        assert "warning: no cgroup" in done.stderr
        address = mayfly.cwd / "w/address"
        assert "unused.test" in address.read_text() and address.stat().st_uid == ORDINARY_USER
        assert "user_namespace" in mayfly.records("start")[0]["confinement"]


def test_a_pool_takes_the_place_of_no_file_and_no_live_pool(mayfly):
    with Pool(mayfly) as pool:
        (mayfly.cwd / "file").write_text("mine")
        for path, words in [(pool.socket, "it is in use"), (mayfly.cwd / "file", "is not a socket")]:
            second = subprocess.run([*pool.argv, f"--socket={path}"], env=mayfly.env, capture_output=True)
            assert second.returncode == 125 and words in second.stderr.decode()
        assert (mayfly.cwd / "file").read_text() == "mine" and mayfly("ls", "-q").stdout == ""


def test_no_vm_survives_sigkill_and_the_next_start_cleans_up(mayfly):
    with Pool(mayfly, warm=1) as pool:
        box = pool.create(**writable(mayfly.cwd), allow_hosts=["unused.test"])
        command = mayfly.start("exec", box.id, "sh", "-c", "touch made; " + WAIT, text=True)
        assert command.stdout.readline() == "up\n"
        pool.await_state("warm", 1)
        cgroups = pool.cgroups()
        family = subprocess.check_output(["pgrep", "-P", str(pool.process.pid)], text=True).split()
        family += [(cgroup / "cgroup.procs").read_text().strip() for cgroup in cgroups]
        assert len(family) == 5, "two jailers, two VMMs and a proxy"
        watches = [os.pidfd_open(int(pid)) for pid in family]

        # One jailer is killed too, so that its jail and cgroup stay.
        pool.process.send_signal(signal.SIGSTOP)
        os.kill(pool.jailers()[0], signal.SIGKILL)
        pool.process.kill()
        pool.process.wait()
    assert "the pool hung up" in command.communicate(timeout=TIMEOUT)[1] and command.returncode == 125
    for watch in watches:
        assert select.select([watch], [], [], TIMEOUT)[0]
        os.close(watch)
    # As a kill leaves it in the moment for which a VM's socket has a name.
    (mayfly.home / f"run/.socket-{box.id}").touch()
    assert pool.socket.exists() and any(cgroup.exists() for cgroup in cgroups)
    wait_until(lambda: pool.jailers() == [], "the jailers to end")
    with Pool(mayfly):
        assert mayfly.leftovers() == [] and not any(cgroup.exists() for cgroup in cgroups)
    assert os.listdir(mayfly.cwd) == []


def test_a_kill_at_any_moment_damages_nothing_and_leaves_nothing(mayfly):
    files = [mayfly.cwd / str(number) for number in range(20)]
    rewrite = ["run", "-v", ".:/w:rw", "sh", "-c", "for f in /w/*; do echo new >$f; done"]

    def reset():
        for file in files:
            file.write_text("old\n")

    reset()
    with Pool(mayfly, warm=1) as pool:
        pool.await_state("warm", 1)
        began = time.monotonic()
        mayfly(*rewrite)
        length = 2 * (time.monotonic() - began)

    hits = []
    for moment in kill_moments(6, length, lambda: any(hits)):
        reset()
        with Pool(mayfly, warm=1) as pool:
            logs = mayfly.count_logs()
            task = mayfly.start(*rewrite)
            time.sleep(moment)
            pool.process.kill()
            pool.process.wait()
        stderr = task.communicate(timeout=TIMEOUT)[1]
        hits.append(task.returncode != 0 and mayfly.count_logs() > logs)
        # A note about the last round's interrupted write-back may come first.
        assert task.returncode == 0 or (task.returncode == 125 and b"mayfly: the pool" in stderr)
        assert {file.read_text() for file in files} <= ({"old\n", "new\n"} if task.returncode else {"new\n"})
        wait_until(lambda: pool.jailers() == [], "the jailers to end")
    with Pool(mayfly):
        assert mayfly.leftovers() == []
        # The next write-back clears away the journal of one that was cut short.
        mayfly.sh("rm /w/0", "-v", ".:/w:rw")
        assert sorted(mayfly.cwd.iterdir()) == sorted(files[1:])


def test_a_pool_with_few_descriptors_keeps_enough_to_write_back(mayfly):
    with Pool(mayfly, config={"queue_timeout": 0}, wrapper=["prlimit", "--nofile=102"], warns=True) as pool:
        assert pool.warning == "mayfly-pool: the limit of 102 open files lowers max_sandboxes to 1\n"
        box = pool.create(**writable(mayfly.cwd))
        box.sh("touch made")
        assert pool(*CREATE, status=429)["code"] == "full"
        crowd = [pool.connect() for _ in range(100)]
        assert Answer(crowd[-1], CREATE).read() == {
            "code": "unavailable",
            "error": "the pool has too many connections",
        }
    assert os.listdir(mayfly.cwd) == ["made"]


def test_running_out_of_descriptors_at_any_step_is_an_error_and_leaks_none(mayfly):
    def at_rest():
        return len(os.listdir(f"/proc/{pool.process.pid}/task")) == 2 and pool.descriptors()

    def set_limit(limit):
        resource.prlimit(pool.process.pid, resource.RLIMIT_NOFILE, (limit, hard))

    with Pool(mayfly) as pool:
        usual, hard = resource.prlimit(pool.process.pid, resource.RLIMIT_NOFILE)
        pool.run("true")
        held = len(wait_until(at_rest, "the pool to rest"))
        set_limit(held)
        with pool.send("GET", "/v1/sandboxes") as waiting:
            time.sleep(0.2)
            set_limit(usual)
            assert Answer(waiting, ("GET", "/v1/sandboxes")).read() == {"sandboxes": []}

        for spare in range(1, 48):
            assert len(wait_until(at_rest, "the pool to rest")) == held
            set_limit(held + spare)
            answer = pool.open("POST", "/v1/run", sh("touch made", **writable(mayfly.cwd)))
            done = answer.read()
            if done.get("exit_code") == 0:
                break
            assert answer.status == 503 or done["exit_code"] == 125, done
            assert "too many open files" in str(done) and os.listdir(mayfly.cwd) == []
        assert os.listdir(mayfly.cwd) == ["made"]
        set_limit(usual)
        pool.stop()
