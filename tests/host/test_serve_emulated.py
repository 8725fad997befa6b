"""`mayfly serve --emulate`, used from outside the emulated host."""

import socket

import pytest
from support import wait_until
from support.cli import mayfly
from support.gateway import Service, make_certificate, tenant


def test_a_task_runs_through_the_emulated_hosts_port_and_a_reload_reaches_it(mayfly):
    config = {"gateway": make_certificate(mayfly.cwd)}
    with Service(mayfly, "--emulate", config=config) as service:
        wait_until(service.env_file.exists, "the variables")
        env = service.client().env
        assert mayfly("run", "--", "echo", "hello", env=env).stdout == "hello\n"
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.2", service.client().port))

        renewed = {"gateway": make_certificate(mayfly.cwd), "tenants": [tenant("ann")]}
        assert "reloaded" in service.reload(renewed)
        assert "does not know this key" in mayfly("ls", env=env, status=125).stderr
        assert mayfly("ls", "-q", env=service.client("ann").env).stdout == ""
