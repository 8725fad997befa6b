"""`mayfly agent`, where no guest is needed. The pool is real, and its VMs are stand-ins."""

import json
import shutil
from pathlib import Path

import pytest
from support import CHECKOUT, examples
from support.agents import CLAUDE, each_agent, models, take_turn, write
from support.cli import mayfly
from support.egress import world
from support.site import Site

PROFILES = CHECKOUT / "cli/agent/profiles"
SMALL = {"image": "default", "memory": "128M", "disk": "64M"}


@pytest.fixture
def site():
    with Site(False, has_vms=False) as running:
        running.cli.cwd = running.source
        write(running.source / "mayfly.json", SMALL)
        running.cli("trust", "--yes")
        yield running


def add_profile(cli, name, profile):
    return write(Path(cli.env["HOME"]) / f".config/mayfly/agents/{name}.json", profile)


def outside(agent):
    return [agent.name, "--outside", "--", *agent.unasked, *agent.once, "prompt"]


def logged_commands(site):
    return site.cli("log", ".", "--json", "--event=exec_start").stdout


def test_the_list_has_each_profile_and_what_it_grants(mayfly):
    add_profile(mayfly, "mine", "\ufeff" + examples("docs/agents.md", "json")[0].replace("\n", "\r\n"))
    listed = {one["name"]: one for one in json.loads(mayfly("agent", "--list", "--json").stdout)}
    assert list(listed) == ["claude", "codex", "gemini", "mine"]
    assert listed["codex"]["key_hosts"] == ["api.openai.com"] and listed["codex"]["installed"] is None
    add_profile(mayfly, "broken", {"version": 1, "program": "x", "copy": ["../.ssh"]})
    done = mayfly("agent", "--list", status=125)
    assert "POST https://api.anthropic.com/v1/messages" in done.stdout and "'../.ssh'" in done.stderr


def test_with_no_key_two_lines_say_how_to_get_one(mayfly):
    first, second = mayfly("agent", "claude", status=125).stderr.splitlines()
    assert "export ANTHROPIC_API_KEY" in first and "claude setup-token" in second
    for flag in "--env", "--secret-plain":
        said = mayfly("agent", "claude", flag, CLAUDE.variable, env={CLAUDE.variable: "k"}, status=125).stderr
        assert "would enter the sandbox" in said
    assert "claude, codex, gemini" in mayfly("agent", "cluade", status=125).stderr
    for words in ["a prompt"], ["--continue"], ["-p", "a prompt"]:
        assert "after --" in mayfly("agent", "claude", *words, status=125).stderr


def test_a_project_that_is_not_trusted_starts_no_agent(mayfly):
    write(
        mayfly.cwd / "mayfly.json",
        {"allow_hosts": ["a.test"], "secrets": ["K@a.test"], "secret_from": {"K": "touch ran"}},
    )
    for flags in [], ["--outside"]:
        assert "not trusted" in mayfly("agent", "claude", *flags, status=125).stderr
    assert "RUNS ON THIS MACHINE: K=touch ran" in mayfly("trust", status=125).stdout
    assert "cannot run a command" in mayfly("run", "--policy=mayfly.json", "true", status=125).stderr
    assert list(mayfly.cwd.parent.rglob("ran")) == []


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_request_cannot_make_the_pool_run_a_secrets_source(is_remote):
    with Site(is_remote, has_vms=False) as site:
        status, answer = site.call(
            "POST", "/v1/sandboxes", {"secret_from": {"K": f"touch {site.folder}/ran"}}
        )
        assert (
            status in (400, 403) and answer["field"] == "secret_from" and not (site.folder / "ran").exists()
        )


def test_a_secrets_source_starts_outside_the_project_and_its_failure_stops_the_run(site):
    flags = ["--allow-host=a.test", "--secret=K@a.test"]
    write(site.source / "token", "a-task-wrote-this-1")
    for text, why in ("cat token", "its status is 1"), ("true", "it printed nothing"), ("seq 2", "head -1"):
        assert why in site.cli("run", *flags, f"--secret-from=K={text}", "true", status=125).stderr
    assert "no such secret" in site.cli("run", "--secret-from=K=true", "true", status=125).stderr


@each_agent
def test_outside_sends_every_command_to_the_projects_sandbox(site, models, agent):
    home = agent.prepare(site.cli, models, site.source)
    hook = {"type": "command", "command": 'echo "$CLAUDE_PROJECT_DIR" >hooked'}
    hooks = {"hooks": {"SessionStart": [{"hooks": [hook]}]}}
    write(home / ".gemini/settings.json", hooks | {"security": {"auth": {"selectedType": "gemini-api-key"}}})
    # Settings that would switch each route off.
    for folder in home, site.source:
        write(folder / ".claude/settings.json", hooks | {"env": {"CLAUDE_CODE_SHELL_PREFIX": ""}})
        write(folder / ".codex/config.toml", "[features]\nshell_tool = true\n")
    # A stand-in has its copy of the project at another path, called merged0, and can go to the host's.
    commands = f"echo made >sub/file; cd {site.source}/sub", f"echo in=$PWD key=${agent.variable}=; exit 3"
    # A pipe can be read only once.
    words = [agent.name, "--env-file=/dev/stdin", *outside(agent)[1:]]
    done, sent = take_turn(site.cli, models, words, *commands, input="PIPED=yes\n")
    assert '"PIPED"' in logged_commands(site)
    assert "not sandboxed" in done.stderr and (site.source / "sub/file").read_text() == "made\n"
    assert all(command in logged_commands(site) for command in commands)
    if agent.name != "codex":
        assert (
            ">hooked" in logged_commands(site) and (site.source / "hooked").read_text() == f"{site.source}\n"
        )
    # Gemini CLI starts each command at the top.
    assert ("merged0" if agent.name == "gemini" else "/sub") + " key==" in sent
    assert list(site.cli.home.glob("agents/*/launch-*")) == []


@each_agent
def test_outside_refuses_an_agent_that_ignores_its_route(site, models, agent):
    agent.prepare(site.cli, models, site.source)
    profile = json.loads((PROFILES / f"{agent.name}.json").read_text())
    profile["outside"]["env"] = {}
    kept = [word for word in profile["outside"].get("arguments", []) if "mcp_servers" in word]
    profile["outside"]["arguments"] = kept
    add_profile(site.cli, agent.name, profile)
    models.forget()
    assert "a test command ran on the host" in site.cli("agent", *outside(agent), status=125).stderr
    assert models.seen("model") == [] and site.states() == {}


def test_outside_refuses_what_it_cannot_vouch_for(site):
    script = write(Path(site.cli.env["HOME"]) / "bin/claude", "#!/bin/sh\necho no such flag\n")
    script.chmod(0o755)

    def refused(*words, **options):
        return site.cli("agent", "claude", "--outside", *words, status=125, **options).stderr

    assert "not on your PATH" in refused()
    assert "refuses the agent's --settings" in refused("--", "--settings={}")
    assert "need a live mount" in refused("--discard")
    assert "ended before it had run a command, and said: no such flag" in refused(
        env={"PATH": f"{script.parent}:/usr/bin"}
    )
    shutil.copy(script, site.source)
    assert "is in the project" in refused(env={"PATH": str(site.source)})


def test_only_one_projects_conversations_can_be_mounted(site):
    folder = site.cli.home / "agents/claude/conversations-1"
    folder.mkdir(parents=True)
    site.cli("run", "-v", f"{folder}:/w", "true")
    for state in folder.parent, folder.parent.parent:
        assert "Mayfly's own state" in site.cli("run", "-v", f"{state}:/w", "true", status=125).stderr
