"""--setup, with a local pool and through a gateway. The VMs are stand-ins, whose commands run on the host."""

import json
import os
import shutil
import signal

import pytest
from support import TIMEOUT, wait_until
from support.cli import mayfly
from support.images import file, tar
from support.mcp import Server, texts
from support.own_pool import folders, own_pools
from support.site import MOUNT, Site, soon, stand_in_prefix
from support.working_set import shell

# The stand-in keeps the mount in a folder of the guest's, so its parent stands for the rest of the guest.
INSTALL = "echo installing; cat lock >../installed"


@pytest.fixture(params=[False, True], ids=["local", "remote"])
def site(request):
    with Site(request.param, False, {"all_images": True}) as running:
        (running.source / "lock").write_text("one\n")
        yield running


def run(site, script, *flags, setup=INSTALL, **options):
    return site.cli.sh(script, *MOUNT, "--setup", setup, "--setup-input=lock", *flags, **options)


def runs(site):
    return site.cli.said.count("mayfly: running the set-up")


def checkpoints(site):
    return json.loads(site.cli("checkpoint", "ls", "--json").stdout)


def starts(site):
    logs = sorted(site.server.home.glob("logs/*.jsonl"))
    return [json.loads(log.read_text().splitlines()[0]) for log in logs]


def test_it_runs_once_and_again_when_what_it_rests_on_changes(site):
    first = run(site, "cat ../installed; echo left >../left")
    assert first.stdout == "one\n" and "\ninstalling\n" in first.stderr
    (site.source / "other").write_text("no input")
    again = run(site, "ls ../left; cat other; exit 3", "--timeout=1m", "--result=end", status=3)
    assert (again.stdout, runs(site)) == ("no input", 1)
    assert json.loads((site.cli.cwd / "end").read_text())["exit_code"] == 3

    (site.source / "lock").write_text("two\n")
    assert run(site, "cat ../installed").stdout == "two\n"
    assert run(site, "cat ../installed", setup="echo new >../installed").stdout == "new\n"
    assert (runs(site), len(checkpoints(site))) == (3, 1)
    assert len(list(site.cli.home.glob("sent/*"))) == site.is_remote

    for count, flag in enumerate(["--memory=256M", "--exclude=other", "--env=A=1", "--protect=p/lock"], 4):
        run(site, "true", flag, setup="echo new >../installed")
        assert runs(site) == count, flag
    assert site.states() == {}


def test_a_new_image_under_the_same_name_runs_it_again(site):
    for count, name in enumerate(["a", "a", "b"]):
        site.server("image", "import", "--name=own", "-", input=tar(file(name)), text=False)
        run(site, "true", "--image=own")
        assert (runs(site), len(checkpoints(site))) == (max(count, 1), 1)


def test_inputs_are_globs_and_folders_and_follow_no_symlink(site):
    shell(site.cli, "cd p; mkdir -p a/b patches; touch a/b/package.json ../far; ln -s ../../far patches/link")
    os.mkfifo(site.source / "patches/pipe")
    flags = "--setup-input=**/package.json", "--setup-input=./patches/", "--setup-input=typo"
    assert "--setup-input typo names no file" in run(site, "true", *flags).stderr
    edits = {"echo >far": 1, "echo >p/a/b/package.json": 2, "touch p/patches/new": 3, "rm p/lock": 4}
    for edit, count in edits.items():
        shell(site.cli, edit)
        run(site, "true", *flags, setup="true" if count == 4 else INSTALL)
        assert runs(site) == count, edit


def test_commands_that_race_share_one_set_up(site):
    words = "run", *MOUNT, "--setup", f"sleep 0.3; {INSTALL}", "--", "cat", "../installed"
    racers = [site.cli.start(*words, text=True) for _ in range(5)]
    results = [racer.communicate(timeout=TIMEOUT) for racer in racers]
    assert [output for output, _ in results] == ["one\n"] * 5, results
    assert sum("running the set-up" in errors for _, errors in results) == 1


def test_its_changes_come_back_once_and_undo_no_later_edit(site):
    setup = "echo made >made; echo made >removed; echo more >>lock"
    run(site, "true", setup=setup)
    assert site.files() == {"lock": "one\nmore", "made": "made", "removed": "made"}
    shell(site.cli, "cd p; echo mine >made; rm removed")
    assert run(site, "ls; cat made; echo task >new", setup=setup).stdout == "lock\nmade\nmine\n"
    assert site.files() == {"lock": "one\nmore", "made": "mine", "new": "task"} and runs(site) == 1


