"""What the pool and its commands do before any VM is needed, and the files that ship with them."""

import json
import re
import socket
import subprocess
from pathlib import Path

import jsonschema
import pytest
from support import BIN, CHECKOUT, TIMEOUT, examples
from support.cli import mayfly
from support.pool_spec import DOCUMENT, OPERATIONS, body_fields


def test_the_openapi_file_is_valid():
    # Debian has the rules of version 3.0. They differ from 3.1's in the schemas, which are judged apart.
    rules = json.loads(Path("/usr/share/openapi-specification/schemas/v3.0/schema.json").read_text())
    rules["definitions"]["Schema"] = {"type": "object", "not": {"required": ["$ref"]}}
    jsonschema.validate(DOCUMENT | {"openapi": "3.0.3"}, rules)
    for schema in DOCUMENT["components"]["schemas"].values():
        jsonschema.Draft202012Validator.check_schema(schema)


@pytest.mark.parametrize("unit", ["pool/mayfly-pool.service", "gateway/mayfly-serve.service"])
def test_systemd_finds_no_fault_in_the_unit(tmp_path, unit):
    (tmp_path / ".local").mkdir()
    (tmp_path / ".local/bin").symlink_to(BIN)
    done = subprocess.run(
        ["systemd-analyze", "--user", "verify", CHECKOUT / unit],
        env={"HOME": tmp_path, "XDG_RUNTIME_DIR": tmp_path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "mayfly" not in done.stderr, done.stderr


@pytest.mark.parametrize(
    "config, words",
    [
        ('{"max_sandbox": 1}', "the nearest known key is 'max_sandboxes'"),
        ('\ufeff{\r\n"max_sandboxes": 4097}\r\n', "max_sandboxes: expected a whole number from 1 to 4096"),
        ('{"version": 2}', "newer"),
        ('{"warm": [{}, {"memory": "1M"}]}', "warm[1].memory: "),
        ('{"warm": [{"count": 1025}]}', "warm[0].count: "),
        ('{"warm": [{"memory": "2G"}], "ceilings": {"memory": "1G"}}', "warm[0]: memory: "),
        ('{"ceilings": {"folders": ["here"]}}', "ceilings.folders: 'here' is not an absolute path"),
        ('{"ceilings": {"allow_hosts": ["@absent"]}}', "ceilings.allow_hosts: "),
        ('{"ceilings": {"allow_private": []}}', "bounds nothing without allow_hosts"),
        ('{"ceilings": {"timeout": "soon"}}', "ceilings.timeout: "),
        ("{", "bad JSON"),
    ],
)
def test_a_bad_configuration_stops_the_start(mayfly, config, words):
    (mayfly.cwd / "pool.json").write_text(config)
    mayfly.program = BIN / "mayfly-pool"
    stderr = mayfly("--socket=socket", "--config=pool.json", status=125).stderr
    assert stderr.startswith("mayfly-pool: pool.json: ") and words in stderr
    assert not (mayfly.cwd / "socket").exists()


def test_bad_options_stop_the_start(mayfly):
    mayfly.program = BIN / "mayfly-pool"
    assert "--socket is required" in mayfly(status=125).stderr
    assert "from 0 to 1024" in mayfly("--socket=socket", "--warm=1025", status=125).stderr
    mayfly.wrapper = ["prlimit", "--nofile=50"]
    assert "50 open files is too low" in mayfly("--socket=socket", status=125).stderr


def test_the_manuals_configuration_is_read(mayfly):
    example = examples("docs/pool.md", "json")[0]
    (mayfly.cwd / "pool.json").write_text(example)
    mayfly.program = BIN / "mayfly-pool"
    # The limit is checked next, and its message shows the five warm VMs.
    mayfly.wrapper = ["prlimit", "--nofile=50"]
    assert "this pool needs 151" in mayfly("--socket=socket", "--config=pool.json", status=125).stderr


@pytest.mark.parametrize(
    "words",
    [
        "create",
        "exec id true",
        "cp id:a b",
        "sync id",
        "ls",
        "rm id",
        "ps id",
        "attach id c",
        "kill id c",
        "port id 80",
        "update id --timeout 1m",
        "eval id 1",
    ],
)
def test_a_command_that_has_no_pool_says_so(mayfly, words):
    done = mayfly(*words.split(), env={"MAYFLY_POOL": "absent"}, status=125)
    assert "cannot connect to absent" in done.stderr and "mayfly-pool --socket" in done.stderr
    assert done.stdout == ""
    if " id" in words:
        assert "there is no sandbox 'id'" in mayfly(*words.split(), status=125).stderr
        assert not (mayfly.home / "run/pools").exists()
    assert list(mayfly.cwd.iterdir()) == []


@pytest.mark.parametrize(
    "words, said",
    [
        ("run true", "cannot connect to absent"),
        ("mcp", "cannot connect to absent"),
        ("run --emulate true", "--emulate cannot be used with the pool"),
        ("create --emulate", "--emulate cannot be used with the pool"),
        ("create --idle-timeout 0", "less than a second"),
        ("exec id", "name a sandbox and a command"),
        ("cp a b", "exactly one side"),
        ("cp /proc id:/a", "/proc"),
        ("rm", "name a sandbox"),
        ("attach id", "name a sandbox and one of its commands"),
        ("kill -s NONE id c", "'NONE' is no signal"),
        ("port id 70000", "with TCP ports up to 65535"),
        ("run -p 80 true", "is not [ADDRESS:]HOST_PORT:GUEST_PORT"),
        ("create --name 0123456789ab", "could be an id"),
        ("create --name a/b", "is no name"),
        ("create --sync-every 10ms", "less than a second"),
    ],
)
def test_mistakes(mayfly, words, said):
    assert said in mayfly(*words.split(), env={"MAYFLY_POOL": "absent"}, status=125).stderr


CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


@pytest.mark.parametrize(
    "words, answer, said",
    [
        ("cp id:a old", CHUNKED + b"4\r\nhalf\r\n", "hung up"),
        ("run true", CHUNKED + b"0\r\n\r\n", "no exit code"),
        ("ls", b"SSH-2.0\r\n", "not HTTP"),
        ("ls", b'HTTP/1.1 500 X\r\nContent-Length: 21\r\n\r\n{"error":"\\u001b[2J"}', "\\x1b[2J"),
    ],
)
def test_a_broken_answer_is_a_failure_that_loses_nothing(mayfly, words, answer, said):
    (mayfly.cwd / "old").write_text("mine")
    with socket.socket(socket.AF_UNIX) as pool:
        pool.bind(str(mayfly.cwd / "pool"))
        pool.listen()
        command = mayfly.start(*words.split(), env={"MAYFLY_POOL": "pool"}, text=True)
        with pool.accept()[0] as connection:
            connection.recv(65536)
            connection.sendall(answer)
    assert said in command.communicate(timeout=TIMEOUT)[1] and command.returncode == 125
    assert sorted(path.name for path in mayfly.cwd.iterdir()) == ["old", "pool"]
    assert (mayfly.cwd / "old").read_text() == "mine"
