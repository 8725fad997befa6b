"""Where features meet, no work is lost and no status lies. The pool is real, and its VMs are stand-ins.

MAYFLY_TEST_VMS=1 runs the same with real guests, as scripts/check-model does.
"""

import itertools
import json
import os
import signal
import threading

import pytest
from support import TIMEOUT
from support.gateway import key_of
from support.mcp import Server, texts
from support.site import MOUNT, Site, soon

HAS_VMS = bool(os.environ.get("MAYFLY_TEST_VMS"))


def make_site(is_remote, **options):
    site = Site(is_remote, HAS_VMS, **options)
    for name in "fg":
        (site.source / name).write_text("first")
    return site


@pytest.fixture(params=[False, True], ids=["local", "remote"])
def site(request):
    with make_site(request.param) as running:
        yield running


@pytest.fixture
def remote():
    with make_site(True) as running:
        yield running


def answer(site, *words, status=0):
    """The fields that say what became of the changes, and stderr."""
    done = site.cli(*words, "--json", status=status)
    fields = json.loads(done.stdout)
    return (fields["writeback"], fields["changes"], fields["changes_at"]), done.stderr


def log_of(side, id):
    (log,) = side.home.glob(f"logs/*-{id}.jsonl")
    return [json.loads(line) for line in log.read_text().splitlines()]


def test_a_copy_is_measured_against_what_its_parent_had_agreed_on(site):
    box = site.create()
    site.sh(box, "echo task >f; echo task >made")
    site.cli("sync", box)
    (site.source / "g").write_text("second")
    site.cli("refresh", box)
    copy = site.cli("fork", box).stdout.strip()
    # Nor does the copy rest on what its parent does later.
    site.sh(box, "echo parent >later")
    site.cli("rm", box)
    (site.source / "g").write_text("first")
    site.sh(copy, "printf first >f; rm made")
    assert answer(site, "sync", copy)[0] == ("complete", "applied", None)
    assert site.files() == {"f": "first", "g": "first", "later": "parent"}


def test_a_sync_that_is_killed_halfway_is_not_forgotten(remote):
    box = remote.create()
    remote.sh(box, "echo task | tee f made z")
    with remote.cli.start("sync", box, env={"MAYFLY_FAILPOINTS": "stop@rename:2"}) as sync:
        soon(lambda: remote.files().get("f") == "task", "the first file to land")
        with open(f"/proc/{sync.pid}/task/{sync.pid}/children") as children:
            writer = int(children.read())
        for pid in sync.pid, writer:
            os.kill(pid, signal.SIGKILL)
    remote.sh(box, "printf first >f; rm made")
    assert answer(remote, "rm", box)[0][0] == "complete"
    assert remote.files() == {"f": "first", "g": "first", "z": "task"}


@pytest.mark.parametrize("earlier", ["sync", "diff"])
def test_changes_from_before_a_crash_are_not_called_complete(remote, earlier):
    box = remote.create("--name=box")
    remote.sh(box, "echo draft >f")
    remote.cli(earlier, box)
    remote.sh(box, "echo final >f")
    remote.kill_pool()
    assert f"{box} (box) died when its pool was killed" in remote.start()
    fields, said = answer(remote, "rm", "box", status=125)
    assert fields[:2] == ("lost", "applied") and "What has come back is from " in said
    assert remote.files()["f"] == "draft" and log_of(remote.cli, box)[-1]["writeback"] == "lost"


def test_a_killed_pools_sandboxes_are_named_and_logged_as_lost(site):
    box = site.create()
    site.kill_pool()
    assert f"{box} died when its pool was killed, so any changes" in site.start()
    end = log_of(site.server, box)[-1]
    assert (end["event"], end["reason"], end["writeback"]) == ("end", "error", "lost")
    assert json.loads(site.server("stats", "--json").stdout)["reasons"] == {"error": 1}
    assert "lost" in site.cli("rm", box, status=125).stderr
    site.kill_pool()
    assert box not in site.start()


