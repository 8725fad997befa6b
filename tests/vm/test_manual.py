"""The manual's examples, run as written. The network's, the pool's and the VMM's are with their tests."""

import re

from support import BIN, CHECKOUT
from support.cli import mayfly
from support.working_set import shell


def example(page, language="sh"):
    return re.search(f"```{language}\n(.*?)```", (CHECKOUT / page).read_text(), re.DOTALL)[1]


def follow(mayfly, script):
    mayfly.env["PATH"] += f":{BIN}"
    return shell(mayfly, script)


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
    follow(mayfly, "cd repo\n" + example("docs/working-set.md"))
    after = shell(mayfly, "cat repo/out/report repo/notes review/repo/notes; git -C repo log -1 --format=%s")
    assert after == "a report\ntidy\nfixed\nTidy up\n"


def test_the_policy_example(mayfly):
    (mayfly.cwd / "data").mkdir()
    (mayfly.cwd / "policy.json").write_text(example("docs/cli.md", "json"))
    mayfly.sh("echo $MODE $TZ >/out/f", "--policy", "policy.json", env={"TZ": "UTC"})
    assert (mayfly.cwd / "out/f").read_text() == "batch UTC\n"


def test_the_prewarm_example(mayfly):
    assert follow(mayfly, example("docs/templates.md")) == "42\n"
