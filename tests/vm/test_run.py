"""`mayfly run`: what a task sees, and how its end comes back."""

import csv
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support import CHECKOUT
from support.cli import mayfly

CSV = Path("/usr/share/distro-info/debian.csv")
PDF = Path("/usr/share/doc/shared-mime-info/shared-mime-info-spec.pdf")


def test_the_data_agent_sums_a_column_with_no_network(mayfly):
    (mayfly.cwd / "data").mkdir()
    shutil.copy(CSV, mayfly.cwd / "data")
    program = """
import csv, errno, socket
total = sum(float(row["version"] or 0) for row in csv.DictReader(open("/data/debian.csv")))
print(total)
open("total", "w").write(str(total))
try:
    open("/data/debian.csv", "a")
except OSError as error:
    print(errno.errorcode[error.errno])
print(len(open("/proc/net/route").readlines()) - 1, "routes")
server = socket.create_server(("localhost", 0))
socket.create_connection(server.getsockname())
"""
    done = mayfly("run", "--policy", CHECKOUT / "examples/data-agent.json", "--", "python3", "-c", program)
    total = sum(float(row["version"] or 0) for row in csv.DictReader(CSV.open()))
    assert (done.stdout, done.stderr) == (f"{total}\nEROFS\n0 routes\n", "")
    assert (mayfly.cwd / "out/total").read_text() == str(total)
    assert mayfly.leftovers() == []


def test_the_document_agent_reads_a_pdf(mayfly):
    (mayfly.cwd / "inbox").mkdir()
    shutil.copy(PDF, mayfly.cwd / "inbox/untrusted.pdf")
    policy = CHECKOUT / "examples/document-agent.json"
    done = mayfly.sh("id -un; pdftotext -l 1 /inbox/untrusted.pdf -", "--policy", policy)
    assert done.stdout.startswith("nobody\nShared MIME-info Database")


def test_a_task_gets_only_what_it_is_given(mayfly):
    (mayfly.cwd / "说明.txt").write_text("a file\n")
    (mayfly.cwd / "vars").write_bytes(b"\xef\xbb\xbf# note\r\n\r\nFILED=a b\r\nBOTH=file\r\n")
    lines = "one\ntwo '$HOME' \\ 三"
    done = mayfly(
        *[
            "run",
            "-e",
            f"LINES={lines}",
            "-e",
            "COPIED",
            "-e",
            "UNSET",
            "-e",
            "BOTH=flag",
            "--env-file",
            "vars",
        ],
        *["-w", "/new/folder", "-v", "说明.txt:/lib/in/x.txt", "--", "sh", "-c"],
        *['env -0; pwd; cat /usr/lib/in/x.txt; ls /proc/$$/fd; cat; printf %s "$0"', b"\xff not UTF-8"],
        env={"COPIED": "yes", "AWS_SECRET_ACCESS_KEY": "no"},
        text=False,
    )
    *entries, rest = done.stdout.split(b"\0")
    env = dict(entry.decode().split("=", 1) for entry in entries)
    given = {"LINES": lines, "COPIED": "yes", "FILED": "a b", "BOTH": "flag", "HOME": "/root"}
    assert env.keys() - given.keys() == {"PATH", "LANG", "HOSTNAME", "PWD"}
    assert given.items() <= env.items()
    assert rest == b"/new/folder\na file\n0\n1\n2\n\xff not UTF-8"
    assert sorted(mayfly.records("start")[0]["env"]) == ["BOTH", "COPIED", "FILED", "LINES"]


