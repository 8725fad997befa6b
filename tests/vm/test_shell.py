"""`mayfly shell` and `mayfly-sh` with real guests. tests/host/test_project.py has what needs none."""

import json

import pytest
from support import BIN, TIMEOUT
from support.cli import mayfly
from support.pool import pool
from support.terminal import Terminal


@pytest.fixture
def project(mayfly, pool):
    mayfly.env["MAYFLY_POOL"] = str(pool.socket)
    (mayfly.cwd / "sub").mkdir()
    (mayfly.cwd / "sub/script").write_text('echo "script $1"')
    limits = {"cpus": 1, "memory": "512M", "disk": "2G"}
    (mayfly.cwd / "mayfly.json").write_text(json.dumps({"image": "default", **limits}))
    mayfly("trust", "--yes")
    mayfly.cwd /= "sub"
    yield mayfly
    mayfly.program = BIN / "mayfly"
    mayfly.wrapper = []
    mayfly("rm", ".")


def test_a_shell_has_the_callers_folder_input_and_arguments(project):
    done = project("shell", "-c", "pwd; cat; test -t 1 || echo error >&2; exit 7", input="given", status=7)
    assert done.stdout == f"{project.cwd}\ngiven" and done.stderr.endswith("error\n")
    project("shell", "--", "absent", status=127)
    project.program = BIN / "mayfly-sh"
    assert project("-lc", 'shopt -q login_shell && echo "$0|$1"', "name", "a b").stdout == "name|a b\n"
    assert project("script", "one").stdout == "script one\n"
    assert project(input="[[ -e script ]] && exit 5", status=5).stdout == ""


def test_a_caller_with_a_terminal_gets_an_interactive_shell(project):
    terminal = Terminal(30, 100)
    with terminal.start(project, "shell") as process:
        terminal.expect(b"# ")
        terminal.type(b"stty size; exit 9\r")
        terminal.expect(b"30 100")
        assert process.wait(TIMEOUT) == 9
