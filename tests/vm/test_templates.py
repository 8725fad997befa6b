"""Templates: one build, many unrelated clones, and nothing of any task."""

import json
import re
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from support import TIMEOUT
from support.cli import mayfly

IDENTITY = """date +%s.%N; hostname; cat /etc/machine-id /proc/sys/kernel/random/boot_id
    od -An -N16 -tx8 /dev/urandom | tr -d ' '; ls /left-behind; touch /left-behind"""


@pytest.fixture
def templates(mayfly):
    del mayfly.env["MAYFLY_CACHE_DIR"]
    return mayfly.home / "cache/templates"


def test_concurrent_first_runs_build_one_template_and_get_their_own_identity(mayfly, templates):
    (mayfly.cwd / "data").write_text("canary-in-a-file")
    flags = ["--timings", "-m", "128M", "-v", "data:/data", "-e", "X=canary-in-a-variable"]
    tasks = [mayfly.start("run", *flags, "sh", "-c", IDENTITY, text=True) for _ in range(3)]
    outputs = [task.communicate(timeout=TIMEOUT) for task in tasks]
    assert [task.returncode for task in tasks] == [0, 0, 0], outputs
    assert sum("build template" in stderr for _, stderr in outputs) == 1
    (template,) = templates.iterdir()
    assert subprocess.run(["grep", "-rq", "canary-in", template]).returncode == 1

    assert (template / "prefetch").stat().st_size > 0

    before = time.time()
    later = mayfly.sh(IDENTITY, "-m", "128M")
    assert before < float(later.stdout.split()[0]) < time.time()
    assert "No such file" in later.stderr
    facts = [fact for stdout in [later.stdout, *(out for out, _ in outputs)] for fact in stdout.split()]
    assert len(set(facts)) == len(facts) == 4 * 5
    assert mayfly.records("start")[0]["started_from"] == "template"

    for name, damage in [("state", lambda old: old[:-1] + bytes([old[-1] ^ 1])), ("memory", lambda old: b"")]:
        with open(template / name, "r+b") as file:
            content = damage(file.read(1 << 20))
            file.seek(0)
            file.truncate(file.write(content))
        done = mayfly("run", "-m", "128M", "echo", "ok")
        assert done.stdout == "ok\n" and "warning: a template did not work, and was rebuilt" in done.stderr

    assert json.loads(mayfly("gc", "--all", "--json").stdout)["freed_bytes"] > 1 << 20
    assert list(templates.iterdir()) == []


def test_fresh_memory_in_a_clone_is_anonymous_and_leaves_a_template_on_tmpfs_alone(mayfly):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as cache:
        mayfly.env["MAYFLY_CACHE_DIR"] = cache
        # The first byte of each page is enough, and is quick to emulate.
        script = (
            "$| = 1; vec($memory, (200 << 20) - $_ * 4096, 8) = 1 for 1 .. 51200; print qq(full\\n); <STDIN>"
        )
        flags = ["-i", "-m", "256M", "--disk", "16M"]
        mayfly("run", *flags, "true")
        (memory,) = Path(cache).glob("templates/*/memory")
        stored = memory.stat().st_blocks
        with mayfly.start("run", *flags, "perl", "-e", script, stdin=subprocess.PIPE) as run:
            assert run.stdout.readline() == b"full\n", run.stderr.read()
            usage = Path(f"/proc/{mayfly.vmm_pid()}/smaps_rollup").read_text()
            run.communicate(timeout=TIMEOUT)
        assert run.returncode == 0 and memory.stat().st_blocks == stored
    huge = int(re.search(r"AnonHugePages: +(\d+)", usage)[1])
    assert (huge > 0) == ("[never]" not in Path("/sys/kernel/mm/transparent_hugepage/enabled").read_text())


def test_prewarming_keeps_pages_and_drops_writes(mayfly, templates):
    probe = "/usr/bin/git"
    script = f"ls /warm; fincore -nbo RES {probe}; stat -c %s {probe}; pidof sleep; true"
    done = mayfly.sh(script, "-m", "128M", "--prewarm", f"cat {probe} >/warm; sleep 1000 &")
    resident, size = map(int, done.stdout.split())
    assert resident >= size and "No such file" in done.stderr

    failed = mayfly("run", "-m", "128M", "--prewarm", "echo why; exit 3", "true", status=125)
    assert failed.stderr == "mayfly: --prewarm: the command ended with status 3\n  why\n"
    assert len(list(templates.iterdir())) == 1
