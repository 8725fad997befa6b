"""The Helm chart, as far as it can be judged without a cluster."""

import base64
import json
import subprocess

import pytest
import yaml
from support import CHECKOUT
from support.cli import mayfly
from support.gateway import hash_of, tenant

CHART = CHECKOUT / "deploy/helm/mayfly"
EVERYTHING = {
    "devices": {"devic.es/kvm": 1, "devic.es/tun": 1},
    "persistence": {"enabled": True, "storageClass": "fast"},
    "serviceMonitor": {"enabled": True},
    "autoscaling": {"enabled": True},
    "tenantsSecret": "more",
    "registrySecret": "registry",
    "clusterRanges": ["44.0.0.0/8"],
}


def helm(*words, values):
    program = subprocess.check_output(CHECKOUT / "tests/fixtures/helm/install", text=True).strip()
    return subprocess.run(
        [program, *words, CHART, "-f", "-"], input=json.dumps(values), capture_output=True, text=True
    )


def render(**values):
    done = helm("template", "r", values=values)
    assert done.returncode == 0, done.stderr
    return {(one["kind"], one["metadata"]["name"]): one for one in yaml.safe_load_all(done.stdout) if one}


def files_in(secret):
    return {name: base64.b64decode(value).decode() for name, value in secret["data"].items()}


@pytest.mark.parametrize("values", [{}, {"tls": {"enabled": False}}, EVERYTHING])
def test_helm_finds_no_fault(values):
    done = helm("lint", "--strict", values=values)
    assert done.returncode == 0, done.stdout


def test_the_schema_refuses_mistakes():
    for values in (
        {"replica": 3},
        {"replicas": 257},
        {"clusterRanges": ["all"]},
        {"resources": {"limits": {"memory": None}}},
    ):
        assert "schema" in helm("template", "r", values=values).stderr


def test_the_chart_has_the_programs_version(mayfly):
    assert (
        mayfly("--version").stdout.split()[1]
        == yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]
    )


def test_pods_have_no_token_and_are_privileged_only_without_devices():
    for values, is_privileged in ({}, True), (EVERYTHING, False):
        pod = render(**values)["StatefulSet", "r"]["spec"]["template"]["spec"]
        assert pod["automountServiceAccountToken"] is False
        assert pod["containers"][0]["securityContext"].get("privileged", False) is is_privileged
    assert (
        pod["containers"][0]["resources"]["limits"]["devic.es/kvm"] == 1
        and pod["securityContext"]["runAsUser"] == 1000
    )


def test_a_replica_starts_only_if_the_clusters_public_addresses_are_closed(mayfly):
    objects = render(**EVERYTHING)
    files = files_in(objects["Secret", "r-config"]) | files_in(objects["Secret", "r-tls"])
    for name, text in (files | {"tenants.json": json.dumps([tenant("ann")])}).items():
        (mayfly.cwd / name).write_text(text)
    assert json.loads(files["serve.json"])["tenants"][0]["keys"] == [
        hash_of(files_in(objects["Secret", "r-key"])["key"])
    ]
    words = [
        "serve",
        "--config=serve.json",
        "--replica=r-1",
        "--cluster-address=44.1.2.3",
        "--cluster-address=10.0.0.1",
    ]
    assert "45.1.2.3 is a public one" in mayfly(*words, "--cluster-address=45.1.2.3", status=125).stderr
    assert "--listen" in mayfly(*words, "--listen=nowhere", status=125).stderr