def test_the_sandbox_has_later_commits_and_can_add_its_own(site):
    commit = "git add -A; git -c user.name=a -c user.email=a@b.test commit -qm"
    shell(site.cli, f"cd p; git init -q; {commit} first")
    run(site, "true", setup="git status")
    shell(site.cli, f"cd p; for n in 1 2 3; do echo $n >f$n; {commit} $n; done; git gc -q")
    assert run(site, f"git status -s; echo >own; {commit} task", setup="git status").stdout == ""
    assert shell(site.cli, "cd p; git status -s; git log --format=%s").split() == "task 3 2 1 first".split()
    assert runs(site) == 1


def test_with_discard_or_changes_to_the_source_stays_as_it_is(site):
    setup = "echo made >made"
    assert run(site, "cat made; echo >new", "--discard", setup=setup).stdout == "made\n"
    run(site, "echo task >new", "--changes-to=review", setup=setup)
    assert sorted(path.name for path in (site.cli.cwd / "review").rglob("*") if path.is_file()) == [
        "made",
        "new",
    ]
    assert site.files() == {"lock": "one"} and runs(site) == 1
    (site.source / "made").write_text("mine")
    assert "must run again" in run(site, "true", "--discard", setup=setup).stderr
    assert site.files() == {"lock": "one", "made": "mine"} and len(checkpoints(site)) == 1


def test_a_later_sandbox_has_only_its_own_settings(site):
    setup = 'echo "[$PLAIN]" >../seen'
    flags = "--name=first", "--label=who=first", "--secret-plain=PLAIN", "--pids=99"
    done = run(site, "cat ../seen; echo $PLAIN", *flags, setup=setup, env={"PLAIN": "a-plain-value"})
    assert done.stdout == "[]\na-plain-value\n"
    run(site, "true", setup=setup)
    own, first, second = starts(site)
    assert "name" not in own and (first["name"], first["labels"]["who"]) == ("first", "first")
    assert (second["secrets_plain"], second["limits"]["pids"]) == ([], 512)
    assert not {"name", "parent"} & second.keys() and "who" not in second["labels"]


def test_the_sandbox_is_no_copy_but_its_copies_are(site):
    box = site.create("--setup", INSTALL)
    fork = site.cli("fork", box).stdout.strip()
    site.sh(fork, "echo >forked")
    site.cli("rm", fork)
    site.cli.sh("echo >copied", "--from", checkpoints(site)[0]["name"])
    site.cli("pause", box)
    site.cli("resume", box)
    site.sh(box, "cp ../installed own")
    site.cli("rm", box)
    assert site.files() == {"lock": "one", "own": "one"}


def test_a_checkpoint_that_is_gone_or_damaged_is_made_again(site):
    run(site, "true")
    site.cli("checkpoint", "rm", checkpoints(site)[0]["id"])
    run(site, "true")
    for name in "record", "contents":
        [damaged] = site.server.home.glob(f"checkpoints/[!.]*/{name}")
        damaged.unlink()
        damaged.write_text("damaged")
        assert run(site, "cat ../installed").stdout == "one\n"
    shutil.rmtree(site.cli.home / "sent", ignore_errors=True)
    run(site, "true")
    assert (runs(site), len(checkpoints(site))) == (4 + site.is_remote, 1)


@pytest.mark.parametrize("fault", ["deaf", "mute"])
def test_a_checkpoint_whose_guest_does_not_answer_is_made_again(site, fault):
    setup = f"{INSTALL}; mkdir {site.folder}/once && touch ../{fault}; true"
    assert "the saved guest does not answer" in run(site, "true", setup=setup, status=125).stderr
    [broken] = checkpoints(site)
    again = run(site, "cat ../installed", setup=setup)
    assert again.stdout == "one\n" and "the set-up must run again" in again.stderr
    [sound] = checkpoints(site)
    assert sound["id"] != broken["id"] and runs(site) == 2


