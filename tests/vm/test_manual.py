"""The manual's examples, run as written. The network's, the pool's and the VMM's are with their tests."""

import contextlib
import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
from support import BIN, CHECKOUT, TIMEOUT, examples
from support.agents import CLAUDE, CODEX, GEMINI, models, own_cache, plan_turn, put_in_world
from support.cli import mayfly
from support.egress import TOKEN, find, world
from support.egress_packages import publish_express, publish_wheel
from support.egress_runs import online
from support.images import file, oci_image, tar
from support.own_pool import own_pools
from support.working_set import shell


def follow(mayfly, script):
    mayfly.env["PATH"] += f":{BIN}"
    return shell(mayfly, script)


def follow_guide(mayfly, name):
    """Runs all of a guide's commands in one shell. They must print, in order, the lines that it shows."""
    page = f"docs/guides/{name}.md"
    mayfly.env["PATH"] += f":{BIN}"
    mayfly.program = "sh"
    # A file and a process group, so that a failure leaves no server behind to hold a pipe open.
    output = mayfly.cwd.parent / "output"
    with output.open("a") as stream:
        options = {"stdout": stream, "stderr": subprocess.STDOUT, "start_new_session": True}
        with mayfly.start("-ec", "".join(examples(page)), **options) as script:
            try:
                script.wait(5 * TIMEOUT)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(script.pid, signal.SIGKILL)
                said = output.read_text()
                print(said)
    assert script.returncode == 0
    shown = "".join(examples(page, "text")).splitlines()
    printed = iter(said.splitlines())
    assert shown and [line for line in shown if line not in printed] == []
    return said


def test_every_guide_has_a_test():
    for page in CHECKOUT.glob("docs/guides/*.md"):
        assert f"test_the_guide_{page.stem.replace('-', '_')}" in globals()


def test_the_guide_first_task(mayfly):
    said = follow_guide(mayfly, "first-task")
    assert "can work here" in said and "/out/total.txt" in said


def test_the_guide_review_changes(mayfly):
    shell(mayfly, "git config --global user.name 'Cal Ler'; git config --global user.email c@example.com")
    said = follow_guide(mayfly, "review-changes")
    messages = "".join(line for line in said.splitlines() if line.startswith("mayfly:"))
    assert ".env" in messages and "pre-commit" in messages
    assert not (mayfly.cwd / "project/.git/hooks/pre-commit").exists()
    assert not (mayfly.cwd / "project/scratch.txt").exists()
    assert shell(mayfly, "git -C project log -1 --format=%an") == "Cal Ler\n"


def test_the_guide_network_and_secrets(online, world):
    """PyPI and GitHub are the test's own, and that GitHub answers only to the real token."""
    world.write("www/simple/pip/index.html", "the index\n")
    world.write("www/user", "the user\n")
    online.env["SSL_CERT_FILE"] = str(world.ca_file)
    said = follow_guide(online, "network-and-secrets")
    assert json.loads((online.cwd / "policy.json").read_text())["allow_hosts"] == ["@pypi:read"]
    assert "mayfly: denied pypi.org" in said and "the task sees " in said and TOKEN not in said
    assert find(online.records(), "request", method="POST", decision="deny")


@pytest.mark.slow
def test_the_guide_a_days_work(online, world):
    """npm's registry is the test's own, and has Express's real packages."""
    publish_express(world, online.cwd / "project")
    shell(
        online,
        """git config --global user.name 'Cal Ler'; git config --global user.email c@example.com
        cd project; echo node_modules >.gitignore; git init -q; git add .; git commit -qm Start""",
    )
    online.env["SSL_CERT_FILE"] = str(world.ca_file)
    with own_pools(online):
        said = follow_guide(online, "a-days-work")
    assert len(re.findall(r"added \d+ packages", said)) == 1 and "also changed" not in said
    assert shell(online, "cd project; git status --short --ignored; git fsck --no-dangling") == ""
    assert list(online.home.glob("kept/*")) == []


