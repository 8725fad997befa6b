"""`shell`, `mayfly-sh`, `init` and `trust`. The pool is real, and its VMs are stand-ins."""

import hashlib
import json
import os
import shutil

import pytest
from support import TIMEOUT, examples
from support.cli import mayfly
from support.gateway import key_of
from support.site import Site, soon
from support.terminal import Terminal

SMALL = {"image": "default", "memory": "128M", "disk": "64M"}


def write_policy(folder, **settings):
    (folder / "mayfly.json").write_text(json.dumps(SMALL | settings))


def make_site(is_remote):
    site = Site(is_remote, has_vms=False)
    site.cli.cwd = site.source
    (site.source / "sub").mkdir()
    (site.source / "f").write_text("first")
    trust(site)
    return site


def trust(site, **settings):
    write_policy(site.source, **settings)
    site.cli("trust", "--yes")


@pytest.fixture(params=[False, True], ids=["local", "remote"])
def site(request):
    with make_site(request.param) as running:
        yield running


@pytest.fixture
def local():
    with make_site(False) as running:
        yield running


def shell(site, script, *flags, **options):
    """The stand-in's guest has the host's programs, and no /bin/bash of its own."""
    return site.cli("shell", *flags, "-c", script, **options)


def only_sandbox(site):
    (sandbox,) = json.loads(site.cli("ls", "--json").stdout)
    return sandbox


def test_commands_that_race_share_one_sandbox_and_each_runs_once(site):
    script = f"echo $HOSTNAME; echo ran >>{site.folder}/count; exit 7"
    racers = [site.cli.start("shell", "-c", script, text=True) for _ in range(10)]
    outputs = [racer.communicate(timeout=TIMEOUT) for racer in racers]
    assert [racer.returncode for racer in racers] == [7] * 10, outputs
    assert len({output for output, _ in outputs}) == 1 and len(site.states()) == 1
    assert (site.folder / "count").read_text() == "ran\n" * 10


def test_a_command_starts_in_the_current_folder_and_a_dot_names_its_sandbox(site):
    assert "has no sandbox" in site.cli("rm", ".", status=125).stderr
    site.cli.cwd = site.source / "sub"
    assert shell(site, "cat ../f; echo made >here").stdout == "first"
    box = only_sandbox(site)["id"]
    assert site.cli("exec", ".", "--", "cat", "sub/here").stdout == "made\n"
    assert site.cli("cp", ".:f", "-").stdout == "first"
    assert json.loads(site.cli("ps", ".", "--json").stdout)
    site.cli("diff", ".")
    site.cli("rm", ".")
    assert site.files()["sub/here"] == "made" and site.states() == {}
    assert box in site.cli("log", ".", "--json").stdout


def test_a_sandbox_that_has_ended_gives_way_to_one_with_all_its_work(site):
    shell(site, "true")
    box = only_sandbox(site)["id"]
    site.sh(box, "echo late >late")
    site.expire(box)
    assert shell(site, "cat late").stdout == "late\n"
    assert only_sandbox(site)["id"] != box


def test_a_paused_sandbox_is_resumed(site):
    shell(site, "true")
    box = only_sandbox(site)["id"]
    site.cli("pause", ".")
    assert "is paused" in shell(site, "true", "--pids=99", status=125).stderr
    assert shell(site, "cat f").stdout == "first"
    assert only_sandbox(site)["id"] == box


def test_a_command_is_not_run_again_when_its_sandbox_ends_under_it(local):
    count = local.folder / "count"
    command = local.cli.start("shell", "-c", f"echo ran >>{count}; sleep 1")
    soon(count.exists, "the command")
    local.cli("rm", "--abandon", ".")
    command.communicate(timeout=TIMEOUT)
    assert command.returncode != 0 and count.read_text() == "ran\n" and local.states() == {}


def test_the_next_command_tells_of_changes_that_were_lost(local):
    shell(local, "true")
    local.kill_pool()
    local.start()
    assert "not all changes of the project's last sandbox came back (lost)" in shell(local, "true").stderr
    assert shell(local, "true").stderr == ""


