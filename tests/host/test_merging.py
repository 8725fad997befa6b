"""`mayfly sync --merge` and `mayfly diff --stat`, with a local pool and through a gateway.

The VMs are stand-ins. MAYFLY_TEST_VMS=1 runs the same with real guests.
"""

import json
import os
import subprocess

import pytest
from support.mcp import Server, texts
from support.site import MOUNT, Site

GIT = "git -c user.name=Someone -c user.email=someone@example.com"


@pytest.fixture(params=[False, True], ids=["local", "remote"])
def site(request):
    with Site(request.param, bool(os.environ.get("MAYFLY_TEST_VMS"))) as running:
        on_host(running, "seq 9 >f")
        yield running


def on_host(site, script):
    return subprocess.check_output(["sh", "-ec", script], cwd=site.source, text=True)


def test_merges_go_on_after_a_refresh_after_a_pause_and_in_a_copy(site):
    box = site.create()

    def edit_both_ends(sandbox):
        on_host(site, "sed -i 1d f")
        site.sh(sandbox, "sed -i '$d' f")

    edit_both_ends(box)
    assert "also changed on the host" in site.cli("sync", box, status=125).stderr
    assert site.cli("sync", "--merge", box).stderr == ""
    site.cli("refresh", box)
    site.cli("pause", box)
    site.cli("resume", box)
    edit_both_ends(box)
    site.cli("sync", "--merge", box)
    copy = site.cli("fork", box).stdout.strip()
    site.cli("rm", box)
    edit_both_ends(copy)
    site.cli("sync", "--merge", copy)
    assert on_host(site, "cat f") == "4\n5\n6\n"


def test_commits_of_both_sides_come_together(site):
    on_host(site, f"git init -qb main; git add f; {GIT} commit -qm first")
    box = site.create()
    on_host(site, f"sed -i 1d f; {GIT} commit -qam host")
    site.sh(box, f"sed -i 9d f; echo new >new; git add new; {GIT} commit -qam task")
    ref = f"refs/mayfly/{box}/main"
    assert f"git add -A && git merge --autostash {ref}" in site.cli("sync", "--merge", box).stderr
    on_host(site, f"git add -A && {GIT} merge -q --no-edit --autostash {ref}")
    assert site.cli("sync", "--merge", box).stderr == ""
    site.cli("refresh", box)
    look = "git rev-parse HEAD; git status -s; cat f"
    assert site.cli("exec", box, "--", "sh", "-c", look).stdout == on_host(site, look)
    assert on_host(site, "git status -s; git rev-list --count HEAD") == "4\n"
    site.cli("rm", box)


def test_a_sync_that_leaves_something_for_later_says_so(site):
    box = site.create()
    site.sh(box, "echo task >f")
    with open(site.source / "f", "a"):
        done = site.cli("sync", "--merge", "--json", box, status=125)
    assert json.loads(done.stdout)["writeback"] == "waiting" and "sync again" in done.stderr
    site.cli("sync", "--merge", box)
    assert site.files() == {"f": "task"}
    reviewed = site.create("--changes-to=review")
    assert "nothing to merge" in site.cli("sync", "--merge", reviewed, status=125).stderr


def test_a_diff_can_list_only_the_files(site):
    on_host(site, "touch gone")
    box = site.create("--changes-to=review")
    site.sh(box, r"""echo task >f; rm gone; mkdir d; truncate -s 129M d/large; touch "$(printf 'a\nb')" """)
    assert "is over 128" in site.cli("diff", box, status=125).stderr
    listed = "added    a\\x0ab\nadded    d/large\nmodified f\ndeleted  gone\n"
    assert site.cli("diff", "--stat", box).stdout == listed
    chosen = json.loads(site.cli("diff", "--stat", "--json", box, "f").stdout)
    assert chosen == [{"path": "f", "change": "modified", "size": 5}]
    assert "--json needs --stat" in site.cli("diff", "--json", box, status=125).stderr
    site.sh(box, "rm -r d")
    site.cli("rm", box)
    assert site.cli("diff", "--stat", "./review").stdout == listed.replace("added    d/large\n", "")


def test_the_list_of_files_has_those_that_both_sides_changed(site):
    on_host(site, "echo first >removed")
    box = site.create()
    site.sh(box, "echo task | tee f both new; rm removed")
    on_host(site, "echo host | tee f both removed")
    listed = "conflict both\nconflict f\nadded    new\nconflict removed\n"
    assert site.cli("diff", "--stat", box).stdout == listed


def test_an_agent_can_ask_for_some_paths_or_a_summary(site):
    with Server(site.cli, *MOUNT) as server:
        for name in "fg":
            server.call("write_file", path=name, content=f"in {name}")
        assert texts(server.call("show_diff", summary=True)) == ["modified f\nadded    g\n"]
        (patch,) = texts(server.call("show_diff", paths=["/w/g"]))
        assert "+in g" in patch and "in f" not in patch
        assert server.call("show_diff", paths=["/elsewhere"])["isError"]
