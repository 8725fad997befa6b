"""--skip-ignored and --exclude, with a local pool and through a gateway. tests/unit/workspace has the rules.

MAYFLY_TEST_VMS=1 runs the same with real guests.
"""

import json
import os
import subprocess

import pytest
from support.cli import mayfly
from support.site import MOUNT, Site
from support.working_set import shell, withheld

HAS_VMS = bool(os.environ.get("MAYFLY_TEST_VMS"))
LARGE = 1 << 20
FILL = f"head -c {LARGE} /dev/urandom >"


@pytest.fixture(params=[False, True], ids=["local", "remote"])
def site(request):
    made = Site(request.param, HAS_VMS)
    script = "git init -q; printf 'deps\\n*.out\\n' >.gitignore; echo host >hosts.out; echo first >f"
    subprocess.run(["sh", "-ec", script], cwd=made.source, check=True)
    with made as running:
        yield running


def work_tree(site):
    return {path: text for path, text in site.files().items() if not path.startswith(".git")}


def bytes_that_left(site):
    """What a server has taken out of its guests."""
    logs = [log.read_text().splitlines() for log in site.server.home.glob("logs/*.jsonl")]
    records = [json.loads(line) for lines in logs for line in lines]
    return sum(record["size"] for record in records if record["event"] == "changes_out")


def test_ignored_and_excluded_files_stay_on_their_side_and_are_named_at_the_end(site):
    box = site.create("--skip-ignored", "--exclude=cache")
    assert site.sh(box, "ls") == "f\n"
    site.sh(box, f"mkdir -p deps cache a/b.out; {FILL}deps/x; {FILL}cache/x; {FILL}a/b.out/x; echo task >f")
    assert site.cli("diff", box).stdout.count("diff --git") == 1
    for command in "sync", "refresh", "pause", "resume":
        assert "deps" not in site.cli(command, box).stderr
    assert site.sh(box, "ls deps; echo task >hosts.out") == "x\n"

    copy = site.cli("fork", box).stdout.strip()
    site.sh(copy, "echo copy | tee g g.out")
    site.cli("sync", copy)
    said = site.cli("rm", box).stderr
    assert said.count("ignored paths stayed in the sandbox: /w/a/b.out, /w/deps, /w/hosts.out") == 1
    assert said.count("excluded paths stayed in the sandbox: /w/cache") == 1
    assert work_tree(site) == {"f": "task", "g": "copy", "hosts.out": "host"}
    assert bytes_that_left(site) < LARGE


def test_the_last_changes_go_by_the_last_list(site):
    box = site.create("--skip-ignored")
    site.sh(box, f"{FILL}early.out")
    site.cli("sync", box)
    site.cli("pause", box)
    site.cli("resume", box)
    site.sh(box, f"mkdir deps; {FILL}deps/x; echo task | tee f late.out")
    site.expire(box)
    if site.is_remote:
        assert "/w/deps, /w/early.out, /w/late.out" in site.cli("sync", box).stderr
    assert work_tree(site) == {"f": "task", "hosts.out": "host"}
    assert bytes_that_left(site) < LARGE


def test_a_single_command_sends_nothing_ignored(site):
    script = f"mkdir deps cache; {FILL}deps/x; {FILL}cache/x; {FILL}hosts.out; echo task >f"
    assert "/w/deps" in site.cli.sh(script, *MOUNT, "--skip-ignored", "--exclude=cache").stderr
    assert work_tree(site) == {"f": "task", "hosts.out": "host"}
    assert bytes_that_left(site) < LARGE


MOVED = "moved to ignored paths, which end with the sandbox, so the host keeps its own: "


def test_what_the_task_moves_to_an_ignored_path_stays_on_the_host(site):
    shell(
        site.cli, "cd p; mkdir -p d/e up; for f in d/e/a up/a edited late gone copied; do echo $f >$f; done"
    )
    before = work_tree(site)
    script = """mkdir -p deps/in; mv f d deps/in; mv up/a deps; rmdir up; echo more >>edited; mv edited deps
        mv late late.out; echo more >>late.out; cp -p copied deps; rm gone copied"""
    said = site.cli.sh(script, *MOUNT, "--skip-ignored").stderr
    assert MOVED + "/w/d, /w/edited, /w/f, /w/late and 1 more" in said
    assert work_tree(site) == {path: before[path] for path in before.keys() - {"gone", "copied"}}


def test_a_live_mount_keeps_what_was_moved_to_an_ignored_path_and_sends_none_of_it_back(site):
    box = site.create("--skip-ignored", "--live")

    def run(script):
        return site.cli("exec", box, "--", "sh", "-ec", script)

    run("mkdir deps d; echo task | tee made d/a gone; git init -q own; echo task >own/a")
    (site.source / "brought").write_text("host")
    said = run("mv brought made own d/a deps; rmdir d; rm gone; echo new >deps/new").stderr
    assert said.count(MOVED + "/w/brought, /w/d/a, /w/made, /w/own\n") == 1
    stays = {"brought": "host", "f": "first", "hosts.out": "host", "made": "task", "d/a": "task"}

    # A new rule makes Mayfly look at the whole source.
    shell(site.cli, "echo other >>p/.gitignore")
    done = run("ls; rm deps/made; echo 1 >one")
    assert (done.stdout, done.stderr) == ("deps\nf\n", "")
    shell(site.cli, "git -C p/own rev-parse --resolve-git-dir .git; rm -r p/own")
    assert work_tree(site) == {**stays, "one": "1"}

    run("mv deps/brought back; echo again >made")
    run("rm made")
    assert work_tree(site).keys() == {"back", "f", "hosts.out", "d/a", "one"}


def test_a_symlink_in_the_place_of_what_was_moved_to_an_ignored_path_is_a_conflict(site):
    box = site.create("--skip-ignored")
    site.sh(box, "mkdir deps; mv f deps; ln -s deps/f f")
    assert MOVED + "/w/f" in site.cli("sync", box, status=125).stderr
    assert work_tree(site)["f"] == "first"


def test_an_emulated_host_has_the_rules_from_outside_the_mount(mayfly):
    mayfly.env["GIT_CONFIG_GLOBAL"] = str(mayfly.cwd / "gitconfig")
    (mayfly.cwd / "gitconfig").write_text(f"[core]\nexcludesFile = {mayfly.cwd}/ignore\n")
    shell(
        mayfly,
        """echo '*.mine' >ignore; git init -q top; cd top; printf 'deps\\n*.out\\n' >.gitignore; mkdir w; cd w
        echo local >.gitignore; echo host | tee a.mine a.out tracked.out local; git add -f tracked.out""",
    )
    script = "ls; mkdir deps; echo task | tee deps/x a.mine b.out tracked.out >new; rm .gitignore"
    done = mayfly.sh(script, "--emulate", "--skip-ignored", "-v", "top/w:/w:rw", "-w/w")
    assert done.stdout == "tracked.out\n"
    assert (
        shell(mayfly, "cd top/w; grep -r . . | sort | xargs")
        == "./.gitignore:local ./a.mine:host ./a.out:host ./local:host ./new:task ./tracked.out:task\n"
    )
    assert withheld(mayfly, "out") == {
        "/w/.gitignore": "uncovers_ignored",
        "/w/a.mine": "ignored",
        "/w/b.out": "ignored",
        "/w/deps": "ignored",
    }