def test_the_changes_of_an_expired_sandbox_wait_under_its_name_through_restarts_and_gc(remote):
    box = remote.create("--name=box")
    remote.sh(box, "echo task >f")
    assert "stays" in remote.cli("gc", "--older-than=1ms").stderr
    remote.expire(box)
    end = log_of(remote.server, box)[-1]
    assert (end["writeback"], end["changes"]) == ("waiting", "on_server")
    remote.kill_pool()
    remote.start()
    assert "only copy" in remote.server("gc", "--older-than=1ms").stderr
    remote.cli("gc", "--older-than=1ms")
    elsewhere = {"MAYFLY_HOME": str(remote.folder / "other")}
    assert f"mayfly sync {box}" in remote.cli("rm", "box", env=elsewhere, status=125).stderr
    assert "+task" in remote.cli("diff", "box").stdout
    assert answer(remote, "sync", "box")[0] == ("complete", "applied", None)
    assert remote.files()["f"] == "task" and list(remote.cli.home.glob("sent/*")) == []
    records = log_of(remote.cli, box)
    assert [record["event"] for record in records[:2]] == ["mount_sent", "file_in"]
    assert (records[-1]["reason"], records[-1]["writeback"]) == ("timeout", "complete")


def test_another_tenants_key_neither_reports_on_sent_mounts_nor_forgets_them(remote):
    box = remote.create()
    remote.sh(box, "echo task >f")
    for words in ["sync"], ["rm"], ["rm", "--abandon"]:
        said = remote.cli(*words, box, env={"MAYFLY_KEY": key_of("bob")}, status=None).stderr
        assert "there is no sandbox" in said
    remote.cli("rm", box)
    assert remote.files()["f"] == "task"


def test_of_two_commands_that_end_a_sandbox_the_later_is_told_that_it_has_ended(remote):
    for round in range(5):
        box = remote.create()
        remote.sh(box, f"echo {round} >f")
        both = [remote.cli.start("rm", "--json", box, text=True) for _ in range(2)]
        first, second = sorted((one.communicate(timeout=TIMEOUT) for one in both), reverse=True)
        assert json.loads(first[0])["writeback"] == "complete" and remote.files()["f"] == str(round)
        assert second[0] == "" and "has ended" in second[1] and "waiting" not in second[1]
        assert log_of(remote.cli, box)[-1]["event"] == "end"


def test_ended_sandboxes_with_changes_are_listed_and_a_shared_name_chooses_none(remote):
    boxes = []
    for _ in range(2):
        boxes.append(remote.create("--name=box"))
        remote.expire(boxes[-1])
    for said in remote.cli("ls").stderr, remote.cli("rm", "--abandon", "box", status=125).stderr:
        assert all(box in said for box in boxes)


def test_what_a_copy_had_kept_is_named_when_its_pool_is_killed():
    with make_site(False) as site:
        copy = site.cli("fork", site.create()).stdout.strip()
        site.sh(copy, "echo task >f")
        site.cli("pause", copy)
        site.cli("resume", copy)
        site.kill_pool()
        site.start()
        end = log_of(site.cli, copy)[-1]
        assert (end["writeback"], end["changes_at"]) == ("lost", f"{site.cli.home}/kept/{copy}")


def test_gc_leaves_a_paused_sandboxs_log_and_its_way_back(site):
    box = site.create()
    site.cli("pause", box)
    for side in site.cli, site.server:
        side("gc", "--older-than=1ms")
        assert log_of(side, box)
    site.cli("resume", box)
    site.sh(box, "echo task >f")
    site.cli("rm", box)
    assert site.files()["f"] == "task"


def test_gc_removes_sent_mounts_once_their_server_has_no_use_for_them(remote):
    box = remote.create()
    saved = remote.cli("checkpoint", box).stdout.strip()
    remote.cli("rm", box)
    remote.cli("gc", "--older-than=1ms")
    remote.cli("checkpoint", "rm", saved)
    remote.cli("gc", "--older-than=1ms", env={"MAYFLY_POOL": ""})
    assert len(list(remote.cli.home.glob("sent/*"))) == 1
    remote.cli("gc", "--older-than=1ms")
    assert list(remote.cli.home.glob("sent/*")) == []


def test_copying_the_hosts_version_in_mends_a_conflict(site):
    box = site.create()
    site.sh(box, "echo task >f")
    (site.source / "f").write_text("host\n")
    assert answer(site, "sync", box, status=125)[0] == ("conflict", "kept", f"{site.cli.home}/kept/{box}")
    site.cli("cp", "p/f", f"{box}:/w/./f")
    site.sh(box, "echo more >>f")
    site.cli("sync", box)
    assert site.files()["f"] == "host\nmore"


