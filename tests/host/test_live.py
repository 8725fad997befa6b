"""Live mounts, with stand-ins for the VMs.

A stand-in's commands run on the host, so they can edit the source too.
"""

import json
import os
import time

import pytest
from support import wait_until
from support.mcp import Server, texts
from support.site import MOUNT, Site
from support.working_set import shell

LINES = "".join(f"line {number}\n" for number in range(20))
GIT = "git -c user.name=n -c user.email=e"


class Live:
    def __init__(self, site):
        self.site, self.cli, self.source = site, site.cli, site.source
        (self.source / "src").mkdir()
        (self.source / "src/a").write_text(LINES)
        (self.source / "b").write_text("b\n")

    def start(self, *flags):
        self.id = self.site.create("--live", *flags)
        self.sh("true")
        return self

    def sh(self, script, **options):
        return self.cli("exec", self.id, "--", "sh", "-ec", script, **options)

    def crossings(self):
        records = map(json.loads, self.cli("log", "--json", self.id).stdout.splitlines())
        return [(one["event"], one["path"]) for one in records if "change" in one]


@pytest.fixture(params=[False, True], ids=["local", "remote"])
def live(request):
    with Site(request.param, has_vms=False) as site:
        yield Live(site)


def test_a_command_sees_the_hosts_edits_and_the_host_has_the_commands(live):
    live.start()
    shell(live.cli, "cd p; echo host >b; mkdir -p new/deep; echo deep >new/deep/c; mv src moved; chmod +x b")
    seen = live.sh("cat b new/deep/c; ls . moved; test -x b; echo guest >g; rm -r new")
    assert (seen.stdout, seen.stderr) == ("host\ndeep\n.:\nb\nmoved\nnew\n\nmoved:\na\n", "")
    assert live.site.files() == {"b": "host", "g": "guest", "moved/a": LINES.strip()}
    live.cli("rm", live.id)


def test_a_folder_that_takes_anothers_place_brings_its_own_files_alone(live):
    live.start()
    shell(live.cli, "mkdir other; echo c >other/c; mv p/src old; mv other p/src")
    assert live.sh("ls src").stdout == "c\n"
    shell(live.cli, "echo later >p/src/c")
    assert live.sh("cat src/c").stdout == "later\n"


def test_edits_cross_while_a_command_runs_and_none_comes_back_again(live):
    live.start()
    script = "echo asked >question; until grep -q answered b; do sleep .05; done; sleep 1"
    with live.cli.start("exec", live.id, "--", "sh", "-c", script) as command:
        wait_until((live.source / "question").exists, "the guest's file")
        (live.cli.cwd / "draft").write_text("answered\n")
        os.rename(live.cli.cwd / "draft", live.source / "b")
        assert command.wait() == 0
    live.sh("true")
    assert live.crossings() == [("file_out", "/w/question"), ("file_in", "/w/b")]


def test_edits_cross_while_a_detached_command_runs(live):
    live.start()
    live.cli("exec", "-d", live.id, "--", "sh", "-c", "until [ -e go ]; do sleep .05; done; echo yes >went")
    (live.source / "go").touch()
    wait_until((live.source / "went").exists, "the answer")


def test_a_conflict_keeps_both_versions_is_said_once_and_blocks_nothing(live):
    live.start()
    said = live.sh(f"exec 3<>b 4<>{live.source}/b; echo guest >&3; echo host >&4; echo 1 >c").stderr
    (live.source / "d").write_text("2\n")
    later = live.sh("cat b d; echo 3 >e")
    assert (said + later.stderr).count("also changed") == 1 and "/w/b" in said
    assert later.stdout == "guest\n2\n"
    assert live.site.files() == {"b": "host", "c": "1", "d": "2", "e": "3", "src/a": LINES.strip()}
    assert (live.cli.home / "kept" / live.id / "w/b").read_text() == "guest\n"

    # Once the task gives up its version, it gets the host's.
    live.sh("echo b >b")
    assert live.sh("cat b").stdout == "host\n"
    live.cli("rm", live.id)


def test_a_file_that_the_task_is_still_writing_is_not_replaced_under_it(live):
    live.start()
    script = f"""exec 3>>src/a
        sed 's/line 0/host/' src/a >{live.cli.cwd}/draft; mv {live.cli.cwd}/draft {live.source}/src/a
        echo 1 >{live.source}/other; until [ -e other ]; do sleep .05; done; echo guest >&3"""
    live.sh(script)
    merged = LINES.replace("line 0", "host") + "guest\n"
    assert live.sh("cat src/a").stdout == (live.source / "src/a").read_text() == merged


def test_the_guards_hold_in_both_directions(live):
    shell(live.cli, "cd p; git init -q")
    live.start()
    (live.source / ".env").write_text("TOKEN=1\n")
    done = live.sh(
        "test ! -e .env; echo evil >.git/hooks/pre-commit; ln -s /etc/passwd link; echo mine >.env"
    )
    assert "credential files" in done.stderr and "git hooks" in done.stderr
    assert (live.source / ".env").read_text() == "TOKEN=1\n"
    assert not (live.source / ".git/hooks/pre-commit").exists() and not (live.source / "link").is_symlink()
    assert live.sh("touch c").stderr == ""


def test_more_edits_than_inotify_can_queue_all_arrive(live):
    live.start()
    with open("/proc/sys/fs/inotify/max_queued_events") as limit:
        count = int(limit.read())
    with live.site.pool_stopped():
        for number in range(count):
            os.utime(live.source / ("b", "src/a")[number % 2])
        (live.source / "last").write_text("last\n")
    assert live.sh("cat last").stdout == "last\n"


