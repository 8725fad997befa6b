"""Diff, refresh and folders, with a real guest. tests/unit/workspace has their cases."""

import io
import tarfile

import pytest
from support import wait_until
from support.pool import fault_in, pool
from support.working_set import shell

IDENTITY = "git config user.name Host; git config user.email host@example.com"

# Serves nothing, but has its working folder in the mount and notes each change that inotify reports.
WATCHER = """
import ctypes, os
libc = ctypes.CDLL(None)
watch = libc.inotify_init()
libc.inotify_add_watch(watch, b".", 0x80)
open("/tmp/seen", "w").close()
os.read(watch, 4096)
open("/tmp/seen", "w").write(open("page").read())
"""


@pytest.fixture(scope="module")
def box(pool):
    shell(
        pool.mayfly,
        f"""mkdir -p repo/src data; echo old | tee repo/a repo/gone repo/src/page data/rows note
        cd repo; git init -q; {IDENTITY}; git add .; git commit -qm first""",
    )
    cwd = pool.mayfly.cwd
    mounts = [f"{cwd}/repo:/w:rw", f"{cwd}/data:/data", f"{cwd}/note:/note"]
    return pool.create(mounts=mounts, workdir="/w", user="1000:1000", timeout="20m", disk="64M")


def in_guest(box, script):
    done = box.sh(script)
    assert done["exit_code"] == 0, done
    return done["stdout"]


def test_a_person_and_an_agent_share_one_checkout(box, pool):
    cli = pool.mayfly
    cli("exec", "-d", "-w", "/w/src", box.id, "--", "python3", "-c", WATCHER)
    in_guest(box, "echo agent > a; echo x > .mcp.json; until [ -e /tmp/seen ]; do sleep 0.1; done")
    shown = cli("diff", box.id)
    assert "-old\n+agent\n" in shown.stdout and "/w/.mcp.json" in shown.stderr
    cli.cwd.joinpath("patch").write_bytes(box("GET", "/diff"))
    assert shell(cli, "cd repo; git apply --numstat ../patch; git apply --check ../patch") == "1\t1\ta\n"
    assert {record["path"] for record in box.records("file_shown")} == {"/w/a"}

    shell(
        cli,
        """echo host | tee repo/src/page repo/added data/rows note
        cd repo; rm gone; git add .; git commit -qm host; echo SECRET > .env""",
    )
    assert "/w/.env" in cli("refresh", box.id).stderr
    wait_until(lambda: in_guest(box, "cat /tmp/seen") == "host\n", "the watcher to see the edit")
    seen = in_guest(
        box,
        """cat /data/rows /note; stat -c %u added; git log -1 --format=%s; git status -s
        for f in /data/rows /note; do (echo x > $f) 2>/dev/null && echo wrote; done
        rm added .mcp.json; git commit -qam agent""",
    )
    assert seen == "host\nhost\n1000\nhost\n M a\n?? .mcp.json\n"
    assert cli("sync", box.id).stderr == ""
    after = shell(cli, "cd repo; git fsck --no-dangling; git log --format=%s; git status -s; ls")
    assert after.split() == ["agent", "host", "first", "??", ".env", "a", "src"]


def test_a_refresh_that_does_not_fit_or_collides_loses_nothing(box, pool):
    cli = pool.mayfly
    in_guest(box, "echo agent > both")
    shell(cli, "cd repo; echo host | tee both early; head -c 70M /dev/zero > large")
    assert box("POST", "/refresh", status=413)["code"] == "too_large"
    assert in_guest(box, "ls -A | grep -e early -e mayfly; cat both") == "agent\n"
    shell(cli, "rm repo/large")
    assert "/w/both" in cli("refresh", box.id, status=125).stderr
    assert in_guest(box, "cat early both; rm both") == "host\nagent\n"
    assert box("POST", "/refresh") == {"refresh": "complete", "changed": 1, "notes": []}


def test_folders_go_in_and_out_with_their_modes(box, pool):
    cli = pool.mayfly
    listing = "find . -printf '%p %y %m %l\\n' | LC_ALL=C sort"
    shell(cli, "mkdir -pm 750 tree tree/d; cd tree; echo x > d/run; chmod 755 d/run; ln -s d/run link")
    tree = shell(cli, f"cd tree; {listing}; echo SECRET > .env")
    assert "/tmp/tree/.env" in cli("cp", "tree", f"{box.id}:/tmp").stderr
    assert in_guest(box, f"cd /tmp/tree; {listing}; ln -s /etc/passwd out") == tree
    assert "/tmp/tree/out" in cli("cp", f"{box.id}:/tmp/tree", "back").stderr
    assert shell(cli, f"cd back; {listing}") == tree
    cli("cp", f"{box.id}:/tmp/tree/link", "tool")
    assert shell(cli, "stat -c %a tool") == "755\n"

    tar = box("GET", "/archive?path=/tmp/tree/d/run")
    assert [(entry.name, entry.mode) for entry in tarfile.open(fileobj=io.BytesIO(tar))] == [("run", 0o755)]
    for method, path, body, status, fault in [
        ("GET", "/absent", b"", 404, ("not_found", "path")),
        ("GET", "/usr", b"", 413, ("too_large", None)),
        ("GET", "/tmp&mode=700", b"", 400, ("invalid", "mode")),
        ("PUT", "/tmp/new", tar[:700], 400, ("invalid", None)),
        ("PUT", "/data", tar, 400, ("invalid", "path")),
        ("PUT", "/note", tar, 400, ("invalid", "path")),
    ]:
        assert fault_in(box(method, f"/archive?path={path}", body, status)) == fault
    in_guest(box, "test ! -e /tmp/new && mkdir /tmp/run")
    assert fault_in(box("PUT", "/archive?path=/tmp", tar, 409)) == ("conflict", "path")
