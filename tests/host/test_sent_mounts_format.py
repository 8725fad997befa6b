"""What an earlier release's client and server kept of a sandbox whose mounts were sent to a gateway."""

import json

import pytest
from support import CHECKOUT
from support.site import Site
from support.working_set import shell

FIXTURES = CHECKOUT / "tests/fixtures"


@pytest.fixture
def site():
    """The samples' paths are under /tmp/sample, so the client sees its folders there."""
    site = Site(is_remote=True, has_vms=False)
    place = """set -e; mkdir "$0/prefix"; mount --bind "$1" "$0/prefix"; shift
        mount --rbind "$0" /mnt; mount -t tmpfs none /tmp; mkdir /tmp/sample
        mount --bind /mnt/work /tmp/sample; mkdir -p /tmp/sample/home
        mount --bind /mnt/mayfly-home /tmp/sample/home; exec "$@" """
    site.cli.wrapper = [
        "unshare",
        "-Urm",
        "sh",
        "-c",
        place,
        site.cli.cwd.parent,
        site.cli.program.parents[1],
    ]
    site.cli.program = "/mnt/prefix/bin/mayfly"
    site.cli.env["MAYFLY_HOME"] = "/tmp/sample/home"
    site.cli.home.mkdir()
    return site


@pytest.mark.parametrize(("last_event", "status"), [("end", 0), ("changes_out", 125)])
def test_format_1_with_changes_that_wait(site, last_event, status):
    shell(
        site.cli,
        f"""umask 022; mkdir source; echo old | tee source/a source/b source/gone
        tar -xf {FIXTURES}/sent-mounts-v1.tar.gz -C {site.cli.home}""",
    )
    (state,) = site.cli.home.glob("sent/*/" + "[0-9a-f]" * 12)
    # That release's server kept a bare stream, and only its log tells whether that was the last.
    depot, logs = site.server.home / "depots/@ann/changes", site.server.home / "logs"
    for folder in depot, logs:
        folder.mkdir(parents=True)
    (site.cli.home / "changes").rename(depot / f"{state.name}-0")
    record = {"sandbox": state.name, "event": last_event}
    (logs / f"20260101T000000.000Z-{state.name}.jsonl").write_text(json.dumps(record) + "\n")
    with site:
        site.cli("sync", state.name, status=status)
        assert site.files(site.cli.cwd / "source") == {"a": "task", "b": "task", "new": "task"}
        assert [*depot.iterdir(), *site.cli.home.glob("sent/*")] == []


def test_format_2_after_both_sides_were_killed_in_a_second_sync(site):
    """The sample has a ticket and its plan, a record, the server's entry, and the pool's mark."""
    shell(
        site.cli,
        f"""tar -xpf {FIXTURES}/sent-mounts-v2.tar.gz --no-same-owner; mv server {site.server.home}
        cp -a home/. {site.cli.home}; rm -r home""",
    )
    with site:
        assert "(sample) died when its pool was killed" in site.stderr.read_text()
        said = site.cli("rm", "sample", status=125).stderr
        assert "finished an interrupted write-back" in said and "What has come back is from" in said
        assert site.files(site.cli.cwd / "source") == {"a": "old", "b": "task", "new": "task"}