def test_too_few_watches_are_named_once_and_the_mount_stays_live():
    site = Site(False, has_vms=False)
    limit = 'echo 1 >/proc/sys/user/max_inotify_watches; exec "$@"'
    site.server.wrapper = ["unshare", "--map-root-user", "sh", "-ec", limit, "sh"]
    with site:
        site.cli.wrapper = []
        live = Live(site)
        live.id = site.create("--live")
        (live.source / "src/c").write_text("host\n")
        assert live.sh("cat src/c; echo guest >src/d").stdout == "host\n"
        assert (live.source / "src/d").read_text() == "guest\n"
        assert live.cli.said.count("fs.inotify.max_user_watches") == 1


def test_a_command_whose_changes_cannot_come_back_fails_and_the_next_delivers_them(live):
    live.start()
    away = live.cli.cwd / "away"
    failed = live.sh(f"mv {live.source} {away}; echo work >c", status=125)
    assert "renamed or removed" in failed.stderr
    refused = live.sh("echo ran", status=125)
    assert refused.stdout == "" and "cannot be brought up to date" in refused.stderr
    away.rename(live.source)
    live.sh("true")
    assert (live.source / "c").read_text() == "work\n"


def test_git_crosses_only_at_rest(live):
    shell(live.cli, f"cd p; git init -q -b main; git add .; {GIT} commit -qm first")
    live.start().cli.said = ""
    live.sh(f"{GIT} commit -q --allow-empty -m second; touch .git/index.lock {live.source}/.git/index.lock")
    live.sh(f"rm .git/index.lock; {GIT} commit -q --allow-empty -m third; echo 1 >c")
    assert (live.source / "c").exists() and "third" not in shell(live.cli, "git -C p log")
    (live.source / ".git/index.lock").unlink()
    live.sh("true")
    assert "third" in shell(live.cli, "git -C p log") and live.cli.said.count("\n") == 1
    assert ".git/index.lock" in live.cli.said


def test_a_branch_that_has_diverged_is_one_again_once_the_user_has_merged_it(live):
    shell(live.cli, f"cd p; git init -q -b main; git add .; {GIT} commit -qm first")
    live.start()
    # The lock keeps each side's commit from crossing until the other has made its own.
    on_host = f"{GIT} -C {live.source} commit -q --allow-empty -m host"
    said = live.sh(
        f"touch .git/config.lock; {on_host}; {GIT} commit -q --allow-empty -m guest; rm .git/config.lock"
    ).stderr
    saved = f"refs/mayfly/{live.id}/main"
    assert saved in said and live.sh("git log -1 --format=%s").stdout == "guest\n"
    merged = shell(live.cli, f"cd p; {GIT} merge -q --no-edit {saved}; git rev-parse HEAD")
    assert live.sh("git rev-parse HEAD; git status --short").stdout == merged
    live.cli("rm", live.id)
    assert live.cli.said.count("both sides have moved") == 1


def test_a_conflict_that_the_user_resolves_is_over(live):
    live.start()
    live.sh(f"exec 3<>b 4<>{live.source}/b; echo guest >&3; echo host >&4")
    (live.source / "b").write_text("b\n")
    live.sh("true")
    assert (live.source / "b").read_text() == "guest\n"


def test_a_run_is_live_too_even_in_a_read_only_mount(live):
    (live.cli.cwd / "data").mkdir()
    script = "echo 1 >asked; until [ -e ../merged1/answer ]; do sleep .05; done"
    with live.cli.start("run", "--live", *MOUNT, "-v", "data:/x", "--", "sh", "-c", script) as run:
        wait_until((live.source / "asked").exists, "the guest's file")
        (live.cli.cwd / "data/answer").touch()
        assert run.wait() == 0


def test_a_sandbox_from_a_set_up_has_the_hosts_files_as_they_are_now(live):
    flags = "--live", *MOUNT, "--setup=echo made >made"
    live.cli("run", *flags, "--", "true")
    shell(live.cli, "cd p; echo later >b; rm made")
    assert live.cli("run", *flags, "--", "sh", "-c", "cat b; ls").stdout == "later\nb\nsrc\n"


def test_a_copy_is_live_only_if_it_is_asked_to_be(live):
    live.start()
    plain, asked = (live.cli("fork", live.id, *flags).stdout.strip() for flags in ([], ["--live"]))
    for copy, name in (plain, "plain"), (asked, "asked"):
        live.cli("exec", copy, "--", "touch", name)
    time.sleep(0.5)
    assert (live.source / "asked").exists() and not (live.source / "plain").exists()


def test_over_mcp_the_user_has_the_agents_work_after_each_call(live):
    with Server(live.cli, *MOUNT) as server:
        server.call("write_file", path="/w/c", content="agent\n")
        assert (live.source / "c").read_text() == "agent\n"
        (live.source / "b").write_text("user\n")
        assert "user" in texts(server.call("read_file", path="/w/b"))[0]
        patch = texts(server.call("show_diff"))[0]
        assert "+agent" in patch and "-b\n+user" in patch


def test_a_file_that_the_task_keeps_saving_is_left_to_it_until_it_pauses(live):
    live.start()
    # Each save writes what the task read before the host's edit could have come.
    script = f"""for n in 1 2 3 4; do
            sed "1s/.*/guest $n/" src/a >../draft; sleep .6; mv ../draft src/a; touch src/a
            if [ $n = 1 ]; then
                until grep -q guest {live.source}/src/a; do sleep .02; done
                sed -i 's/line 19/host/' {live.source}/src/a
            fi
        done"""
    assert live.sh(script).stderr == ""
    merged = LINES.replace("line 0", "guest 4").replace("line 19", "host")
    assert live.sh("cat src/a").stdout == (live.source / "src/a").read_text() == merged
