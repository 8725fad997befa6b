"""The pool at scale, with a real network, and under systemd."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import CHECKOUT, TIMEOUT, wait_until
from support.cli import CGROUPS, ORDINARY_USER, mayfly, mayfly_as_user
from support.egress import TOKEN, find, world
from support.egress_runs import online, with_secret
from support.images import file, tar
from support.pool import Answer, Pool, output_of, sh


def available_mib():
    return int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0]) // 1024


def test_50_sandboxes_run_at_once_and_no_output_is_crossed(mayfly):
    count = 50
    script = 'echo up; read word; hostname; for i in $(seq 200); do echo "$word $i"; echo "$NAME" >&2; done'
    with Pool(mayfly, warm=2, config={"queue_timeout": "10m"}) as pool, ThreadPoolExecutor(8) as threads:

        def start(number):
            body = sh(script, env={"NAME": f"name-{number}"}, stream=True, stdin_open=True, timeout="1h")
            run = pool.open("POST", "/v1/run", body)
            run.start = run.event()
            assert run.event()["text"] == "up\n"
            return run

        def finish(number, run):
            pool("POST", f"/v1/commands/{run.start['command_id']}/stdin", b"word-%d\n" % number, 204)
            events = run.read()
            lines = [run.start["sandbox"], *(f"word-{number} {i}" for i in range(1, 201))]
            assert output_of(events).decode().splitlines() == lines
            assert output_of(events, "stderr") == b"name-%d\n" % number * 200
            return events[-1]["exit_code"]

        pool.await_state("warm", 2)
        before = available_mib()
        runs = list(threads.map(start, range(count)))
        assert pool.metrics()['sandboxes{state="running"}'] == count
        print(f"{count} sandboxes took {before - available_mib()} MiB of the host's memory")
        assert list(threads.map(finish, range(count), runs)) == [0] * count


def test_a_request_that_never_ends_is_given_up_on(mayfly):
    with Pool(mayfly) as pool:
        half_a_head = pool.connect()
        half_a_head.sendall(b"POST /v1/run HT")
        for connection in [half_a_head, pool.send("POST", "/v1/run", b"{", length=9)]:
            answer = Answer(connection, ("POST", "/v1/run"))
            assert (answer.status, answer.read()["code"]) == (408, "timed_out")


def test_a_warm_vm_follows_its_images_name(mayfly):
    def publish(version):
        layer = tar(file("busybox", Path("/bin/busybox").read_bytes(), mode=0o755), file("version", version))
        mayfly("image", "import", "--name=app", "-", input=layer, text=False)

    def run():
        pool.await_state("warm", 1)
        done = pool("POST", "/v1/run", {"image": "app", "command": ["/busybox", "cat", "/version"]})
        return done["stdout"], mayfly.records("start")[0]["started_from"]

    publish(b"1")
    with Pool(mayfly, warm=1, config={"warm": [{"image": "app"}]}) as pool:
        assert run() == ("1", "pool")
        pool.await_state("warm", 1)
        publish(b"2")
        assert [run(), run()] == [("2", "template"), ("2", "pool")]


def test_a_secret_travels_from_the_client_to_its_host_alone(online, world):
    del online.env["TOKEN"], online.env["GITHUB_TOKEN"]
    script = 'echo $TOKEN; curl -fs -H "Authorization: $TOKEN" https://api.test/ https://other.test/; true'
    with Pool(online, warm=1) as pool:
        pool.await_state("warm", 1)
        done = online.sh(script, *with_secret(world, "api.test"), env={"TOKEN": TOKEN})
    assert TOKEN not in done.stdout and "other.test" in done.stderr
    (request,) = world.seen("http")
    assert TOKEN in json.dumps(request) and find(online.records(), "secret_use", decision="allow")
    assert online.records("start")[0]["started_from"] == "pool"
    assert subprocess.run(["grep", "-rqF", TOKEN, online.home]).returncode == 1


def test_the_unit_gives_an_ordinary_user_cgroups_and_drains_on_stop(mayfly_as_user):
    """Under a user manager of the test's own, which knows no unit but ours."""
    mayfly = mayfly_as_user
    home = Path(mayfly.env["HOME"])
    (home / ".local").symlink_to(mayfly.program.parents[1])
    for folder in ["units", "run"]:
        (home / folder).mkdir()
    shutil.copy(home / ".local/share/mayfly/mayfly-pool.service", home / "units")
    for target in ["default", "basic"]:
        (home / f"units/{target}.target").write_text("[Unit]\nAllowIsolate=yes\n")
    cgroup = CGROUPS / f"unit-test-{os.getpid()}"
    (CGROUPS / "cgroup.subtree_control").write_text("+cpu +memory +pids")
    cgroup.mkdir()
    subprocess.run(["chown", "-R", str(ORDINARY_USER), home / "run", cgroup], check=True)
    mayfly.env |= {"XDG_RUNTIME_DIR": f"{home}/run", "SYSTEMD_UNIT_PATH": f"{home}/units"}
    booted = (
        f'echo $$ >{cgroup}/cgroup.procs; mount -t tmpfs run /run; mkdir -p /run/systemd/system; exec "$@"'
    )
    argv = [
        "unshare",
        "--mount",
        "sh",
        "-ec",
        booted,
        "sh",
        *mayfly.wrapper,
        "/lib/systemd/systemd",
        "--user",
    ]

    def systemctl(*words):
        inside = ["nsenter", f"--target={manager.pid}", "--mount", *mayfly.wrapper]
        command = [*inside, "systemctl", "--user", *words, "mayfly-pool"]
        return subprocess.check_output(command, env=mayfly.env, text=True, timeout=TIMEOUT)

    with subprocess.Popen(argv, env=mayfly.env) as manager:
        try:
            wait_until((home / "run/systemd/private").exists, "the manager")
            systemctl("start")
            mayfly.env["MAYFLY_POOL"] = f"{home}/run/mayfly.sock"
            created = mayfly("create", "--cpus=0.5", "-v", "w:/w:rw")
            assert created.stderr == ""
            id = created.stdout.strip()
            (limit,) = cgroup.glob(f"**/mayfly-pool.service/mayfly-{id}/cpu.max")
            assert limit.read_text() == "50000 100000\n"
            mayfly("exec", id, "touch", "/w/made")
            systemctl("stop")
            assert systemctl("show", "--property=Result") == "Result=success\n"
            assert (mayfly.cwd / "w/made").exists() and mayfly.leftovers() == []
        finally:
            (cgroup / "cgroup.kill").write_text("1")
            manager.wait()
            wait_until(
                lambda: "populated 0" in (cgroup / "cgroup.events").read_text(), "its processes to end"
            )
            for folder, _, _ in os.walk(cgroup, topdown=False):
                os.rmdir(folder)
