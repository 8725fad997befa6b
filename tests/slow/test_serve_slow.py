"""`mayfly serve` with no configuration, from its start to its end."""

import os
import signal
import stat
import subprocess
import urllib.error
import urllib.request

import pytest
from support import BIN, TIMEOUT, examples, wait_until
from support.cli import mayfly, processes_naming
from support.gateway import Service
from support.pool import WAIT


def is_ready(service):
    try:
        return urllib.request.urlopen(service.url + "/readyz").status == 200
    except urllib.error.HTTPError:
        return False


def test_the_manuals_first_example(mayfly):
    script = examples("docs/gateway.md")[0] + "kill %1; wait %1"
    env = mayfly.env | {"PATH": f"{BIN}:{mayfly.env['PATH']}"}
    done = subprocess.run(
        ["bash", "-ec", script], env=env, cwd=mayfly.cwd, capture_output=True, timeout=TIMEOUT
    )
    assert done.stdout.startswith(b'42\n{"sandboxes":') and done.returncode == 0, done.stderr
    assert stat.S_IMODE((mayfly.cwd / "mayfly.env").stat().st_mode) == 0o600


def test_a_drain_lets_a_remote_command_finish(mayfly):
    with Service(mayfly) as service:
        variables = service.variables()
        assert (
            variables["E2B_API_URL"]
            == variables["E2B_SANDBOX_URL"]
            == variables["MAYFLY_POOL"]
            == service.url
        )
        assert variables["E2B_API_KEY"] == variables["MAYFLY_KEY"]
        command = service.client().create().stream("echo up; cat", stdin_open=True)
        assert is_ready(service)
        service.process.terminate()
        wait_until(lambda: not is_ready(service), "the drain")
        service.client()("POST", command.command + "/stdin", b"last", 204)
        assert [event.get("text", event.get("exit_code")) for event in command.read()] == ["last", 0]
        assert service.process.wait(TIMEOUT) == 0


@pytest.mark.parametrize("victim", ["mayfly", "mayfly-pool"])
def test_nothing_outlives_a_kill(mayfly, victim):
    service = Service(mayfly)
    box = service.client().create()
    running = box.stream(WAIT)
    os.kill(service.process.pid if victim == "mayfly" else service.child(victim), signal.SIGKILL)
    # Every one of its processes holds this pipe.
    said = service.process.communicate(timeout=TIMEOUT)[1]
    assert victim == "mayfly" or (service.process.returncode, "the pool ended" in said) == (125, True)
    wait_until(lambda: processes_naming(f"mayfly-{box.id}") == [], "the VM to end")
    running.close()
