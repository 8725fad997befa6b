"""The pool that `mayfly create` starts when none is named. Its guests are stand-ins."""

import fcntl
import json
import os
import select
import shutil
import signal
import time
from pathlib import Path

import pytest
from support import TIMEOUT, wait_until
from support.cli import mayfly
from support.own_pool import folders, keepers, own_pools
from support.site import MOUNT, children_of, stand_in_prefix


@pytest.fixture
def cli(mayfly):
    mayfly.program = stand_in_prefix() / "bin/mayfly"
    (mayfly.cwd / "p").mkdir()
    with own_pools(mayfly):
        yield mayfly


def create(cli, *flags, **options):
    return cli("create", *MOUNT, *flags, **options).stdout.strip()


def await_no_pool(cli):
    wait_until(lambda: not folders(cli), "the pool to end")


def test_ten_commands_start_one_pool_which_ends_once_it_is_empty(cli):
    assert cli("ls", "-q").stdout == "" and not folders(cli)
    racers = [cli.start("create", text=True) for _ in range(10)]
    ids = [racer.communicate(timeout=TIMEOUT)[0].strip() for racer in racers]
    assert sorted(cli("ls", "-q").stdout.split()) == sorted(ids) and len(keepers(cli)) == 1
    cli("rm", *ids[1:])
    time.sleep(0.4)
    assert cli("exec", ids[0], "echo", "alive").stdout == "alive\n"
    cli("rm", ids[0])
    await_no_pool(cli)
    assert "there is no sandbox" in cli("exec", ids[0], "true", status=125).stderr


def test_a_client_that_comes_as_the_pool_ends_succeeds(cli):
    cli.env["MAYFLY_POOL_LINGER"] = "0"
    for pause in range(20):
        cli("rm", create(cli))
        time.sleep(pause / 1000)


def test_the_pool_has_nothing_of_its_first_callers(cli):
    reader, writer = os.pipe()
    create(cli, env={"TOKEN": "first-callers"}, pass_fds=[writer], stdin=writer)
    os.close(writer)
    assert select.select([reader], [], [], 0)[0] and os.read(reader, 1) == b""
    os.close(reader)
    (keeper,) = keepers(cli)
    for pid in keeper, *children_of(keeper):
        assert os.getsid(pid) != os.getsid(0) and os.readlink(f"/proc/{pid}/cwd") == "/"
        assert b"first-callers" not in Path(f"/proc/{pid}/environ").read_bytes()

    create(cli, env={"TOKEN": "another", "PATH": cli.env["PATH"] + ":/opt"})
    assert keepers(cli) == [keeper]
    other = create(cli, "--label=other", env={"SSL_CERT_FILE": "/dev/null"})
    assert len(keepers(cli)) == 2 and cli("ls", "-q", "--label=other").stdout.split() == [other]
    assert cli("exec", other, "echo", "found").stdout == "found\n"


def test_what_is_stored_outlasts_the_pool(cli):
    box = create(cli, "--name=box", "--label=kept")
    cli("exec", box, "sh", "-c", "echo made >file")
    cli("checkpoint", "--name=saved", box)
    cli("pause", box)
    await_no_pool(cli)
    assert [one["state"] for one in json.loads(cli("ls", "--json", "--label=kept").stdout)] == ["paused"]
    assert cli("ls", "-q", "--label=absent").stdout == "" and not folders(cli)
    cli("resume", "box")
    copy = cli("create", "--from=saved").stdout.strip()
    assert [cli("exec", one, "cat", "file").stdout for one in ("box", copy)] == ["made\n"] * 2


def test_after_an_upgrade_the_old_pool_only_finishes_its_work(cli, tmp_path):
    programs = shutil.copytree(stand_in_prefix(), tmp_path / "prefix", copy_function=os.link) / "bin"
    cli.program = programs / "mayfly"
    old = create(cli)
    (old_keeper,) = keepers(cli)
    for name in "mayfly", "mayfly-pool":
        (programs / name).unlink()
        shutil.copy(stand_in_prefix() / "bin" / name, programs)
    (programs / "mayfly-writeback").unlink()
    (programs / "mayfly-writeback").symlink_to("/bin/false")

    new = cli("create").stdout.strip()
    assert len(keepers(cli)) == 2 and cli("ls", "-q").stdout.split() == [old, new]
    cli("exec", old, "sh", "-c", "echo old >file")
    cli("rm", old)
    assert (cli.cwd / "p/file").read_text() == "old\n"
    wait_until(lambda: old_keeper not in keepers(cli), "the old pool to end")
    assert cli("ls", "-q").stdout.split() == [new]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_the_pool_writes_back_when_its_keeper_is_killed(cli, number):
    cli("exec", create(cli), "sh", "-c", "echo made >file")
    os.kill(*keepers(cli), number)
    wait_until((cli.cwd / "p/file").exists, "the write-back")
    assert [create(cli)] == cli("ls", "-q").stdout.split()


def test_the_next_pool_tells_of_the_work_that_died_with_the_last(cli):
    box = create(cli)
    os.kill(*children_of(*keepers(cli)), signal.SIGKILL)
    wait_until(lambda: not keepers(cli), "the keeper to end")
    assert f"the sandbox {box} died when its pool was killed" in cli("create").stderr


def test_a_failure_to_start_gives_the_pools_own_error(cli):
    cli.wrapper = ["prlimit", "--nofile=50"]
    said = cli("create", status=125).stderr.splitlines()
    assert said[0] == "mayfly: cannot start your pool" and "50 open files is too low" in said[1]
    cli.wrapper = []
    assert "MAYFLY_POOL_LINGER" in cli("create", env={"MAYFLY_POOL_LINGER": "soon"}, status=125).stderr
    assert not folders(cli)


def test_an_address_is_used_only_while_its_keeper_lives(cli):
    """The file is as version 1 has it, which later releases must read to find this one's pools."""
    folder = cli.home / "run/pools/000000000000-emulated"
    folder.mkdir(parents=True)
    (folder / "address").write_text('{"key":"e2b_00","url":"http://[","version":1}\n')
    assert cli("ls", "-q").stdout == ""
    with (folder / "address").open() as address:
        fcntl.flock(address, fcntl.LOCK_EX)
        assert "the pool's URL" in cli("ls", status=125).stderr
