#!/usr/bin/python3
"""Runs clang-tidy on the C++ sources, or on those under the given paths.

A file that passed is checked again only when it, a header it includes, its flags or the checks change.
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
BUILD = CHECKOUT / "build"
PASSED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mayfly" / "tidy"
TIDY = [
    "clang-tidy-22",
    "--quiet",
    "--experimental-custom-checks",
    "--extra-arg=-Wno-unknown-warning-option",
    "--extra-arg=-Wno-deprecated-declarations",  # g++ 12's own std::stable_sort draws one.
]


def compiler_flags(command: str) -> list[str]:
    words = shlex.split(command)
    first = next(i for i, word in enumerate(words) if word.startswith("-"))
    return words[first : words.index("-MD")]


def fingerprint(source: str, flags: list[str]) -> str:
    rule = subprocess.run(["g++", *flags, "-MM", source], cwd=BUILD, capture_output=True, text=True).stdout
    inputs = [word for word in rule.split()[1:] if word != "\\"]
    digest = hashlib.sha256(repr([TIDY, source, flags]).replace(str(CHECKOUT), "").encode())
    for path in [CHECKOUT / ".clang-tidy", *(BUILD / name for name in [source, *inputs])]:
        digest.update(path.read_bytes())
    return digest.hexdigest()


def passes(source: str, flags: list[str]) -> bool:
    stamp = PASSED / fingerprint(source, flags)
    if stamp.exists():
        return True
    result = subprocess.run([*TIDY, source, "--", *flags], cwd=BUILD, capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout or result.stderr, end="", flush=True)
        return False
    stamp.touch()
    return True


def main(paths: list[str]) -> int:
    PASSED.mkdir(parents=True, exist_ok=True)
    roots = [Path(path).resolve() for path in paths] or [CHECKOUT]
    sources = {
        entry["file"]: compiler_flags(entry["command"])
        for entry in json.loads((BUILD / "compile_commands.json").read_text())
        if any((BUILD / entry["file"]).resolve().is_relative_to(root) for root in roots)
    }
    with ThreadPoolExecutor(int(os.environ.get("MAYFLY_JOBS") or os.cpu_count() or 1)) as pool:
        results = list(pool.map(passes, sources, sources.values()))
    print(f"clang-tidy: {results.count(False)} of {len(results)} files have findings")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