def test_a_diff_shows_that_a_task_has_undone_an_upload(site):
    box = site.create()
    (site.source / "f").write_text("host")
    site.cli("cp", "p/f", f"{box}:/w/f")
    site.sh(box, "printf first >f")
    assert "+first" in site.cli("diff", box).stdout


def test_changes_that_wait_are_never_evicted_and_new_work_is_refused():
    with make_site(True, tenant_settings={"max_sent": "1M"}) as site:
        boxes = [site.create(), site.create()]
        for box in boxes:
            site.sh(box, f"head -c 700K /dev/zero | tr '\\0' x >{box}")
            site.expire(box)
        assert "max_sent" in site.cli("create", *MOUNT, status=125).stderr
        site.cli("rm", site.cli("create").stdout.strip())
        site.cli("sync", boxes[0])
        assert len(site.files()[boxes[0]]) == 700 << 10
        assert answer(site, "rm", "--abandon", boxes[1])[0] == ("lost", "discarded", None)
        assert site.call("GET", "/v1/changes")[1] == {"changes": []}


def test_an_mcp_server_has_its_mounts_wherever_the_pool_is(site):
    (site.cli.cwd / "policy.json").write_text('{"live": false}')
    with Server(site.cli, *MOUNT, "--policy=policy.json") as server:
        server.call("write_file", path="f", content="task")
        assert "+task" in texts(server.call("show_diff"))[0]
        (site.source / "g").write_text("host")
        assert not server.call("refresh_mounts")["isError"]
        assert texts(server.call("read_file", path="g")) == ["host"]
        assert not server.call("reset_sandbox")["isError"] and site.files()["f"] == "task"

        server.call("write_file", path="made", content="task")
        server.call("write_file", path="f", content="again")
        (site.source / "f").write_text("host")
        assert server.call("refresh_mounts")["isError"]
        server.process.kill()
        soon(lambda: "made" in site.files() and not site.states(), "the changes")


def test_a_copys_changes_are_kept_and_logged_and_never_reach_the_source_unasked(site):
    box = site.create()
    site.sh(box, "echo parent >g")
    site.cli("sync", box)
    site.cli("checkpoint", "--name=saved", box)
    done = site.cli.sh("echo copy >f; exit 3", "--from=saved", *MOUNT, "--result=result", status=3)
    end = json.loads((site.cli.cwd / "result").read_text())
    kept = end["changes_at"]
    assert (end["writeback"], end["changes"], end["exit_code"]) == ("waiting", "kept", 3)
    assert f"mayfly apply {kept}" in done.stderr and site.files(kept) == {"w/f": "copy"}
    (record,) = [one for one in log_of(site.cli, end["sandbox"]) if one["event"] == "file_out"]
    assert (record["path"], record["kept_in"]) == ("/w/f", kept) and site.files()["f"] == "first"
    site.cli("apply", kept)
    assert site.files() == {"f": "copy", "g": "parent"}

    site.cli.sh("echo review >g", "--from=saved", "--changes-to=review")
    site.cli("apply", "review")
    site.cli.sh("echo dropped >g", "--from=saved", "--discard")
    site.cli.sh("true", "--from=saved")
    assert site.files()["g"] == "review" and [str(one) for one in site.cli.home.glob("kept/*")] == [kept]
    assert "a copy has the" in site.cli.sh("true", "--from=saved", "-v", ".:/w:rw", status=125).stderr


def test_a_paused_copys_changes_are_kept_and_what_it_takes_back_later_is_not(site):
    copy = site.cli("fork", site.create()).stdout.strip()
    kept = f"{site.cli.home}/kept/{copy}"
    site.sh(copy, "echo copy | tee f early; rm g")
    fields, said = answer(site, "pause", copy)
    assert fields == ("waiting", "kept", kept) and "mayfly apply" in said
    site.cli("resume", copy)
    site.sh(copy, "rm early; printf first >g; echo late >late")
    site.cli("pause", copy)
    fields, said = answer(site, "rm", copy)
    assert fields == ("waiting", "kept", kept) and "mayfly apply" in said
    site.cli("apply", kept)
    assert site.files() == {"f": "copy", "g": "first", "late": "late"}


