"""Runs the test suites for scripts/test, side by side, and adds up their results."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

CHECKOUT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mayfly"
PYTEST = ["/usr/bin/python3", "-B", "-m", "pytest", "-q", "--tb=short", "--durations=5", "--color=no"]
JOBS = int(os.environ.get("MAYFLY_JOBS") or min(os.cpu_count() or 1, 4))
SUITE_SECONDS = 3000

# The tests that depend on the host's CPU. Bochs is too slow for many more.
CPU_TESTS = [
    "tests/vm/test_vmm_cpu.py",
    "tests/vm/test_hosts.py",
    "tests/slow/test_fork_chain.py::test_a_short_chain",
]
# Those that depend on its kernel too.
KERNEL_TESTS = [f"tests/vm/test_{name}.py" for name in ("vmm_snapshots", "templates", "cgroups", "clock")]
# For --host: the script in tests/hosts that runs a command there, with its options, and the tests.
HOSTS = {
    "intel": (["intel"], CPU_TESTS),
    "intel-no-xsave": (["intel", "--model", "corei5_arrandale_m520"], CPU_TESTS),
    "linux-6.1": (["linux-6.1"], CPU_TESTS + KERNEL_TESTS),
}


@dataclass
class Suite:
    name: str
    command: list[str]
    folder: Path = CHECKOUT
    # Whether its output is shown as it comes, which suits only a suite that runs alone.
    live: bool = False


def count(output: str) -> tuple[int, int]:
    """Reads doctest's or pytest's closing line. A skipped test counts as failed."""
    if found := re.search(r"test cases: *\d+ \| *(\d+) passed \| *(\d+) failed", output):
        return int(found[1]), int(found[2])
    closing = re.findall(r"^\d+ \w+.* in [\d.]+s.*$", output, re.MULTILINE)
    numbers = {word: int(n) for n, word in re.findall(r"(\d+) (\w+)", closing[-1] if closing else "")}
    return numbers.get("passed", 0), sum(numbers.get(w, 0) for w in ("failed", "error", "errors", "skipped"))


def run(suite: Suite) -> tuple[int, int]:
    received, began = b"", time.monotonic()
    with subprocess.Popen(
        ["timeout", str(SUITE_SECONDS), *suite.command],
        cwd=suite.folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as process:
        assert process.stdout
        while piece := os.read(process.stdout.fileno(), 1 << 16):
            received += piece
            if suite.live:
                sys.stdout.buffer.write(piece)
                sys.stdout.flush()
    output = received.decode(errors="replace")
    passed, failed = count(output)
    nothing_selected = 5
    if process.returncode not in (0, nothing_selected):
        failed = max(failed, 1)
    shown = "" if suite.live or (suite.name.endswith("_tests") and not failed) else output
    seconds = time.monotonic() - began
    print(f"== {suite.name}: {passed} ok, {failed} not ok, in {seconds:.0f} s\n{shown}", end="", flush=True)
    return passed, failed


def vm_suites(pytest: list[str], emulate: bool, scratch: Path) -> Iterator[Suite]:
    if not emulate:
        yield Suite("tests with VMs", pytest if os.geteuid() == 0 else ["sudo", "-E", *pytest])
        return
    # An emulated host has one CPU, so several share the work; tests/conftest.py deals it out.
    mayfly = str(CHECKOUT / ".local/bin/mayfly")
    emulator = [mayfly, "emulate", f"--share={CHECKOUT}", f"--share={CACHE}", "--"]
    inside = ["env", "-C", str(CHECKOUT), f"MAYFLY_TEST_CLAIMS={scratch}", *pytest]
    for number in range(JOBS):
        yield Suite(f"tests with VMs, on emulated host {number + 1}", emulator + inside, scratch)


def host_suite(name: str, paths: list[str], options: list[str]) -> Suite:
    if name not in HOSTS:
        sys.exit(f"--host takes one of {', '.join(HOSTS)}")
    (script, *arguments), chosen = HOSTS[name]
    command = [str(CHECKOUT / "tests/hosts" / script), *arguments, *PYTEST, *(paths or chosen), *options]
    return Suite(f"tests with VMs, on {name}", command, live=True)


def is_chosen(expression: str, name: str) -> bool:
    """Judges a name by pytest's -k. An underscore also matches a space, as in the names of C++ tests."""

    def truth(word: re.Match[str]) -> str:
        found = word[0].lower().replace("_", " ") in name.lower().replace("_", " ")
        return word[0] if word[0] in ("and", "or", "not") else str(found)

    try:
        return bool(eval(re.sub(r"[^\s()]+", truth, expression) or "True"))
    except (SyntaxError, TypeError):
        sys.exit(f"-k takes words joined by and, or and not, which {expression!r} is not")


def unit_suites(path: str, expression: str | None) -> Iterator[Suite]:
    for program in sorted((CHECKOUT / "build" / path).rglob("*_tests")):
        if expression is None:
            yield Suite(program.name, [str(program)])
            continue
        listing = subprocess.check_output([program, "--list-test-cases", "--reporters=xml"])
        names = [
            case.attrib["name"].replace(",", "\\,")
            for case in ElementTree.fromstring(listing).iter("TestCase")
            if is_chosen(expression, f"{Path(case.attrib['filename']).name} {case.attrib['name']}")
        ]
        if names:
            yield Suite(program.name, [str(program), f"--test-case={','.join(names)}"])


def suites(words: list[str], scratch: Path) -> Iterator[Suite]:
    named = [word for word in words if word.startswith("tests/")]
    options = [word for word in words if word not in [*named, "--emulate", "--direct", "--slow", "--unit"]]
    if "--host" in options:
        at = options.index("--host")
        yield host_suite("".join(options[at + 1 : at + 2]), named, options[:at] + options[at + 2 :])
        return
    if "--unit" in words and ("--slow" in words or any(not path.startswith("tests/unit") for path in named)):
        sys.exit("--unit runs only what is in tests/unit")
    paths = named or (["tests/unit"] if "--unit" in words else ["tests/unit", "tests/host", "tests/vm"])
    if "--slow" in words:
        paths.append("tests/slow")
    elif not named:
        options += ["-m", "not slow"]

    def under(*folders: str) -> list[str]:
        return [path for path in paths if path.startswith(folders)]

    keywords = argparse.ArgumentParser(add_help=False)
    keywords.add_argument("-k")
    for path in under("tests/unit"):
        yield from unit_suites(path, keywords.parse_known_args(options)[0].k)
    if host := under("tests/host", "tests/clients"):
        yield Suite("tests without VMs", [*PYTEST, *host, *options])
    if vm := under("tests/vm", "tests/slow"):
        yield from vm_suites([*PYTEST, *vm, *options], "--emulate" in words, scratch)


def main(words: list[str]) -> int:
    with tempfile.TemporaryDirectory(prefix="mayfly-tests-") as scratch, ThreadPoolExecutor(JOBS) as pool:
        results = list(pool.map(run, suites(words, Path(scratch))))
    passed = sum(result[0] for result in results)
    failed = sum(result[1] for result in results)
    print(f"{passed} passed, {failed} failed")
    return 0 if passed and not failed else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
