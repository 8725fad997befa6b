"""One tenant takes all that it can of each thing in turn, on a server with 1 GiB and a small disk."""

import contextlib
import json
import subprocess
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from support import wait_until
from support.cli import CGROUPS, Mayfly
from support.gateway import Service, tenant
from support.images import file, symlink, tar
from support.pool import sh
from support.tenants import MIB, build, finish, take_checkpoints, take_log, unfinished, until_refused

SHELL = [file("busybox", Path("/bin/busybox").read_bytes(), mode=0o755), symlink("bin/sh", "/busybox")]
SHELL.append(symlink("bin/true", "/busybox"))
SMALL = {"image": "small", "memory": "64M"}
DISK = 1024 * MIB


@pytest.fixture
def service(tmp_path):
    (tmp_path / "server").mkdir()
    server = Mayfly(tmp_path / "server")
    server.home.mkdir()
    subprocess.run(["mkfs.ext4", "-q", "-m0", tmp_path / "disk", f"{DISK // MIB}M"], check=True)
    subprocess.run(["/sbin/modprobe", "-qa", "loop", "ext4"])  # an emulated host loads nothing by itself
    subprocess.run(["mount", "-o", "loop", tmp_path / "disk", server.home], check=True)
    server("image", "import", "--name", "small", "-", input=tar(*SHELL), text=False)
    pod = CGROUPS / f"pod-{tmp_path.name}"
    pod.mkdir()
    (CGROUPS / "cgroup.subtree_control").write_text("+memory +pids +cpu")
    (pod / "memory.max").write_text("1G")
    server.wrapper = ["sh", "-c", f'echo $$ >{pod}/cgroup.procs; exec prlimit --nofile=1024 "$@"', "sh"]
    tenants = [tenant(name, all_images=True, max_checkpoints=1000) for name in ("ann", "bob")]
    config = {"tenants": tenants, "max_sandboxes": 8, "warm": [SMALL], "image_quota": "24M"}
    try:
        with Service(server, config=config) as running:
            running.pod = pod
            yield running
        assert "oom_kill 0" in (pod / "memory.events").read_text()
    finally:
        (pod / "cgroup.kill").write_text("1")
        subprocess.run(["umount", "--lazy", server.home], check=True)


def readiness(service):
    try:
        return urllib.request.urlopen(service.url + "/readyz").status
    except urllib.error.HTTPError as error:
        return error.code


def test_whatever_ann_takes_bob_creates_runs_forks_and_writes_back(service, tmp_path):
    ann, bob = service.client("ann"), service.client("bob")
    client = Mayfly(tmp_path)
    client.env |= bob.env

    def check_bob_works():
        box = client("create", "--image=small", "--memory=64M", "-v", "p:/w:rw").stdout.strip()
        client("exec", box, "sh", "-c", f"echo {box} >/w/out")
        client("rm", client("fork", "--discard", box).stdout.strip(), box)
        assert (client.cwd / "p/out").read_text() == box + "\n" and readiness(service) == 200

    assert build(bob, "kept", MIB)[-1]["exit_code"] == 0
    box = ann.create(**SMALL, timeout="20m")

    for body in b'{"command":[' + b"{}," * (5 * MIB) + b"{}]}", json.dumps(sh("a" * 15 * MIB)).encode():
        with unfinished(ann, "POST", ["/v1/run"] * 8, body) as connections:
            check_bob_works()
            assert "memory for requests" in finish(connections, body)[0]

    with contextlib.ExitStack() as streams:
        sleeper = box("POST", "/exec", sh("sleep 1000", detach=True), 201)["command_id"]

        def attach(_):
            answer = ann.open("GET", f"{box.target}/commands/{sleeper}/output")
            streams.callback(answer.close)
            return answer

        assert "share of the pool's connections" in until_refused(attach)
        check_bob_works()

    for name in "abcdefghij":
        assert build(ann, name, 2 * MIB)[-1]["exit_code"] == 0
    assert (service.mayfly.home / "images/names/built.invalid+bob+kept").exists()

    writers = [ann.create(**SMALL, timeout="20m") for _ in range(2)]
    for writer in writers:
        writer("POST", "/exec", sh("cat /dev/zero >/zeros", detach=True), 201)
    wait_until(lambda: writers[0].records("limit"), "the writes to stall")
    assert writers[0].records("limit")[0]["limit"] == "max_disk"
    assert "(max_disk)" in ann("POST", "/v1/sandboxes", SMALL, 429)["error"]
    assert {(service.pod / f"mayfly-{one.id}/cpu.weight").read_text() for one in (box, *writers)} == {"33\n"}
    check_bob_works()
    assert sum(writer("DELETE")["usage"]["disk_bytes"] for writer in writers) < DISK / 5 * 1.1

    assert "max_stored" in take_checkpoints(box)
    assert "(max_stored)" in take_log(box)
    check_bob_works()

    live = client("create", "--image=small", "--memory=64M", "-v", "p:/w:rw").stdout.strip()
    client("exec", live, "sh", "-c", "echo last >/w/out")
    free = int(subprocess.check_output(["df", "-B1", "--output=avail", service.mayfly.home]).split()[1])
    subprocess.run(["fallocate", "-l", str(free - 20 * MIB), service.mayfly.home / "other"], check=True)
    assert readiness(service) == 503 and bob("POST", "/v1/sandboxes", SMALL, 503)["code"] == "unavailable"
    client("rm", live)
    assert (client.cwd / "p/out").read_text() == "last\n"


def test_a_tenants_sandboxes_and_builds_divide_one_cpu_weight(service):
    ann = service.client("ann")
    ann.create(**SMALL, timeout="20m")
    asked = {
        "name": "slow",
        "dockerfile": "FROM small\nRUN sleep 1000",
        "images": {"small": "small"},
        "memory": "64M",
    }

    def weights():
        with contextlib.suppress(OSError):  # a cgroup may go while it is read
            return {int(path.read_text()) for path in service.pod.glob("mayfly-*/cpu.weight")}
        return set()

    with contextlib.closing(ann.open("POST", "/v1/builds", asked)) as answer:
        assert answer.status == 200, answer.read()
        wait_until(lambda: {33, 67} <= weights(), "the weights to add up to 100")
    wait_until(lambda: weights() == {100}, "the build to end and give its weight back")