def test_an_mcp_server_of_a_copy_says_where_its_edits_go(site):
    site.cli("checkpoint", "--name=saved", site.create())
    with Server(site.cli, "--from=saved", *MOUNT) as server:
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t"}}
        assert "kept for the user to review" in server.ask("initialize", **hello)["instructions"]
        server.call("write_file", path="f", content="task")
        said = server.process.communicate(timeout=TIMEOUT)[1]
        assert server.process.returncode == 0 and "mayfly apply" in said
    (kept,) = site.cli.home.glob("kept/*")
    assert site.files(kept) == {"w/f": "task"} and site.files()["f"] == "first"


def test_a_copy_of_a_sandbox_under_review_cannot_be_synced_but_loses_nothing(site):
    box = site.create("--changes-to=review")
    site.sh(box, "echo parent >f")
    assert answer(site, "sync", box)[0] == ("complete", "in_folder", str(site.cli.cwd / "review"))
    copy = site.cli("fork", site.cli("fork", box).stdout.strip()).stdout.strip()
    site.sh(copy, "echo copy >g")
    assert "--changes-to" in site.cli("sync", copy, status=125).stderr
    assert site.files(answer(site, "rm", copy)[0][2]) == {"w/f": "parent", "w/g": "copy"}
    assert site.files() == {"f": "first", "g": "first"}
    assert "overwrite each other" in site.cli("fork", "-n2", "--changes-to=both", box, status=125).stderr


def test_a_write_that_is_acknowledged_during_a_pause_arrives(site):
    box, written, refusals = site.create(), [], []

    def write(kind):
        for name in (f"{kind}{number}" for number in itertools.count()):
            if kind == "file":
                status, body = site.call("PUT", f"/v1/sandboxes/{box}/files?path={name}", b"x")
            else:
                status, body = site.call("POST", f"/v1/sandboxes/{box}/fs/mkdir", {"path": name})
            if status >= 400:
                return refusals.append(body["error"])
            written.append(name)

    writers = [threading.Thread(target=write, args=[kind]) for kind in ("file", "folder")]
    for writer in writers:
        writer.start()
    soon(lambda: len(written) > 10, "some writes")
    site.cli("pause", box)
    for writer in writers:
        writer.join(TIMEOUT)
    site.cli("rm", box)
    assert set(written) <= set(os.listdir(site.source))
    assert refusals == [f"the sandbox {box} is paused"] * 2


def test_requests_beside_a_pause_succeed_or_are_told_that_it_is_paused(site):
    box = site.create(*["--sync-every=1s"] * (not site.is_remote))
    for round in range(3):
        site.sh(box, f"echo {round} >f")
        others = [site.cli.start(command, box, text=True) for command in ("sync", "refresh", "diff")]
        assert answer(site, "pause", box)[0][0] == "complete"
        for other in others:
            said = other.communicate(timeout=TIMEOUT)[1]
            assert other.returncode == 0 or "is paused" in said, said
        assert site.files()["f"] == str(round) and "is paused" in site.cli("sync", box, status=125).stderr
        site.cli("resume", box)


def test_removing_a_paused_sandbox_gives_the_outcome_of_its_pause_again(site):
    box = site.create()
    site.sh(box, "echo task >f")
    (site.source / "f").write_text("host")
    fields = answer(site, "pause", box, status=125)[0]
    assert fields[0] == "conflict" and answer(site, "rm", box, status=125)[0] == fields


def test_a_sandbox_stays_while_it_has_the_only_copy_of_a_change(site):
    box, other = site.create(), site.create()
    for one in box, other:
        site.sh(one, "echo task >f; mkdir -p $(printf 'd/%.0s' $(seq 130))")
    said = site.cli("rm", box, status=125).stderr
    assert "folders deep" in said and "--abandon" in said
    site.sh(box, "rm -r d; echo more >>f")
    assert answer(site, "rm", box)[0] == ("complete", "applied", None)
    assert answer(site, "rm", "--abandon", other)[0] == ("lost", "discarded", None)
    assert site.files() == {"f": "task\nmore", "g": "first"} and site.states() == {}


def test_a_copy_has_the_timeout_that_its_parent_was_last_given(site):
    box = site.create("--timeout=2m")
    site.cli("update", box, "--timeout=15m")
    (copy,) = json.loads(site.cli("fork", "--json", box).stdout)["sandboxes"]
    assert copy["limits"]["timeout_ms"] == 15 * 60_000
