"""The README's commands, from this checkout, on whichever KVM this machine has."""

import csv
import os
import re
import subprocess

from support import CHECKOUT, PATIENCE


def test_the_first_command_and_the_two_offline_tasks(tmp_path):
    first, tasks, _ = re.findall(r"```sh\n(.*?)```", (CHECKOUT / "README.md").read_text(), re.DOTALL)
    script = first.splitlines()[0] + "\n" + tasks
    env = os.environ | {"MAYFLY_HOME": str(tmp_path)}
    done = subprocess.run(
        ["sh", "-ec", script], cwd=CHECKOUT, env=env, capture_output=True, text=True, timeout=3 * PATIENCE
    )
    assert done.returncode == 0, done.stderr
    with open("/usr/share/distro-info/debian.csv") as releases:
        total = sum(float(row["version"] or 0) for row in csv.DictReader(releases))
    assert done.stdout.startswith(f"42\n{total}\nShared MIME-info Database")
    assert len(list(tmp_path.glob("logs/*"))) == 3
    assert [path for path in tmp_path.glob("run/*/*")] == []
