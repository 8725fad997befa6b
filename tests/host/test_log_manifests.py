"""Logs that refer to stored manifests. The sample is a real run's state folder, in format 1."""

import json
import os
import shutil
import tarfile

import pytest
from support import CHECKOUT
from support.cli import mayfly, write_log


@pytest.fixture
def log(mayfly):
    with tarfile.open(CHECKOUT / "tests/fixtures/log-manifests-v1.tar.gz") as sample:
        sample.extractall(mayfly.home)
    (path,) = mayfly.home.glob("logs/*")
    return path


def shown(mayfly, *words, **options):
    return [json.loads(line) for line in mayfly("log", "--json", *words, **options).stdout.splitlines()]


def test_every_record_is_shown_wherever_the_log_is_read_from(mayfly, log):
    records = shown(mayfly)
    assert records == mayfly.records() == shown(mayfly, "--follow")
    assert [r["path"] for r in records if r["event"] == "file_in"] == [f"/w/{n:03}" for n in range(100)]
    assert shown(mayfly, shutil.copy(log, mayfly.cwd)) == records
    assert shown(mayfly, log, env={"MAYFLY_HOME": str(mayfly.cwd / "other")}) == records
    assert "100 files" in mayfly("log").stdout


@pytest.mark.parametrize("fault", ["damaged", "no such file", "newer", "not the name"])
def test_records_that_cannot_be_read_are_named(mayfly, log, fault):
    (piece,) = mayfly.home.glob("manifests/*")
    text = log.read_text()
    if fault == "damaged":
        piece.write_text(piece.read_text().replace("/w/007", "/w/700"))
    elif fault == "no such file":
        piece.unlink()
    elif fault == "newer":
        reference = next(line for line in text.splitlines() if piece.name in line)
        log.write_text(text.replace(reference, reference.replace('"version":1', '"version":2')))
    else:
        log.write_text(text.replace(piece.name, "../manifests/" + piece.name))
    done = mayfly("log", "--json")
    events = [json.loads(line)["event"] for line in done.stdout.splitlines()]
    assert "file_in" not in events and "manifest" in events and events[-1] == "end"
    assert "some records of files are missing" in done.stderr and fault in done.stderr


def test_gc_keeps_a_manifest_as_long_as_any_log_needs_it(mayfly, log):
    (piece,) = mayfly.home.glob("manifests/*")
    newer = shutil.copy(log, log.with_name("29990101T000000.000Z-0123456789ab.jsonl"))
    write_log(mayfly, 1, {"event": "start", "labels": {"event": "manifest"}, "pieces": [piece.name]})
    unused, recent = piece.with_name("0" * 64), piece.with_name("1" * 64)
    for path in unused, recent:
        path.touch()
    for path in log, piece, unused:
        os.utime(path, (0, 0))
    mayfly("gc")
    assert not log.exists() and set(mayfly.home.glob("manifests/*")) == {piece, recent}
    os.utime(newer, (0, 0))
    mayfly("gc")
    assert not piece.exists()
