"""What `mayfly serve` checks before any VM is needed."""

import json
import socket

import pytest
from support import BIN, examples
from support.cli import mayfly
from support.gateway import CEILINGS, hash_of, make_certificate, tenant


def refusal(mayfly, *words, config=None):
    if config is not None:
        (mayfly.cwd / "serve.json").write_text(config if isinstance(config, str) else json.dumps(config))
        words += ("--config=serve.json",)
    done = mayfly("serve", "--listen=127.0.0.1:0", "--write-env=env", *words, status=125)
    assert done.stdout == "" and not (mayfly.cwd / "env").exists()
    return done.stderr


@pytest.mark.parametrize("address", ["0.0.0.0:0", "[::]:0", "192.0.2.1:7070"])
@pytest.mark.parametrize("more", [[], ["--emulate"]], ids=["here", "emulated"])
def test_it_listens_beyond_loopback_only_with_tls(mayfly, address, more):
    assert "needs TLS" in refusal(mayfly, "--listen", address, *more)


@pytest.mark.parametrize(
    "word, said",
    [
        ("--listen=7070", "ADDRESS:PORT"),
        ("--listen=127.0.0.1:70000", "ADDRESS:PORT"),
        ("--listen=::1:7070", "ADDRESS:PORT"),
        ("--url=example.com", "--url: expected https://"),
        ("--write-env=absent/env", "absent"),
        ("--config=/dev/null", "not a regular file"),
        ("--warm=many", "--warm"),
    ],
)
def test_bad_options(mayfly, word, said):
    assert said in refusal(mayfly, word)


def test_a_port_that_is_taken(mayfly):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in refusal(mayfly, f"--listen=127.0.0.1:{taken.getsockname()[1]}")


def without(fields, key):
    return {name: value for name, value in fields.items() if name != key}


@pytest.mark.parametrize(
    "tenants, said",
    [
        *(([without(tenant("a"), key)], f"[0].{key}: this field is required") for key in tenant("a")),
        *(([tenant("a", ceilings=without(CEILINGS, key))], f"ceilings.{key}: this") for key in CEILINGS),
        ([tenant("a", ceilings=CEILINGS | {"folders": ["/tmp"]})], "no path on the server"),
        ([tenant("a", keys=["e2b_secret"])], "tenants[0].keys: expected sha256:"),
        ([tenant("a"), tenant("a", keys=[])], "tenants[1].name: it is given twice"),
        ([tenant("a"), tenant("a") | {"name": "b"}], "a has one of them too"),
        ([tenant("../a")], "tenants[0].name: "),
        ([tenant("a", allow_hosts=["@absent"])], "tenants[0].allow_hosts: "),
        ([tenant("a", max_sandbox=1)], "'max_sandboxes'"),
    ],
)
def test_a_bad_tenant_stops_the_start(mayfly, tenants, said):
    stderr = refusal(mayfly, config={"tenants": tenants})
    assert "serve.json: " in stderr and said in stderr and "e2b_secret" not in stderr


def test_a_bad_certificate_or_limit_stops_the_start(mayfly):
    files = make_certificate(mayfly.cwd)
    (mayfly.cwd / "empty").touch()
    for gateway, said in [
        (without(files, "private_key"), "gateway.private_key: this field is required"),
        (files | {"certificate": "absent"}, "absent"),
        (files | {"certificate": "empty"}, "empty is empty"),
        (files | {"certificate": "server.key"}, "gateway.certificate: expected"),
        (files | {"private_key": "server.pem"}, "gateway.private_key: expected"),
        ({"idle_timeout": "0s"}, "gateway.idle_timeout: "),
        ({"max_connection": 1}, "'max_connections'"),
    ]:
        assert said in refusal(mayfly, config={"gateway": gateway})


@pytest.mark.parametrize("saved", ["{}", "\ufeff{}\r\n\r\n"], ids=["plain", "on Windows"])
def test_the_manuals_configuration_is_read(mayfly, saved):
    make_certificate(mayfly.cwd)
    # The pool checks this limit once it, and before it the gateway, have read the file.
    mayfly.wrapper = ["prlimit", "--nofile=500"]
    text = saved.format(examples("docs/gateway.md", "json")[0])
    assert "open files is too low" in refusal(mayfly, "--warm=1000", config=text)


def test_a_new_key_comes_with_its_hash(mayfly):
    first, second = (
        dict(line.split("=") for line in mayfly("serve", "--new-key").stdout.split()) for _ in "ab"
    )
    assert first["MAYFLY_KEY_HASH"] == hash_of(first["MAYFLY_KEY"]) and first != second


@pytest.mark.parametrize("address", ["127.0.0.1:7000", ":7000", "localhost:80", "[::1]:7000", "tcp://host"])
def test_the_pool_takes_no_network_address(mayfly, address):
    mayfly.program = BIN / "mayfly-pool"
    assert "`mayfly serve`" in mayfly("--socket", address, status=125).stderr
    assert list(mayfly.cwd.iterdir()) == []