def test_default_limits_fit_a_tenants_ceilings_and_chosen_ones_are_refused():
    with make_site(True) as site:
        (site.source / "mayfly.json").unlink()
        shell(site, "true", "--image=default")
        limits = only_sandbox(site)["limits"]
        assert (limits["cpus"], limits["memory"], limits["disk"]) == (1, 512 << 20, 2 << 30)
        assert (limits["timeout_ms"], limits["pids"]) == (20 * 60_000, 8192)
        assert "does not allow" in shell(site, "true", "--image=default", "-m1G", status=125).stderr


def test_a_pool_that_does_not_allow_the_dev_image_gives_the_default_one():
    ceilings = {"cpus": 1, "memory": "128M", "disk": "64M", "timeout": "1h", "images": ["default"]}
    with Site(True, has_vms=False, tenant_settings={"ceilings": ceilings}) as site:
        assert "does not allow the image dev" in shell(site, "true", cwd=site.source).stderr
        assert only_sandbox(site)["image"] == "default"
        shell(site, "true", "--image=dev", cwd=site.source, status=125)


def test_another_state_folder_with_the_same_key_and_path_gets_its_own_sandbox():
    with make_site(True) as site:
        shell(site, "true")
        elsewhere = {"MAYFLY_HOME": str(site.folder / "other")}
        site.cli("trust", "--yes", env=elsewhere)
        shell(site, "true", env=elsewhere)
        assert len(site.states()) == 2


def test_options_are_obeyed_and_a_command_with_none_joins_in(local):
    shell(local, "echo one >made", "--pids=99")
    first = only_sandbox(local)
    assert shell(local, "true", "--pids=99", cwd=local.source / "sub").stderr == ""
    assert "still has the --pids" in shell(local, "true").stderr
    assert shell(local, "echo $A; ls", "-e", "A=1", "-w", f"{local.source}/sub").stdout == "1\n"
    assert shell(local, "echo $A").stdout == "\n"
    assert only_sandbox(local)["id"] == first["id"] and first["limits"]["pids"] == 99

    done = shell(local, "cat made", "--pids=98")
    assert done.stdout == "one\n" and "a new one takes its place" in done.stderr
    assert only_sandbox(local)["limits"]["pids"] == 98
    assert (
        "cannot be a copy"
        in shell(local, "true", "--policy=/dev/stdin", input='{"from": "a"}', status=125).stderr
    )


def test_a_grant_that_was_removed_does_not_live_on(local):
    local.cli.env["TOKEN"] = "old"
    trust(local, secrets_plain=["TOKEN"])
    assert shell(local, "echo $TOKEN").stdout == "old\n"
    local.cli.env["TOKEN"] = "new"
    assert shell(local, "echo $TOKEN").stdout == "new\n"

    gate = local.folder / "gate"
    busy = local.cli.start("shell", "-c", f"touch {gate}; while [ -e {gate} ]; do sleep 0.01; done")
    soon(gate.exists, "the command")
    trust(local)
    refused = shell(local, "echo $TOKEN", status=125)
    assert refused.stdout == "" and "mayfly rm ." in refused.stderr
    gate.unlink()
    busy.communicate(timeout=TIMEOUT)
    assert busy.returncode == 0
    assert shell(local, "echo $TOKEN").stdout == "\n"


def test_a_set_up_runs_once_and_its_checkpoint_keeps_no_grant(local):
    setup = f"echo ran >>{local.folder}/count"
    trust(local, setup=setup, deny_hosts=["granted.test"], labels={"granted": "yes"}, pids=99)
    shell(local, "true")
    assert "granted.test" in local.cli("log", ".", "--json").stdout
    trust(local, setup=setup)
    assert shell(local, "cat f").stdout == "first"
    assert (local.folder / "count").read_text() == "ran\n"
    assert "granted" not in local.cli("log", ".", "--json").stdout
    assert only_sandbox(local)["limits"]["pids"] == 8192


def test_a_file_does_nothing_until_its_bytes_are_trusted_at_its_path(local):
    def is_refused(**options):
        return "mayfly trust" in shell(local, "true", status=125, **options).stderr

    write_policy(local.source, env={"A": "1"})
    assert is_refused()
    assert "no terminal" in local.cli("trust", input="y\n", status=125).stderr
    assert is_refused() and local.states() == {}
    local.cli("trust", "--yes")
    assert shell(local, "echo $A").stdout == "1\n"
    shutil.copy(local.source / "mayfly.json", local.source / "sub")
    assert is_refused(cwd=local.source / "sub")
    with (local.source / "mayfly.json").open("a") as file:
        file.write("\n")
    assert is_refused()


