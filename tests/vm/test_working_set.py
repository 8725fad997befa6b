"""Mounts in a real guest: what goes in, and what the overlay's changes come to on the host."""

import signal
import subprocess

import pytest
from support import TIMEOUT
from support.cli import mayfly, mayfly_as_user
from support.working_set import differences, logged_changes, logged_inputs, shell, snapshot, withheld

LISTING = r"""
find . -mindepth 1 \( -type d -printf '%p %m\n' -o -printf '%p %y %m %n %T@ %l\n' \) | LC_ALL=C sort
find . -type f -exec cksum {} + | LC_ALL=C sort
"""

TREE = """
mkdir tree; cd tree; mkdir -p bin 空 gone/deep moved/in left right again far/away locked
for name in edit mode same gone/deep/f moved/in/f left/f right/f again/old to-folder locked/f 中文.txt; do
  echo $name > $name
done
printf '#!/bin/sh\\necho ran\\n' > bin/run; chmod 755 bin/run; chmod 555 locked
seq 300000 > big; ln -s bin/run link; ln -s /etc/hosts absolute
echo one > one; ln one far/away/one; echo two > gone/two; ln gone/two far/two
"""

# Each line takes the overlay down another path: whiteouts, opaque folders, redirects, and its index
# of hard links, by which a file changes under names that the task never used.
EDITS = """
echo more >> edit; chmod 700 mode; touch -d @1000000000.25 中文.txt; : >> same; echo x >> big
echo more >> one; echo more >> gone/two; rm -r gone
mv moved bin/here; mv left swap; mv right left; mv swap right
rm -r again; mkdir again; echo new > again/new
rm to-folder; mkdir to-folder; echo new > to-folder/f; echo more >> locked/f
ln -sf edit link; echo new > 新; ln 新 空/twin; mkdir empty
"""


@pytest.mark.parametrize(("cli", "user"), [("mayfly", "0"), ("mayfly_as_user", "1234:1234")])
def test_a_tree_is_the_same_inside_and_out(request, cli, user):
    mayfly = request.getfixturevalue(cli)
    owner = mayfly.cwd.stat().st_uid
    given = shell(mayfly, f"{TREE}\nchown -Rh {owner}:{owner} .\n{LISTING}")
    before = snapshot(mayfly.cwd / "tree", "/work")
    script = f"set -e; ./link; find . ! -uid $(id -u)\n{LISTING}\necho --\n{EDITS}\n{LISTING}"
    done = mayfly.sh(script, "-v", "tree:/work:rw", "-w", "/work", "-u", user)
    seen, left = done.stdout.split("--\n")
    assert seen == "ran\n" + given
    assert shell(mayfly, f"cd tree; find . ! -uid {owner}\n{LISTING}") == left
    assert logged_inputs(mayfly) == {path: facts[2] for path, facts in before.items()}
    changes = differences(before, snapshot(mayfly.cwd / "tree", "/work"))
    del changes["/work/to-folder"]
    assert logged_changes(mayfly) == changes
    (replaced,) = [record for record in mayfly.records("file_out") if record["path"] == "/work/to-folder"]
    assert (replaced["change"], replaced["type"]) == ("modified", "directory")
    assert "/work/same" not in logged_changes(mayfly)


def test_eight_mounts_of_every_kind_and_their_guards(mayfly):
    shell(mayfly, "mkdir app data; echo old | tee data/rows notes settings; echo SECRET > app/.env")
    mounts = ["data:/app/in/data", "app:/app:rw", "new/out:/app/in/data/out:rw", "notes:/etc/notes:rw"]
    mounts += ["settings:/app/settings", "data:/a", "data:/b", "data:/c"]
    script = """
        cat /app/in/data/rows /app/settings /c/rows; ls -A /app
        mount -o remount,rw /a 2>/dev/null
        for f in /a/rows /app/settings; do (echo x > $f) 2>/dev/null && echo wrote; done
        echo new | tee /etc/notes /app/in/data/out/result /app/.env /app/suid > /dev/null
        chmod 4755 /app/suid; mknod /app/device b 8 0; ln -s /etc/passwd /app/escape; exit 7
    """
    done = mayfly.sh(script, *(f"--volume={mount}" for mount in mounts), status=7)
    assert done.stdout == "old\nold\nold\nin\nsettings\n"
    assert shell(mayfly, "cat notes new/out/result app/.env; ls app; stat -c %a app/suid").split() == [
        *("new", "new", "SECRET", "suid", "755")
    ]
    assert withheld(mayfly, "in") == {"/app/.env": "credential"}
    assert withheld(mayfly, "out") == {
        "/app/.env": "withheld_in",
        "/app/device": "special_file",
        "/app/escape": "symlink_outside",
    }
    assert all(path in done.stderr for path in ("/app/.env", "/app/device", "/app/escape"))