def test_a_user_owns_the_mounts_and_ordinary_programs_work(mayfly):
    (mayfly.cwd / "src").mkdir()
    (mayfly.cwd / "src/private").write_text("mine\n")
    os.chmod(mayfly.cwd / "src/private", 0o600)
    script = """set -e
        id -u; id -g; stat -c %u:%g /src /src/private; cat /src/private >/dev/stdout
        touch /tmp/x /dev/shm/x; ! touch /etc/x 2>/dev/null
        cksum /src/private >/dev/null
        unshare -Urpf --mount-proc id -u; nproc; awk '/MemTotal/ { print int($2 / 100000) }' /proc/meminfo"""
    done = mayfly.sh(script, "-u", "1234:users", "-v", "src:/src", "--cpus", "2", "-m", "0.25GiB", "--cold")
    assert done.stdout.split() == ["1234", "100", "1234:100", "1234:100", "mine", "0", "2", "2"]
    assert mayfly.records("start")[0]["started_from"] == "boot"


@pytest.mark.parametrize(
    "words, status, reason, complaint",
    [
        (["sh", "-c", "exit 7"], 7, "exit", ""),
        (["sh", "-c", "kill -9 -1; kill -9 $$"], 137, "signal", ""),
        (["no-such\x1b[2J"], 127, "exit", "mayfly: no-such\\x1b[2J: command not found\n"),
        (["/etc/passwd"], 126, "exit", "mayfly: cannot execute /etc/passwd: permission denied\n"),
        (["-u", "nemo", "true"], 125, "error", "mayfly: the image's /etc/passwd has no user 'nemo'\n"),
    ],
)
def test_exit_statuses(mayfly, words, status, reason, complaint):
    done = mayfly("run", "--result", "result.json", *words, status=status)
    assert done.stdout == "" and complaint in done.stderr
    result = json.loads((mayfly.cwd / "result.json").read_text())
    assert result == mayfly.records()[-1]
    assert (result["event"], result["reason"], result["exit_code"]) == ("end", reason, status)


def test_a_dead_guest_is_explained_with_its_console(mayfly):
    reboot = "syscall(169, 0xfee1dead, 672274793, 0x1234567)"
    script = f"echo '<1>last words \033[2J' >/dev/kmsg; exec perl -e '{reboot}'"
    done = mayfly.sh(script, status=125)
    assert done.stderr.startswith("mayfly: the VM ended early: the guest shut down or rebooted\n")
    assert "last words \\x1b[2J" in done.stderr
    assert mayfly.records("end")[0]["reason"] == "error"
    assert mayfly.leftovers() == []


def test_the_log_tells_the_whole_run(mayfly):
    (mayfly.cwd / "in.txt").write_text("abc")
    flags = ["-v", "in.txt:/in.txt", "--secret-plain", "TOKEN", "--entrypoint", "printenv"]
    assert mayfly("run", *flags, "TOKEN", env={"TOKEN": "hunter2"}).stdout == "hunter2\n"
    start, secret, file_in, _, command, end = records = mayfly.records()
    assert [record["event"] for record in records] == [
        "start",
        "secret_use",
        "file_in",
        "exec_start",
        "exec",
        "end",
    ]
    assert len({record["sandbox"] for record in records}) == 1
    assert (start["version"], start["started_from"], start["secrets"]) == (1, "template", ["TOKEN"])
    assert {"seccomp", "cgroup", "own_uid"} <= set(start["confinement"])
    assert (secret["name"], secret["decision"]) == ("TOKEN", "plain")
    assert (file_in["path"], file_in["size"], file_in["sha256"][:8]) == ("/in.txt", 3, "ba7816bf")
    assert (command["command"], command["exit_code"]) == (["printenv", "TOKEN"], 0)
    assert end["usage"]["cpu_ms"] > 0 and end["usage"]["output_bytes"] == 8
    assert "/in.txt  3 B  sha256 ba7816bf" in mayfly("log").stdout
    assert subprocess.run(["grep", "-rq", "hunter2", mayfly.home]).returncode == 1


def test_a_run_that_cannot_be_logged_does_not_start(mayfly):
    done = mayfly.sh("echo ran", "--log", "/dev/full", status=125)
    assert done.stdout == "" and "boundary log /dev/full" in done.stderr
