"""Real coding agents, in the test world, against the mock in model_api.py."""

import json
import re
import secrets
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from support import CHECKOUT, TIMEOUT
from support.egress import world

KEY = "sk-made-up-7f3aZq91bc44e0d2e8f6a5"
LOGIN = "login-made-up-0c1d2e3f4a5b6c7d8e9f"


@dataclass
class Agent:
    name: str
    fixture: str
    variable: str
    host: str
    once: tuple  # its arguments for one prompt, which follows them
    again: tuple  # the same in the last conversation
    unasked: tuple  # those with which it runs commands on the host without asking
    instructions: str
    login: str

    def install(self, cli, world):
        prefix = subprocess.check_output([CHECKOUT / "tests/fixtures/agents" / self.fixture], text=True)
        cli.env["PATH"] = f"{prefix.strip()}/bin:{cli.env['PATH']}"
        cli.env |= {self.variable: KEY, "SSL_CERT_FILE": str(world.ca_file)}
        cli.env["NODE_EXTRA_CA_CERTS"] = str(world.ca_file)

    def prepare(self, cli, world, project):
        """Makes the CLI a user's who has this agent, in a project with one commit."""
        self.install(cli, world)
        put_in_world(cli, world, project)
        home = Path(cli.env["HOME"])
        write(home / ".gitconfig", "[user]\nname = Cal Ler\nemail = caller@example.test\n")
        write(project / "sub/notes", "first\n")
        git(cli, "init", "-q"), git(cli, "add", "."), git(cli, "commit", "-qm", "Start")
        return home


CLAUDE = Agent(
    "claude",
    "build",
    "ANTHROPIC_API_KEY",
    "api.anthropic.com",
    ("--print",),
    ("--continue", "--print"),
    ("--allowedTools=Bash",),
    ".claude/CLAUDE.md",
    ".claude/.credentials.json",
)
CODEX = Agent(
    "codex",
    "build-slow",
    "CODEX_API_KEY",
    "api.openai.com",
    ("exec",),
    ("exec", "resume", "--last"),
    ("--dangerously-bypass-approvals-and-sandbox",),
    ".codex/AGENTS.md",
    ".codex/auth.json",
)
GEMINI = Agent(
    "gemini",
    "build-slow",
    "GEMINI_API_KEY",
    "generativelanguage.googleapis.com",
    ("--prompt",),
    ("--resume=latest", "--prompt"),
    ("--yolo", "--skip-trust"),
    ".gemini/GEMINI.md",
    ".gemini/oauth_creds.json",
)
each_agent = pytest.mark.parametrize(
    "agent",
    [CLAUDE, *(pytest.param(agent, marks=pytest.mark.slow) for agent in (CODEX, GEMINI))],
    ids=lambda agent: agent.name,
)


@pytest.fixture(scope="module")
def models(world):
    world.start_models()
    return world


@pytest.fixture
def own_cache(mayfly):
    """A packed agent is large, and an emulated host keeps it in memory that later tests need."""
    with tempfile.TemporaryDirectory(prefix="mayfly-cache-") as folder:
        mayfly.env["MAYFLY_CACHE_DIR"] = folder
        yield


def put_in_world(cli, world, folder):
    cli.cwd = folder
    cli.wrapper = [*world.host.enter, "env", f"--chdir={folder}", *cli.wrapper]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def git(cli, *words):
    return subprocess.check_output(["git", *words], cwd=cli.cwd, env=cli.env, text=True)


def plan_turn(world, *commands):
    """Has the model ask for these commands. Returns what it says after them."""
    name = secrets.token_hex(4)
    world.forget()
    world.write("turn.json", json.dumps({"name": name, "commands": commands}))
    return f"finished {name}"


def take_turn(cli, world, words, *commands, **options):
    """Returns Mayfly's result, and the longest request, which has the commands' output."""
    last_words = plan_turn(world, *commands)
    done = cli("agent", *words, timeout=4 * TIMEOUT, **options)
    assert last_words in done.stdout, done.stderr
    print(
        done.stderr,
        re.findall(r'(?:tool_result|call_output"|functionResponse").{,3000}', str(world.seen("model")[-1])),
    )
    return done, max((seen["body"] for seen in world.seen("model") if "/api/" not in seen["line"]), key=len)
