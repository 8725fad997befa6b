"""A setting is obeyed or refused, with a local pool and through a gateway. The VMs are stand-ins."""

import json

import pytest
from support.site import MOUNT, Site


@pytest.fixture(params=[False, True], ids=["local", "remote"])
def site(request):
    with Site(request.param, has_vms=False) as running:
        yield running


def test_exclude_takes_a_path_as_the_shell_completes_it(site):
    for name in "secrets/key", "keep":
        (site.source / name).parent.mkdir(exist_ok=True)
        (site.source / name).write_text("text")
    (site.cli.cwd / "link").symlink_to("p")
    for pattern in "p/secrets", "./p/secrets/", "../work/p/sec*", site.source / "secrets", "link/secrets":
        assert site.cli.sh("ls", *MOUNT, "--exclude", pattern).stdout == "keep\n", pattern
    assert (
        site.cli.sh("ls", "-v", ".:/w", "-w", "/w", "--exclude=../p/secrets", cwd=site.source).stdout
        == "keep\n"
    )
    (site.cli.cwd / "beside").mkdir()
    for pattern in site.cli.cwd / "beside", "./beside", site.source:
        assert "is not inside any mount" in site.cli.sh("ls", *MOUNT, "--exclude", pattern, status=125).stderr


def test_a_task_cannot_change_the_roots_that_the_client_trusts(site):
    (site.source / "roots.pem").write_text("mine")
    env = {"MAYFLY_CA_FILE": str(site.source / "roots.pem")}
    site.cli.sh("echo planted | tee roots.pem other", *MOUNT, env=env)
    assert site.files() == {"roots.pem": "mine", "other": "planted"}


def test_a_copy_gets_no_variable_that_its_command_does_not_name(site):
    parent = site.cli("create", *MOUNT, "--secret-plain=KEY", env={"KEY": "first"}).stdout.strip()
    site.cli("checkpoint", "--name=saved", "--allow-plain-secrets", parent)
    said = site.cli.sh("true", "--from=saved", env={"KEY": "yours"}, status=125).stderr
    assert "KEY has no value" in said and "--secret-plain KEY" in said
    assert (
        site.cli.sh("echo $KEY", "--from=saved", "--secret-plain=KEY", env={"KEY": "yours"}).stdout
        == "yours\n"
    )


def test_no_other_variable_carries_a_secrets_value_in(site):
    value = "a-long-value-123"
    said = site.cli.sh(
        "true", "--secret=KEY@a.test", f"-eURL=x/{value}", env={"KEY": value}, status=125
    ).stderr
    assert "URL holds the value of the secret KEY" in said and value not in said
    body = {"secrets": ["KEY@a.test"], "secret_values": {"KEY": value}, "env": {"URL": value}}
    status, answer = site.call("POST", "/v1/sandboxes", body)
    assert status == 400 and "URL holds the value of the secret KEY" in answer["error"]


def test_a_long_command_is_logged_once(site):
    words = ["true", *["a" * 100_000] * 5]
    status, answer = site.call("POST", "/v1/run", {"command": words})
    assert status == 200, answer
    (log,) = site.server.home.glob("logs/*")
    records = {record["event"]: record for record in map(json.loads, log.read_text().splitlines())}
    assert records["exec_start"]["command"] == words and log.stat().st_size < 550_000
    assert records["start"]["command_cut"] and records["exec"]["command_cut"]


def test_the_pool_itself_bounds_a_cell(site):
    status, answer = site.call("POST", f"/v1/sandboxes/{site.create()}/code", {"code": "#" * (9 << 20)})
    assert (status, answer["field"]) == (400, "code")
