"""The commands of the README and of the page on emulation, which start their own emulated host if need be."""

import csv
import os
import subprocess

from support import BIN, CHECKOUT, TIMEOUT, examples


def test_the_first_command_and_the_two_offline_tasks(tmp_path):
    first, tasks, _ = examples("README.md")
    script = first.splitlines()[0] + "\n" + tasks
    env = os.environ | {"MAYFLY_HOME": str(tmp_path)}
    done = subprocess.run(
        ["sh", "-ec", script], cwd=CHECKOUT, env=env, capture_output=True, text=True, timeout=3 * TIMEOUT
    )
    assert done.returncode == 0, done.stderr
    with open("/usr/share/distro-info/debian.csv") as releases:
        total = sum(float(row["version"] or 0) for row in csv.DictReader(releases))
    assert done.stdout.startswith(f"42\n{total}\nShared MIME-info Database")
    assert len(list(tmp_path.glob("logs/*"))) == 3
    assert [path for path in tmp_path.glob("run/*/*")] == []


def test_the_emulation_examples(tmp_path):
    script = examples("docs/emulation.md")[0]
    (tmp_path / "data").mkdir()
    (tmp_path / "data/shared-file").touch()
    *plain, shell = script.splitlines()
    done = subprocess.run(
        ["sh", "-ec", "\n".join([*(f"</dev/null {line}" for line in plain), shell])],
        cwd=tmp_path,
        env={"PATH": f"{BIN}:{os.defpath}:/usr/sbin", "HOME": str(tmp_path)},
        input="ls ~/data; exit\n",
        capture_output=True,
        text=True,
        timeout=3 * TIMEOUT,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("42\n") and "can work here" in done.stdout and "shared-file" in done.stdout
