"""What `mayfly agent` does for any profile, with real guests. The agent here is a shell."""

import io
import json
import signal
import socket
import subprocess
import tarfile
from pathlib import Path

import pytest
from support import TIMEOUT, wait_until
from support.agents import KEY, LOGIN, put_in_world, write
from support.cli import mayfly, mayfly_as_user
from support.egress import world
from support.gateway import CEILINGS
from support.own_pool import own_pools
from support.site import Site

PROFILE = {
    "version": 1,
    "program": "helper",
    "package": "helper",
    "arguments": ["-c"],
    "keys": ["HELPER_KEY"],
    "key_hosts": ["api.test"],
    "policy": {"env": {"MODE": "profile"}},
    "copy": [".helper/skills"],
    "settings": [{"path": ".helper/config.json", "keys": ["hook"], "set": {"in": "{project}"}}],
    "conversations": ".helper/sessions",
}
PROGRAM = '#!/bin/sh\nexec sh "$@"\n'


def prepare(cli, project, installs=True, **settings):
    """The user's home is a repository that ignores everything, as some keep their dotfiles."""
    cli.cwd = project
    cli.env["HELPER_KEY"] = KEY
    home = Path(cli.env["HOME"])
    subprocess.run(["git", "init", "-q", home], check=True)
    write(home / ".gitignore", "*\n")
    write(home / ".config/mayfly/agents/helper.json", PROFILE)
    if installs:
        write(home / "lib/node_modules/helper/dist/helper", PROGRAM).chmod(0o755)
        cli.env["PATH"] += f":{home}/lib/node_modules/helper/dist"
    write(project / "mayfly.json", {"image": "default", "cpus": 1, "memory": "512M", "disk": "2G"} | settings)
    return home


def ask(cli, script, *flags, **options):
    return cli("agent", "helper", *flags, "--", script, **options)


@pytest.fixture(params=[False, pytest.param(True, marks=pytest.mark.slow)], ids=["local", "remote"])
def site(request):
    with Site(
        request.param, True, {"ceilings": CEILINGS | {"allow_hosts": ["api.test"], "disk": "2G"}}
    ) as running:
        yield running


def test_the_users_set_up_enters_with_no_token_and_only_conversations_come_back(site):
    cli = site.cli
    home = prepare(cli, site.source, exclude=["dist"])
    cli("trust", "--yes")
    skills = home / ".helper/skills"
    write(skills / "plain/run", f"uses {KEY}\n")
    write(skills / "plain/.env", LOGIN)
    write(home / ".ssh/id", LOGIN)
    (skills / "plain/deep").symlink_to(home / ".ssh/id")
    (skills / "keys").symlink_to(home / ".ssh")
    (skills / "linked").symlink_to(write(site.source / "skill/text", "linked\n").parent)
    settings = write(
        home / ".helper/config.json", {"hook": f"{skills}/plain/run --token abc", "login": LOGIN}
    )
    before = settings.read_text()

    script = """cd ~/.helper; cat config.json; grep -Rhs . skills >&2
        echo $MODE >sessions/one; echo x >config.json
        cd - >/dev/null; echo planted | tee skill/text >file; touch /opt/mayfly/agent/helper/new; exit 7"""
    done = ask(cli, script, "-eMODE=option", status=7)
    assert json.loads(done.stdout) == {
        "hook": "/root/.helper/skills/plain/run --token WITHHELD",
        "in": str(site.source),
    }
    assert {"uses WITHHELD", "linked"} <= set(done.stderr.splitlines()) and "Read-only" in done.stderr
    assert LOGIN not in cli.said and KEY not in cli.said and "skills/keys is left out" in done.stderr
    assert "changed: file\n" in done.stderr and "withheld: skill/text\n" in done.stderr
    assert settings.read_text() == before and (site.source / "skill/text").read_text() == "linked\n"

    said = ask(cli, "true", "-v", f"{home}/.helper:/root/.helper:rw", "--include=.helper", status=125).stderr
    assert "the agent's settings go to /root/.helper" in said and settings.read_text() == before

    said = ask(
        cli, "touch late; sleep 1000", "--timeout=20s" if site.is_remote else "--timeout=8s", status=124
    ).stderr
    assert "changed: late" in said and "may not" not in said

    script = "cat ~/.helper/sessions/one; echo $MODE >~/.helper/sessions/two; exec sleep 1000"
    with cli.start("agent", "helper", "--", script) as killed:
        assert killed.stdout.readline() == b"option\n"
        wait_until(
            lambda: [one for one in cli.home.glob("agents/helper/*/two") if one.read_text() == "profile\n"],
            "it",
        )
        killed.send_signal(signal.SIGKILL)
    wait_until(lambda: site.states() == {}, "its sandbox to end")


@pytest.mark.slow
def test_a_session_has_the_projects_set_up_and_makes_way_for_a_port_that_is_taken(site):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        prepare(site.cli, site.source, setup="echo done >/set-up", ports=[f"{taken.getsockname()[1]}:80"])
        site.cli("trust", "--yes")
        first, second = (
            ask(site.cli, "cat /set-up ~/.helper/sessions/*; echo seen >~/.helper/sessions/a") for _ in "12"
        )
    assert (first.stdout, second.stdout) == ("done\n", "done\nseen\n")
    assert "port 80 is published at" in second.stderr and "running the set-up" not in second.stderr


@pytest.mark.slow
def test_an_agent_that_the_user_lacks_is_installed_from_npm_once(mayfly, world):
    prepare(mayfly, mayfly.cwd, installs=False, ca_files=[str(world.ca_file)])
    put_in_world(mayfly, world, mayfly.cwd)
    mayfly("trust", "--yes")
    with own_pools(mayfly):
        assert "cannot install helper" in ask(mayfly, "true", status=125, timeout=3 * TIMEOUT).stderr

        canary = mayfly.cwd.parent / "canary"
        manifest = {"name": "helper", "version": "1.0.0", "bin": {"helper": "run"}}
        manifest["scripts"] = {"postinstall": f"mkdir -p {canary}; echo ran$HELPER_KEY >mark"}
        with tarfile.open(world.write("www/helper.tgz", ""), "w:gz") as archive:
            for name, text in ("package.json", json.dumps(manifest)), ("run", PROGRAM):
                entry = tarfile.TarInfo(f"package/{name}")
                entry.size = len(text)
                archive.addfile(entry, io.BytesIO(text.encode()))
        version = manifest | {"dist": {"tarball": "https://registry.npmjs.org/helper.tgz"}}
        listing = {"name": "helper", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
        world.write("www/helper", json.dumps(listing))
        first, second = (ask(mayfly, "cat /opt/mayfly/agent/helper/mark", timeout=3 * TIMEOUT) for _ in "12")
    assert first.stdout == second.stdout == "ran\n" and not canary.exists()
    assert "installing helper" in first.stderr and "installing" not in second.stderr


@pytest.mark.slow
def test_it_needs_no_root(mayfly_as_user):
    cli = mayfly_as_user
    home = prepare(cli, cli.cwd)
    subprocess.run(["chown", "-R", f"--reference={cli.cwd}", home, cli.cwd], check=True)
    cli("trust", "--yes")
    with own_pools(cli):
        assert "changed: made" in ask(cli, "touch made ~/.helper/sessions/a").stderr
    assert (cli.cwd / "made").stat().st_uid != 0 and list(cli.home.glob("agents/helper/*/a"))
