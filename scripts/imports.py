#!/usr/bin/python3
"""Checks every #include against the table of folders in docs/architecture.md.

A file belongs to the deepest folder that has a row. It may include that folder's own headers, BASE and
what its row lists. A row may list only folders in the rows above it, so the imports cannot form a cycle.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

MANUAL = "docs/architecture.md"
ROW = re.compile(r"^\| `([\w/-]+/)` \|.*\|(.*)\|$", re.MULTILINE)
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')
BASE = "lib/base/"
# These may use anything, and nothing uses them.
EXEMPT = ("tests", "bench", "scripts")
# This code trusts its confinement to hold a guest that takes it over, so no other program may have it.
CONFINED = "writeback/"


def folder_of(path: str, table: dict[str, list[str]]) -> str:
    """The row of a path, or else the folder that needs one."""
    rows = [folder for folder in table if path.startswith(folder)]
    return max(rows, key=len, default=path.rpartition("/")[0] + "/")


def read_table(checkout: Path) -> dict[str, list[str]]:
    """Each folder's list of the folders and single headers that it may use."""
    rows = ROW.findall((checkout / MANUAL).read_text().partition("\n## Folders\n")[2])
    return {folder: re.findall(r"`([^`]+)`", uses) for folder, uses in rows}


def check_order(table: dict[str, list[str]]) -> Iterator[str]:
    for number, (folder, uses) in enumerate(table.items()):
        for used in uses:
            if folder_of(used, table) not in list(table)[:number]:
                yield f"{MANUAL}: {folder} uses {used}, which is not in a row above it"
            if folder_of(used, table) == CONFINED:
                yield f"{MANUAL}: {folder} uses {used}, which may run only confined"


def check_file(checkout: Path, name: str, table: dict[str, list[str]]) -> Iterator[str]:
    folder = folder_of(name, table)
    if folder not in table:
        yield f"{MANUAL}: the table of folders lacks {folder}"
        return
    for number, line in enumerate((checkout / name).read_text().splitlines(), 1):
        found = INCLUDE.match(line)
        if not found or not (checkout / found[1].partition("/")[0]).is_dir():
            continue
        if ".." in found[1] or not {found[1], folder_of(found[1], table)} & {folder, BASE, *table[folder]}:
            yield f"{name}:{number}: {MANUAL} does not let {folder} use {found[1]}"


def check(checkout: Path) -> Iterator[str]:
    table = read_table(checkout)
    yield from check_order(table)
    for folder in sorted(checkout.iterdir()):
        if folder.name in EXEMPT or folder.name.startswith((".", "build")):
            continue
        for source in sorted([*folder.rglob("*.cpp"), *folder.rglob("*.h")]):
            yield from check_file(checkout, str(source.relative_to(checkout)), table)


if __name__ == "__main__":
    faults = "\n".join(check(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).resolve().parent.parent))
    sys.exit(faults or 0)