@pytest.mark.slow
def test_the_guide_run_an_agent(mayfly, own_cache, models):
    for agent in CODEX, GEMINI, CLAUDE:
        agent.install(mayfly, models)
    put_in_world(mayfly, models, mayfly.cwd)
    shell(mayfly, "git init -q")
    plan_turn(models, "echo worked >>notes")
    with own_pools(mayfly):
        assert "denied" not in follow_guide(mayfly, "run-an-agent")
    assert (mayfly.cwd / "notes").read_text() == "worked\n" * 3


def test_the_guide_prepare_once(mayfly):
    follow_guide(mayfly, "prepare-once")
    assert list(mayfly.home.glob("kept/*")) == [] and mayfly.leftovers() == []


def test_the_guide_audit_a_batch(mayfly):
    with own_pools(mayfly):
        follow_guide(mayfly, "audit-a-batch")


def test_the_guide_serve_a_team(mayfly):
    assert "ceiling" in follow_guide(mayfly, "serve-a-team")


def test_the_working_sets_examples(mayfly):
    shell(
        mayfly,
        """
        git config --global user.name 'Cal Ler'; git config --global user.email caller@example.com
        git init -q repo; cd repo; mkdir data node_modules
        echo 'print("a report", file=open("/out/report", "w"))' >data/report.py
        printf '#!/bin/sh\\necho fixed >notes\\n' >fix.sh; chmod +x fix.sh
        echo old >notes; git add .; git commit -qm Start; echo tidy >notes
        """,
    )
    follow(mayfly, "cd repo\n" + examples("docs/working-set.md")[0])
    after = shell(mayfly, "cat repo/out/report repo/notes review/repo/notes; git -C repo log -1 --format=%s")
    assert after == "a report\ntidy\nfixed\nTidy up\n"


def test_the_policy_example(mayfly):
    (mayfly.cwd / "data").mkdir()
    (mayfly.cwd / "policy.json").write_text(examples("docs/cli.md", "json")[0])
    mayfly.sh("echo $MODE $TZ >/out/f", "--policy", "policy.json", env={"TZ": "UTC"})
    assert (mayfly.cwd / "out/f").read_text() == "batch UTC\n"


def test_the_prewarm_example(mayfly):
    assert follow(mayfly, examples("docs/templates.md")[0]) == "42\n"


def test_the_installation_check(mayfly):
    assert follow(mayfly, examples("docs/install.md")[0]).endswith("can work here.\n42\n")


def test_the_mcp_configuration(mayfly):
    server = json.loads(examples("docs/mcp.md", "json")[0])["mcpServers"]["sandbox"]
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}}
    request = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}
    answer = json.loads(mayfly(*server["args"], input=json.dumps(request) + "\n").stdout)
    assert "/work" in answer["result"]["instructions"]


def test_the_images_examples(online, world):
    """Docker and its registry have stand-ins, and PyPI is the test's own."""
    publish_wheel(world, "pandas")
    layout = oci_image(online.cwd / "my-agent", [tar(file("note", b"hello"))])
    skopeo = Path(online.env["HOME"]) / "skopeo"
    skopeo.write_text(f"""#!/bin/sh
        case "$*" in *inspect*) exec echo {{}} ;; esac
        mkdir -p /proc/self/fd/3/layout; cp -R {layout}/. /proc/self/fd/3/layout""")
    skopeo.chmod(0o755)
    stand_ins = f"""set -e; PATH={skopeo.parent}:{BIN}:$PATH
        docker() {{ sed -i 's/"latest"/"my-agent:latest"/' "$2/index.json"; tar -C "$2" -c .; }}
    """
    script = examples("docs/images.md")[0].replace(
        "--allow-host", f"--ca-file {world.ca_file} --allow-host", 1
    )
    online.program = "sh"
    done = online("-c", f"{stand_ins}{script}mayfly image ls", timeout=3 * TIMEOUT)
    _, found, listing = done.stdout.partition("pandas is installed\n")
    assert found and all(name in listing for name in ["python:3.12-slim", "my-agent", "pandas"])