def test_a_failing_set_up_leaves_only_its_changes(site):
    done = run(site, "echo ran", setup="echo why >debug.log; exit 7", status=125)
    assert done.stdout == "" and "the set-up failed: its status is 7" in done.stderr
    assert (site.states(), checkpoints(site), site.files()["debug.log"]) == ({}, [], "why")
    assert run(site, "echo ran", "--setup=", setup="exit 7").stdout == "ran\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_set_up_leaves_nothing(site, number):
    began, over = site.folder / "began", site.folder / "over"
    setup = f"touch {began}; while [ -e {began} -a ! -e {over} ]; do sleep 0.02; done"
    with site.cli.start("create", *MOUNT, "--setup", setup, text=True) as process:
        soon(began.exists, "the set-up")
        process.send_signal(number)
        over.touch()
        errors = process.communicate(timeout=TIMEOUT)[1]
    assert number == signal.SIGKILL or (process.returncode == 125 and "was interrupted" in errors)
    soon(lambda: not site.states(), "the sandbox to end")
    assert checkpoints(site) == []


def test_old_set_ups_make_room_but_no_other_checkpoint_does():
    with Site(True, False, {"max_checkpoints": 2}) as site:
        site.cli("checkpoint", "--name=mine", site.create())
        for text in "true", ":":
            site.cli("run", "--setup", text, "true")
        assert [one["name"][:12] for one in checkpoints(site)] == ["mine", "mayfly-setup"]


def test_mcp_starts_each_sandbox_from_it(site):
    with Server(site.cli, *MOUNT, "--setup", INSTALL) as server:
        server.ask("initialize", protocolVersion="2025-11-25")
        for _ in range(2):
            result = server.call("run_command", command="cat ../installed; echo x >>work")
            assert "one\n" in "\n".join(texts(result))
            server.call("reset_sandbox")
        assert server.process.communicate()[1].count("running the set-up") == 1
    assert site.files()["work"] == "x\nx"


def test_a_projects_ignored_files_live_only_in_the_checkpoint(site):
    shell(site.cli, "cd p; git init -q; echo modules >.gitignore; echo old >code; git add -A")
    policy = {"image": "default", "memory": "128M", "disk": "64M", "setup_inputs": ["lock"]}
    (site.source / "mayfly.json").write_text(json.dumps(policy | {"setup": "mkdir modules; cp lock modules"}))
    site.cli.cwd = site.source
    site.cli("trust", "--yes")
    for text in "old", "new":
        (site.source / "code").write_text(text)
        script = "cat modules/* code; echo >modules/later; cp code seen"
        assert site.cli("shell", "-c", script).stdout == f"one\n{text}"
        site.cli("rm", ".")
        assert (site.source / "seen").read_text() == text
    assert runs(site) == 1 and not (site.source / "modules").exists()


def test_with_no_pool_named_run_uses_the_users_own(mayfly):
    mayfly.program = stand_in_prefix() / "bin/mayfly"
    (mayfly.cwd / "p").mkdir()
    with own_pools(mayfly):
        for _ in range(2):
            assert mayfly.sh("cat ../made", *MOUNT, "--setup=echo made >../made").stdout == "made\n"
            wait_until(lambda: not folders(mayfly), "the pool to end")
    assert mayfly.said.count("running the set-up") == 1


def test_other_ways_refuse_it(site):
    box = site.create()
    site.cli("checkpoint", "--name=saved", box)
    for words in ["fork", box], ["resume", box], ["create", "--from=saved"]:
        assert "--setup is for a new sandbox" in site.cli(*words, "--setup=true", status=125).stderr
    for target, more in (
        ("/v1/sandboxes", {}),
        ("/v1/run", {"command": ["true"]}),
        (f"/v1/sandboxes/{box}/fork", {}),
    ):
        for key, value in ("setup", "true"), ("setup_inputs", ["a"]), ("setup_allow_hosts", ["a.test"]):
            status, answer = site.call("POST", target, {key: value} | more)
            assert (status, answer["field"]) == (400, key)


def test_bad_options_are_named(mayfly):
    for flags, said in (
        (["--setup-input=lock"], "need --setup"),
        (["--setup=true", "--setup-input=../lock"], "from the top of a mount"),
        (["--setup=true", "--setup-allow-host=@nowhere"], "--setup-allow-host"),
    ):
        assert said in mayfly.sh("true", *flags, status=125).stderr
