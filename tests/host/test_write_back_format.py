"""A write-back that one release left unfinished is finished by every later one."""

import json
import struct
import subprocess

from support import CHECKOUT
from support.cli import mayfly
from support.working_set import shell


def counted(text):
    return struct.pack("<Q", len(text.encode())) + text.encode()


def test_a_ticket_and_a_plan_of_format_1_are_followed(mayfly):
    """The sample's processes were killed after the first rename."""
    subprocess.run(
        ["tar", "-xf", CHECKOUT / "tests/fixtures/write-back-v1.tar.gz"], cwd=mayfly.cwd, check=True
    )
    (ticket,) = mayfly.cwd.glob("home/staging/*/logged")
    facts = ticket.read_bytes()
    assert counted("/tmp/sample/source") in facts
    ticket.write_bytes(facts.replace(counted("/tmp/sample/source"), counted(f"{mayfly.cwd}/source")))

    said = mayfly("gc", env={"MAYFLY_HOME": str(mayfly.cwd / "home")}).stderr
    assert "finished an interrupted write-back" in said
    tree = shell(
        mayfly, "cd source; ls -A; cat a b d/link; stat -c %a d; cat ../home/kept/*-withheld/work/.mcp.json"
    )
    assert tree.split() == ["a", "b", "d", "new", "new", "new", "750", "new"]
    withheld = json.loads((mayfly.cwd / "home/resumed.jsonl").read_text().splitlines()[0])
    assert (withheld["path"], withheld["reason"]) == ("/work/.mcp.json", "runs_unasked")
