"""The chart on the cluster of tests/hosts/cluster. The tests share one release, and run in this order."""

import base64
import http.client
import json
import os
import signal
import socket
import ssl
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import CHECKOUT, TIMEOUT
from support.e2b import Sdks
from support.gateway import Remote
from support.pool import Sandbox

FOLDER = Path(os.environ["CLUSTER"])
SERVICE = "mayfly.default.svc"
VALUES = {"joinSeconds": 10, "pool": {"max_sandboxes": 2, "warm": [{"count": 0}]}}
VALUES["resources"] = {"requests": {"cpu": "100m", "memory": "1Gi"}, "limits": {"memory": "2Gi"}}
ANYWHERE = ["@internet", *(f"0.0.0.0/0:{port}" for port in (443, 6443, 7070, 10250))]
VALUES["defaultTenant"] = {"ceilings": {"allow_hosts": ANYWHERE}}


def say(*argv):
    return subprocess.check_output(argv, text=True)


def get(*words):
    return json.loads(say("kubectl", "get", "-o", "json", *words))


def secret(name, field):
    return base64.b64decode(get("secret", name)["data"][field]).decode()


def deploy(release="mayfly", **values):
    (FOLDER / "values.json").write_text(json.dumps(VALUES | values))
    say(
        "helm", "upgrade", "--install", release, CHECKOUT / "deploy/helm/mayfly", "-f", FOLDER / "values.json"
    )
    say("kubectl", "rollout", "status", f"statefulset/{release}", "--timeout=15m")


def pod(number):
    return get("pod", f"mayfly-{number}")


def in_pod(number, script):
    return say("kubectl", "exec", f"mayfly-{number}", "--", "sh", "-ec", script)


class Client(Remote):
    def __init__(self, address, release="mayfly"):
        super().__init__(f"https://{address}:7070", secret(f"{release}-key", "key"))
        self.address = address
        self.tls = ssl.create_default_context(cadata=secret(f"{release}-tls", "ca.crt"))

    def connect(self):
        connection = socket.create_connection((self.address, self.port), TIMEOUT)
        return self.tls.wrap_socket(connection, server_hostname="localhost")


def replica(number):
    return Client(pod(number)["status"]["podIP"])


@pytest.fixture(scope="module")
def installed():
    deploy()
    return Client(get("service", "mayfly")["spec"]["clusterIP"])


@pytest.fixture
def service(installed):
    for one in installed("GET", "/v1/sandboxes")["sandboxes"]:
        installed("DELETE", f"/v1/sandboxes/{one['id']}")
    return installed


def test_e2bs_sdk_works_through_the_service(service, tmp_path):
    assert {pod(number)["spec"]["nodeName"] for number in (0, 1)} == {"node1", "node2"}
    (tmp_path / "ca.pem").write_text(secret("mayfly-tls", "ca.crt"))
    (tmp_path / "hosts").write_text(f"127.0.0.1 localhost\n{service.address} {SERVICE}\n")
    url = f"https://{SERVICE}:7070"
    env = {"E2B_API_URL": url, "E2B_SANDBOX_URL": url, "E2B_API_KEY": secret("mayfly-key", "key")}
    env["NODE_EXTRA_CA_CERTS"] = str(tmp_path / "ca.pem")
    with_hosts = [
        "unshare",
        "-m",
        "sh",
        "-c",
        'mount --bind "$0" /etc/hosts && exec "$@"',
        tmp_path / "hosts",
    ]
    assert Sdks(tmp_path, with_hosts, env | {"PATH": os.defpath}).run_readme() == "42\n"


def test_a_full_replica_overflows_and_every_vm_is_inside_its_pod(service):
    first = replica(0)
    boxes = [first.create(memory="128M") for _ in range(4)]
    assert [box.id[:2] for box in boxes] == ["00", "00", "01", "01"]
    assert first("POST", "/v1/sandboxes", {}, 429)["code"] == "full"
    for box in boxes:
        assert Sandbox(service, box.created).sh("echo here")["stdout"] == "here\n"
    assert all(condition["status"] == "True" for condition in pod(0)["status"]["conditions"])

    groups = in_pod(0, "for p in /proc/[0-9]*; do ! grep -qs vmm $p/comm || cat $p/cgroup; done").split()
    container = pod(0)["status"]["containerStatuses"][0]["containerID"].split("/")[-1]
    assert len(groups) == 2 and all(f"/{container}/" in group for group in groups)