def test_trust_ends_when_a_path_leads_elsewhere(local):
    (local.source / "data").mkdir()
    (local.source / "data/x").write_text("harmless")
    trust(local, mounts=["data:/data"])
    assert shell(local, "cat x", "-w/data", cwd=local.source / "sub").stdout == "harmless"
    shutil.rmtree(local.source / "data")
    (local.folder / "private").mkdir()
    (local.source / "data").symlink_to(local.folder / "private")
    assert "leads elsewhere" in shell(local, "true", status=125).stderr
    assert f"OUTSIDE THE PROJECT: {local.folder}/private:/data" in local.cli("trust", status=125).stdout


def test_no_task_can_change_a_project_file_or_plant_one(site):
    before = site.files()["mayfly.json"]
    shell(
        site, "echo {} | tee mayfly.json sub/mayfly.json; mkdir -p a/mayfly.json b; ln -s ../f b/mayfly.json"
    )
    site.cli("rm", ".")
    other = site.cli("create", "-v", f"{site.source}:/w:rw", "-w/w", "--memory=128M").stdout.strip()
    site.sh(other, "rm mayfly.json; echo {} >sub/MAYFLY.json")
    site.cli("rm", other)
    assert site.files() == {"f": "first", "mayfly.json": before}
    assert shell(site, "cat ../f", cwd=site.source / "a").stdout == "first"


def test_mayfly_sh_takes_a_shells_arguments_and_never_runs_on_the_host(local):
    local.cli.program = local.cli.program.with_name("mayfly-sh")
    assert local.cli("-ec", 'echo "$0|$1"; exit 3', "name", "a b", status=3).stdout == "name|a b\n"
    (local.source / "mayfly.json").write_text("{}")
    local.cli("-c", "touch ran", status=125)
    (local.source / "mayfly.json").unlink()
    local.kill_pool()
    assert local.cli("-c", "touch ran", status=125).stderr.startswith("mayfly-sh: ")
    assert not (local.source / "ran").exists()


@pytest.mark.parametrize("answer, status", [(b"y\n", 0), (b"\n", 125)])
def test_trust_shows_every_grant_harmlessly_and_asks(mayfly, answer, status):
    write_policy(mayfly.cwd, env={"A": "\x1b[2J\n\u202e"}, secrets_plain=["KEY"], mounts=["~/.cache:/c:rw"])
    terminal = Terminal(24, 80)
    with terminal.start(mayfly, "trust") as process:
        terminal.expect(b"[y/N]")
        terminal.type(answer)
        assert process.wait(TIMEOUT) == status
    assert terminal.seen.isascii() and b"\x1b" not in terminal.seen and b"    KEY" in terminal.seen
    assert f"OUTSIDE THE PROJECT: {mayfly.env['HOME']}/.cache:/c:rw".encode() in terminal.seen
    assert len(list(mayfly.home.glob("projects/*/trust"))) == (status == 0)


@pytest.mark.parametrize(
    "make, complaint",
    [
        (lambda path: path.write_text('{"allow_host": []}'), "allow_hosts"),
        (lambda path: path.write_text('{"memory": "much"}'), "memory"),
        (lambda path: path.write_text('{"allow_hosts": ["@nothing"]}'), "no such preset"),
        (lambda path: path.write_text('{"from": "a"}'), "cannot be a copy"),
        (lambda path: path.write_text('{"ca_files": ["/dev/zero"]}'), "regular file"),
        (lambda path: path.write_text("{"), "mayfly.json"),
        (lambda path: path.write_text("{}" + " " * 70_000), "is over 64"),
        (lambda path: path.symlink_to("absent"), "regular file"),
        (os.mkfifo, "regular file"),
    ],
)
def test_a_bad_file_gets_a_clear_error_and_stays(mayfly, make, complaint):
    make(mayfly.cwd / "mayfly.json")
    before = (mayfly.cwd / "mayfly.json").lstat()
    assert complaint in mayfly("trust", "--yes", status=125).stderr
    assert "mayfly.json" in mayfly("shell", "-c", "true", status=125).stderr
    assert "exists already" in mayfly("init", status=125).stderr
    assert (mayfly.cwd / "mayfly.json").lstat().st_mtime_ns == before.st_mtime_ns


