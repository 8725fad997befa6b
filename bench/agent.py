#!/usr/bin/python3
"""Times Claude Code on the host, inside a sandbox and with --outside, against a model that answers at once.

    bench/agent.py [ROUNDS]

It needs KVM, so without that run it inside `mayfly emulate`, with the checkout and ~/.cache/mayfly shared.
The start lasts until the model's first request. A tool call runs `true`, and lasts until the next request.
"""

import contextlib
import itertools
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
from support.agents import CLAUDE, plan_turn, write
from support.cli import Mayfly
from support.egress import World
from support.pool import Pool

CALLS = 8
PROMPT = ["--allowedTools=Bash", "--print", "prompt"]
WAYS = {
    "on the host": ["claude", *PROMPT],
    "inside": ["mayfly", "agent", "claude", "--", *PROMPT],
    "outside": ["mayfly", "agent", "claude", "--outside", "--", *PROMPT],
}


def time_turn(cli: Mayfly, world: World, words: list[str]) -> tuple[float, float, float]:
    """The seconds of the start, of one tool call and of the end."""
    plan_turn(world, *["true"] * CALLS)
    began = time.time()
    cli(*words, timeout=900)
    times = [seen["time"] for seen in world.seen("model") if '"name":"Bash"' in seen["body"]]
    calls = [later - earlier for earlier, later in itertools.pairwise(times)]
    return times[0] - began, statistics.median(calls), time.time() - times[-1]


def main(rounds: int) -> None:
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        folder = Path(name)
        folder.chmod(0o755)  # the proxy reads its roots as nobody
        (folder / "world").mkdir()
        world = World(stack, folder / "world")
        world.start_models()
        cli = Mayfly(folder)
        write(cli.cwd / "mayfly.json", {"image": "default", "cpus": 1, "memory": "1G", "disk": "1G"})
        CLAUDE.prepare(cli, world, cli.cwd)
        cli("trust", "--yes")
        stack.enter_context(Pool(cli))
        cli.env |= {
            "PATH": f"{cli.program.parent}:{cli.env['PATH']}",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }
        # These make the template, pack the agent's program and start the project's sandbox.
        cli("shell", "--", "true")
        cli("agent", "claude", "--", "--version")
        began = time.time()
        cli("agent", "claude", "--", "--version")
        print(f"a whole session of `claude --version`: {time.time() - began:.2f} s")
        cli.program = Path("env")
        runs = [[time_turn(cli, world, words) for words in WAYS.values()] for _ in range(rounds)]
        for way, results in zip(WAYS, zip(*runs, strict=True), strict=True):
            start, call, end = map(statistics.median, zip(*results, strict=True))
            print(f"{way}: start {start:.1f} s, tool call {call:.2f} s, end {end:.1f} s")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 3)
