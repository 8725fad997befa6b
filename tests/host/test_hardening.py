"""The released programs are built with every hardening measure."""

import json
import shlex
import subprocess

import pytest
from support import BIN, BUILD, PRIVATE

PROGRAMS = [*sorted(BIN.iterdir()), *sorted(PRIVATE.glob("mayfly-*")), BUILD / "agent/mayfly-agent"]
FLAGS = {
    "-fstack-protector-strong",
    "-fstack-clash-protection",
    "-D_FORTIFY_SOURCE=2",
    "-D_GLIBCXX_ASSERTIONS",
}


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.name)
def test_a_program_is_position_independent_with_read_only_relocations(program):
    lines = [line.split() for line in output_of("readelf", "-Wld", program).splitlines() if line]
    flags = next(line for line in lines if "(FLAGS_1)" in line)
    assert "PIE" in flags and "NOW" in flags
    segments = {line[0]: line for line in lines}
    assert "GNU_RELRO" in segments and segments["GNU_STACK"][6] == "RW"
    assert not any("RWE" in line or "(TEXTREL)" in line for line in lines)
    symbols = output_of("nm", program)
    assert "__stack_chk_fail" in symbols and "__glibcxx_assert_fail" in symbols


def test_every_source_is_compiled_with_the_checks_on():
    # A static program has glibc's own checks in it, so its symbols do not show that ours are on.
    unoptimised = set()
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        if entry["output"].startswith("tests/"):
            continue
        words = shlex.split(entry["command"])
        assert FLAGS <= set(words), entry["file"]
        assert not [word for word in words if word.startswith(("-U_", "-fno-stack"))], entry["file"]
        if "-O0" in words:
            unoptimised.add(entry["file"])
    # Fortification needs the optimiser. This file only reads a command line.
    assert unoptimised <= {"../rootfs/import/main.cpp"}


def test_our_own_code_calls_the_checked_functions():
    wanted = output_of("nm", "--undefined-only", *BUILD.glob("[!t]*/lib*.a")).split()
    assert "__stack_chk_fail" in wanted
    assert [name for name in wanted if name.startswith("__") and name.endswith("_chk")]