def test_the_manuals_file_is_sound_with_a_byte_order_mark_and_crlf(mayfly):
    (text,) = examples("docs/projects.md", "json")
    (mayfly.cwd / "mayfly.json").write_text("\ufeff" + text.replace("\n", "\r\n"))
    assert f"{mayfly.cwd.parent}/fixtures:/fixtures" in mayfly("trust", "--yes").stdout


@pytest.mark.parametrize("words", [("shell", "-c", "true"), ("init",)])
def test_the_home_folder_and_the_root_are_no_projects(mayfly, tmp_path, words):
    home = tmp_path / "user"
    assert "is your home folder" in mayfly(*words, cwd=home, status=125).stderr
    assert "whole filesystem" in mayfly(*words, cwd="/", status=125).stderr
    (home / ".git").mkdir()
    (home / "notes").mkdir()
    assert "chosen for its .git" in mayfly(*words, cwd=home / "notes", status=125).stderr
    assert not list(home.rglob("mayfly.json"))


def test_init_writes_a_file_at_the_top_of_the_work_tree_and_trusts_it(mayfly):
    for folder in ".git", "sub":
        (mayfly.cwd / folder).mkdir()
    for name in "package.json", "package-lock.json", "go.mod":
        (mayfly.cwd / name).touch()
    mayfly("init", cwd=mayfly.cwd / "sub")
    assert json.loads((mayfly.cwd / "mayfly.json").read_text()) == {
        "version": 1,
        "allow_hosts": ["@npm:read", "@go:read"],
        "setup": "apt-get update && apt-get install -y golang-go && npm ci && go mod download",
        "setup_inputs": ["package-lock.json", "package.json", "go.mod"],
        "setup_allow_hosts": ["@debian:read"],
    }
    assert "cannot connect" in mayfly("shell", "--pool=absent", status=125).stderr


def test_the_first_format_of_the_records_still_opens(local):
    def hash_of(text):
        return hashlib.sha256(text.encode()).hexdigest()

    box = local.cli("create", "--memory=128M", "-e", "A=recorded").stdout.strip()
    shell(local, "true")
    folder = local.cli.home / "projects" / hash_of(str(local.source))
    (local.source / "mayfly.json").write_text("{}")
    fingerprint = f"{hash_of('{}')}\n{hash_of('')}\n"
    (folder / "trust").write_text("mayfly trust 1\n" + fingerprint)
    terms = {"file": fingerprint, "options": "", "flags": [], "secrets": []}
    (record,) = folder.glob("sandbox-*.json")
    record.write_text(json.dumps({"version": 1, "id": box, "shell": "/bin/sh", "terms": terms}))
    assert shell(local, "echo $A").stdout == "recorded\n"
    record.write_text(json.dumps({"version": 2, "id": box}))
    assert "later Mayfly" in shell(local, "true", status=125).stderr


def test_gc_forgets_a_project_that_is_gone_unless_its_sandbox_may_have_work(site):
    def is_known_after(*flags):
        site.cli("gc", *flags)
        return bool(list(site.cli.home.glob("projects/*")))

    away = site.source.with_name("away")
    shell(site, "true")
    site.cli.cwd = site.folder
    site.source.rename(away)
    assert is_known_after("--older-than=1ms")
    away.rename(site.source)
    site.cli("rm", only_sandbox(site)["id"])
    assert is_known_after("--older-than=1ms")
    site.source.rename(away)
    assert is_known_after()
    # `rm` is answered before the pool lets go of the sandbox's id.
    soon(lambda: not is_known_after("--older-than=1ms"), "gc to forget the project")


def test_a_mistake_in_new_options_leaves_the_old_sandbox(site):
    first = shell(site, "echo $HOSTNAME").stdout
    assert "nope" in shell(site, "true", "--image=nope", status=125).stderr
    assert shell(site, "echo $HOSTNAME").stdout == first


def test_each_tenant_keeps_its_own_sandbox_of_one_project():
    with make_site(True) as site:
        as_bob = {"MAYFLY_KEY": key_of("bob")}
        anns, bobs = shell(site, "echo $HOSTNAME").stdout, shell(site, "echo $HOSTNAME", env=as_bob).stdout
        assert anns != bobs and shell(site, "echo $HOSTNAME").stdout == anns
        site.cli("rm", ".", env=as_bob)
        assert only_sandbox(site)["id"] == anns.strip()