@pytest.mark.parametrize(
    ("ending", "flags", "status"),
    [
        ("sleep 1000", ["--timeout", "8s"], 124),
        ("exec tail /dev/zero", ["--memory", "96M"], 137),
        ("cat /dev/zero > /filler", ["--disk", "32M"], 1),
    ],
    ids=["timeout", "memory", "full disk"],
)
def test_work_comes_back_however_the_task_ends(mayfly, ending, flags, status):
    mayfly.sh(f"echo saved > /out/f; {ending}", "-v", "out:/out:rw", *flags, status=status)
    assert (mayfly.cwd / "out/f").read_text() == "saved\n"
    assert mayfly.records("end")[0]["writeback"] == "complete"


def test_work_comes_back_after_ctrl_c(mayfly):
    script = "echo saved > /out/f; echo ready; exec sleep 1000"
    with mayfly.start("run", "-v", "out:/out:rw", "--", "sh", "-c", script) as process:
        assert process.stdout.readline() == b"ready\n"
        process.send_signal(signal.SIGINT)
        assert process.wait(TIMEOUT) == 130
    assert (mayfly.cwd / "out/f").read_text() == "saved\n"


def test_a_conflict_exits_125_and_names_where_the_work_is(mayfly):
    shell(mayfly, "mkdir w; echo old > w/both")
    script = "echo guest | tee /w/both /w/free; read line"
    words = ("run", "-i", "-v", "w:/w:rw", "--", "sh", "-c", script)
    with mayfly.start(*words, stdin=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "guest\n"
        (mayfly.cwd / "w/both").write_text("host\n")
        _, stderr = process.communicate("\n", TIMEOUT)
    assert process.returncode == 125
    kept = stderr.split("is kept in ")[1].splitlines()[0]
    assert shell(mayfly, f"cat w/both w/free {kept}/w/both") == "host\nguest\nguest\n"
    assert mayfly.records("end")[0]["writeback"] == "conflict"


def test_an_entry_that_cannot_come_back_costs_only_itself(mayfly):
    script = "cd /w; echo a > report; truncate -s 1T z; mkdir -p $(printf d/%.0s $(seq 130))"
    done = mayfly.sh(script, "-v", "w:/w:rw", "--disk", "16M", status=125)
    assert "/w/z: the holes" in done.stderr and "/d/d: its path is over" in done.stderr
    assert shell(mayfly, "ls -A w; cat w/report") == "d\nreport\na\n"
    assert mayfly.records("end")[0]["writeback"] == "lost"


def test_changes_may_be_discarded_or_put_aside(mayfly):
    shell(mayfly, "mkdir w; echo old | tee w/edit w/gone w/skip.log")
    before = snapshot(mayfly.cwd / "w", "/w")
    script = "cd /w; ls; echo new > edit; rm gone"
    assert mayfly.sh(script, "-v", "w:/w:rw", "--discard", "--exclude", "*.log").stdout == "edit\ngone\n"
    assert not logged_changes(mayfly)
    mayfly.sh(script, "-v", "w:/w:rw", "--changes-to", "review")
    assert shell(mayfly, "cat review/w/edit review/deleted.txt") == "new\n/w/gone\n"
    assert snapshot(mayfly.cwd / "w", "/w") == before
