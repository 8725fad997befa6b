"""Write-back under `--emulate`, where the source and the state folder are on 9p."""

import os
import signal
import time

from support import TIMEOUT, wait_until
from support.cli import mayfly
from support.mcp import Server
from support.working_set import shell, withheld


def test_an_emulated_write_back_is_confined_and_is_finished_outside_after_a_kill(mayfly):
    shell(mayfly, "mkdir -p w/data; cd w; echo old | tee a z data/f; git init -q; git add .")
    mayfly.env |= {"GIT_AUTHOR_NAME": "A", "GIT_AUTHOR_EMAIL": "a@example.com"}
    mayfly.env |= {"GIT_COMMITTER_NAME": "A", "GIT_COMMITTER_EMAIL": "a@example.com"}
    script = """
        set -e; mv data dataset; echo new | tee a z; git add .; git commit -qm work
        echo start > sparse; truncate -s 20M sparse; ln -s /etc/passwd out
    """
    words = ("run", "--emulate", "--disk=16M", "-v", "w:/w:rw", "-w/w", "sh", "-c", script)
    with mayfly.start(*words, env={"MAYFLY_FAILPOINTS": "stop@settle:1"}) as task:
        try:
            wait_until(
                lambda: task.poll() is not None or (mayfly.cwd / "w/z").read_text() == "new\n", "renames"
            )
            assert task.poll() is None, task.communicate()
            # Its locks are not this host's, and still it must be left alone.
            mayfly("run", "--emulate", "--image=default", "true")
            assert len(list(mayfly.cwd.glob("w/.mayfly-writeback-*"))) == 1
        finally:
            task.kill()
            task.communicate(timeout=TIMEOUT)
    assert "writeback_landlock" in min(mayfly.home.glob("logs/*")).read_text()
    assert "finished an interrupted write-back" in mayfly("gc").stderr
    assert sorted(os.listdir(mayfly.cwd / "w")) == [".git", "a", "dataset", "sparse", "z"]
    assert (
        shell(mayfly, "cd w; git fsck --no-dangling; git status --short; git log --format=%s")
        == "?? sparse\nwork\n"
    )
    assert (mayfly.cwd / "w/sparse").stat().st_blocks < 100
    assert shell(mayfly, f"cat {mayfly.home}/kept/*-withheld/w/out") == "/etc/passwd"


def test_an_emulated_run_guards_what_only_the_real_host_can_see(mayfly):
    """The emulated host sees no global git config, no .git above the mount, and no --env-file."""
    shell(
        mayfly,
        """
        git config --global filter.s.clean "$PWD/repo/web/strip"
        git init -q repo; cd repo; git config core.hooksPath web/hooks; mkdir -p web/hooks; cd web
        echo A=1 | tee hooks/pre-commit strip variables plain
        """,
    )
    flags = ["--emulate", "--env-file=repo/web/variables", "-v", "repo/web:/w:rw", "-w/w"]
    mayfly.sh("echo B=2 | tee hooks/pre-commit strip variables plain", *flags)
    assert withheld(mayfly, "out") == {
        "/w/hooks/pre-commit": "git_hook",
        "/w/strip": "git_program",
        "/w/variables": "run_settings",
    }
    assert shell(mayfly, "grep -rl B=2 repo") == "repo/web/plain\n"


def test_an_emulated_mcp_server_that_is_killed_as_it_ends_still_writes_back(mayfly):
    shell(mayfly, "mkdir w; echo old >w/0")
    # As `chmod 600; setfacl -m u:1234:rw` leaves it.
    acl = bytes.fromhex(
        "02000000 01000600ffffffff 02000600d2040000 04000000ffffffff 10000600ffffffff 20000000ffffffff"
    )
    os.setxattr(mayfly.cwd / "w/0", "system.posix_acl_access", acl)
    with Server(mayfly, "--emulate", "--cold", "-v", "w:/w:rw", "-w/w") as server:
        assert not server.call("run_command", command="for n in $(seq 0 19); do echo new >$n; done")[
            "isError"
        ]
        server.process.send_signal(signal.SIGINT)
        time.sleep(0.05)
        server.process.kill()
        # Standard error stays open until all is done.
        server.process.stderr.read()
    assert [file.read_text() for file in (mayfly.cwd / "w").iterdir()] == ["new\n"] * 20
    assert os.getxattr(mayfly.cwd / "w/0", "system.posix_acl_access") == acl
