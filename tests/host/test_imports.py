"""The lint that holds includes to the table in docs/architecture.md."""

import subprocess

import pytest
from support import CHECKOUT

TABLE = """# Architecture

## Folders

| Folder | Job | Uses |
| --- | --- | --- |
| `low/` | what `side/` needs | |
| `side/` | one header is shared | `low/` |
| `low/inner/` | has a row of its own | `side/` |
| `top/` | the program | `low/`, `side/shared.h` |
"""
GOOD = {
    "docs/architecture.md": TABLE,
    "low/a.h": "#include <sys/stat.h>\n",
    "side/b.h": '#include "low/a.h"\n',
    "top/deep/c.cpp": '#include "low/a.h"\n#include "side/shared.h"\n#include "top/d.h"\n',
    "low/inner/g.h": '#include "side/b.h"\n',
    "tests/e.cpp": '#include "side/b.h"\n',
}


def lint(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    done = subprocess.run([CHECKOUT / "scripts/imports.py", folder], capture_output=True, text=True)
    return done.returncode, done.stderr


def test_includes_that_the_table_lists_pass(tmp_path):
    assert lint(tmp_path, GOOD) == (0, "")


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        (
            "low/a.h",
            '\n#include "side/b.h"',
            "low/a.h:2: docs/architecture.md does not let low/ use side/b.h",
        ),
        ("top/deep/c.cpp", "#include <side/b.h>", "top/ use side/b.h"),
        ("top/deep/c.cpp", '#include "low/../side/b.h"', "top/ use low/../side/b.h"),
        ("top/deep/c.cpp", '#include "../../side/b.h"', "top/ use ../../side/b.h"),
        ("side/b.h", '#include "tests/e.h"', "side/ use tests/e.h"),
        ("top/deep/c.cpp", '#include "low/inner/g.h"', "top/ use low/inner/g.h"),
        ("new/f.cpp", "", "lacks new/"),
        ("docs/architecture.md", TABLE.replace("needs | |", "needs | `top/` |"), "not in a row above"),
    ],
)
def test_any_other_fails(tmp_path, name, text, said):
    status, stderr = lint(tmp_path, GOOD | {name: text})
    assert status == 1 and said in stderr


def test_no_row_may_list_the_confined_code(tmp_path):
    table = TABLE + "| `writeback/` | confined | |\n| `owner/` | not confined | `writeback/plan.h` |\n"
    status, stderr = lint(tmp_path, GOOD | {"docs/architecture.md": table})
    assert status == 1 and "owner/ uses writeback/plan.h, which may run only confined" in stderr