def check_isolation(service):
    pods = [pod(number)["status"] for number in (0, 1)]
    places = [("kubernetes.default.svc.cluster.local", 443), ("203.0.113.1", 443), ("192.0.2.1", 6443)]
    places += [(service.address, 7070)]
    places += [(one["hostIP"], 10250) for one in pods] + [(one["podIP"], 7070) for one in pods]
    script = """if True:
        import ssl, socket, sys
        for host, port in eval(sys.argv[1]):
            try:
                plain = socket.create_connection((host, port), 30)
                ssl._create_unverified_context().wrap_socket(plain, server_hostname=host)
                print("reached", host)
            except OSError:
                pass"""
    for place in places[1:]:
        socket.create_connection(place, 10).close()

    with socket.create_server(("203.0.113.200", 80)) as outside, ThreadPoolExecutor() as threads:
        outside.settimeout(TIMEOUT)

        def answer():
            with outside.accept()[0] as client:
                client.recv(4096)
                client.sendall(b"HTTP/1.0 200 OK\r\n\r\noutside")

        threads.submit(answer)
        box = service.create(allow_hosts=ANYWHERE)
        assert box.sh("curl -s http://outside.test/")["stdout"] == "outside"
    done = box("POST", "/exec", {"command": ["python3", "-c", script, repr(places)]})
    assert (done["exit_code"], done["stdout"]) == (0, "")
    assert box.sh("test -e /var/run/secrets")["exit_code"] == 1
    in_pod(0, "test ! -e /var/run/secrets")
    refused = [
        one for one in box.records("connect") if "the cluster that it runs in" in one.get("reason", "")
    ]
    assert len(refused) == len(places)
    box("DELETE")


def test_no_sandbox_reaches_the_cluster(service):
    check_isolation(service)


def test_an_upgrade_to_unprivileged_pods_fails_no_request(service):
    # The nodes give every container the devices. This is the rest of what a device plugin does.
    devices = {"devices.test/kvm": 1}
    for node in "node1", "node2":
        patch = json.dumps({"status": {"capacity": devices, "allocatable": devices}})
        say("kubectl", "patch", "node", node, "--subresource=status", "-p", patch)
    before, upgraded = [pod(number)["metadata"]["uid"] for number in (0, 1)], threading.Event()

    def load():
        served = []
        while not upgraded.wait(1):
            box = service.create(memory="128M")
            box.sh("echo kept >/a")
            assert box.sh("sleep 3; cat /a")["stdout"] == "kept\n"
            box("DELETE")
            served.append(box.id[:2])
        return served

    with ThreadPoolExecutor() as threads:
        loading = threads.submit(load)
        try:
            deploy(devices=devices)
        finally:
            upgraded.set()
    assert set(loading.result()) == {"00", "01"}
    print(len(loading.result()), "sandboxes")
    for number in 0, 1:
        assert pod(number)["metadata"]["uid"] not in before
        assert in_pod(number, "id -u; grep CapBnd /proc/self/status").split() == ["1000", "CapBnd:", "0" * 16]
    check_isolation(service)


def test_with_a_volume_a_sandbox_outlives_its_pod():
    volume = {
        "capacity": {"storage": "100Gi"},
        "accessModes": ["ReadWriteOnce"],
        "hostPath": {"path": "/volume"},
    }
    volume = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "state"}, "spec": volume}
    subprocess.run(["kubectl", "create", "-f", "-"], input=json.dumps(volume).encode(), check=True)
    values = {
        "replicas": 1,
        "persistence": {"enabled": True},
        "nodeSelector": {"kubernetes.io/hostname": "node1"},
    }

    def client():
        return Client(get("pod", "kept-0")["status"]["podIP"], "kept")

    deploy("kept", **values)
    box = client().create(memory="128M")
    running = box.sh("echo kept >/a; sleep 1000 >/dev/null 2>&1 & echo $!")["stdout"]
    before = get("pod", "kept-0")["metadata"]["uid"]
    deploy("kept", **values, podAnnotations={"new": "yes"})
    assert get("pod", "kept-0")["metadata"]["uid"] != before
    assert Sandbox(client(), box.created).sh("cat /a; pidof sleep")["stdout"] == "kept\n" + running
    say("helm", "uninstall", "kept")


def test_a_dead_nodes_sandboxes_give_an_error_and_the_others_go_on(service):
    # This namespace reaches the Services through node1.
    dying = next(number for number in (0, 1) if pod(number)["spec"]["nodeName"] == "node2")
    left = replica(1 - dying)
    lost, kept = Sandbox(left, replica(dying).create().created), left.create()
    watched = lost.stream("echo up; exec sleep 1000")
    os.kill(int((FOLDER / "node2.pid").read_text()), signal.SIGKILL)

    began = time.monotonic()
    assert f"replica {dying} does not answer" in lost("GET", status=503)["error"]
    print(f"the error came after {time.monotonic() - began:.1f} s")
    assert kept.sh("echo fine")["stdout"] == left.run("echo fine")["stdout"] == "fine\n"
    listed = left("GET", "/v1/sandboxes")
    assert [one["id"] for one in listed["sandboxes"]] == [kept.id] and listed["unreachable"] == [dying]
    with pytest.raises(http.client.IncompleteRead):
        watched.read()

    say("kubectl", "wait", "--for=condition=Ready=false", f"pod/mayfly-{dying}", "--timeout=3m")
    time.sleep(10)  # for kube-proxy
    for _ in range(8):
        assert Sandbox(service, kept.created).sh("echo fine")["stdout"] == "fine\n"
