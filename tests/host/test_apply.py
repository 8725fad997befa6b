"""`mayfly diff DIR` and `mayfly apply`, on folders that earlier releases wrote."""

import hashlib
import json
import os
import struct

import pytest
from support import CHECKOUT
from support.cli import mayfly, write_log
from support.working_set import shell

TEXTS = "cd source; grep -r . | sort"


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


@pytest.fixture
def cli(mayfly):
    """The task changed `a` and `b`, added `new` and removed `gone`. The host has changed `b` since."""
    shell(
        mayfly,
        """umask 022; mkdir -p source review/w; echo old | tee source/a source/gone; echo host > source/b
        cd review; echo task | tee w/a w/b w/new; echo /w/gone > deleted.txt""",
    )
    return mayfly


def log_of_release(cli):
    mounts = [{"host": f"{cli.cwd}/source", "guest": "/w", "mode": "rw"}]
    return write_log(
        cli,
        1,
        {"event": "start", "version": 1, "mounts": mounts},
        *(
            {"event": "file_in", "path": f"/w/{name}", "sha256": sha256("old\n")}
            for name in ("a", "b", "gone")
        ),
    )


def check_review(cli):
    shown = cli("diff", "review")
    assert "-old\n+task\n" in shown.stdout and "changed on the host: /w/b" in shown.stderr
    assert "-host\n+task\n" in cli("diff", "--force", "review", "b").stdout
    cli("apply", "review", "w/new")
    assert shell(cli, TEXTS).split() == ["a:old", "b:host", "gone:old", "new:task"]
    assert json.loads(cli("apply", "--json", "review", status=125).stdout)["writeback"] == "conflict"
    assert shell(cli, TEXTS).split() == ["a:task", "b:host", "new:task"]


def test_a_folder_with_no_record_is_applied_by_its_log(cli):
    log = log_of_release(cli)
    assert "-v HOST:GUEST" in cli("apply", "review", status=125).stderr
    record = {"sandbox": "x", "event": "file_out", "path": "/w/a", "kept_in": f"{cli.cwd}/review"}
    log.write_text(log.read_text() + json.dumps(record, separators=(",", ":")) + "\n")
    os.utime(log, (1, 1))
    assert "no record" in cli("apply", "review", status=125).stderr
    os.utime(log)
    check_review(cli)
    applied = [record["path"] for record in cli.records("file_out") if "kept_in" not in record]
    assert applied == ["/w/new", "/w/a", "/w/gone"]


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_record_is_followed(cli, version):
    def counted(text):
        return struct.pack("<Q", len(text.encode())) + text.encode()

    sample = (CHECKOUT / f"tests/fixtures/provenance-v{version}.bin").read_bytes()
    for name in ("source", "review"):
        assert counted(f"/tmp/sample/{name}") in sample
        sample = sample.replace(counted(f"/tmp/sample/{name}"), counted(f"{cli.cwd}/{name}"))
    record = cli.home / "provenance" / sha256(f"{cli.cwd}/review")[:32] / sha256("/w")[:32]
    record.parent.mkdir(parents=True)
    record.write_bytes(sample.replace(b"provenance %d" % version, b"provenance 9"))
    assert "later release" in cli("apply", "review", status=125).stderr
    record.write_bytes(sample)
    check_review(cli)


def test_an_apply_that_is_killed_halfway_is_finished(cli):
    done = cli(
        "apply",
        "--force",
        "-v",
        "source:/w",
        "review",
        env={"MAYFLY_FAILPOINTS": "kill@rename:2"},
        status=125,
    )
    assert "interrupted" in done.stderr and "finished" in cli("gc").stderr
    assert shell(cli, TEXTS).split() == ["a:task", "b:task", "new:task"]


@pytest.mark.parametrize(
    "words, said",
    [
        (["apply"], "name a folder"),
        (["apply", "absent"], "no such file"),
        (["apply", "-v", "absent:/w", "review"], "no such file"),
        (["apply", "-v", "source:/w", "review", "a", "typo"], "no change to 'typo'"),
        (["diff", "absent"], "there is no sandbox 'absent'"),
        (["diff", "--force", "absent"], "for a folder"),
    ],
)
def test_bad_input_changes_nothing(cli, words, said):
    before = shell(cli, f"ls; {TEXTS}")
    assert said in cli(*words, status=125).stderr
    assert shell(cli, f"ls; {TEXTS}") == before
