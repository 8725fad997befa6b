"""What the CLI does before, and without, any VM."""

import json
import os

import pytest
from support import CHECKOUT
from support.cli import mayfly, write_log


@pytest.mark.parametrize(
    "words, said",
    [
        (["-v", "absent:/data"], "cannot find absent: no such file or directory"),
        (["-v", "data"], "--volume:"),
        (["--memory", "lots"], "--memory: 'lots' is not a size"),
        (["--memory", "512"], "'512' is 512 B, but it must be from 64 MiB"),
        (["--cpus", "nan"], "--cpus: 'nan' is not a number from 0.01 to 32"),
        (["--cpus", "33"], "--cpus: '33'"),
        (["--pids", "0"], "--pids: '0'"),
        (["--timeout", "0"], "cannot be 0"),
        (["--timeout"], "--timeout needs a value"),
        (["--memroy", "1G"], "unknown option --memroy; the nearest known one is --memory"),
        (["-w", "here"], "not an absolute path"),
        (["-e", "=x"], "not a variable's name"),
        (["--discard", "--changes-to", "x"], "exclude each other"),
        (["--secret", "TOKEN@example.test", "-e", "TOKEN"], "cannot also be passed"),
        (["--image", "nowhere"], "nowhere"),
        (["--policy", "/dev/zero"], "larger than 1 MiB"),
    ],
)
def test_a_bad_option_is_named_in_one_line(mayfly, words, said):
    done = mayfly("run", *words, "--", "true", status=125)
    assert done.stdout == "" and said in done.stderr.splitlines()[0]


@pytest.mark.parametrize(
    "policy, said",
    [
        ('{"memroy": "1G"}', "unknown key 'memroy'; the nearest known key is 'memory'"),
        ('{"timeout": "soon"}', "policy.json: timeout: 'soon' is not a duration"),
        ('{"mounts": [1]}', "mounts: expected an array of strings"),
        ('{"env": {"A": []}}', "env.A: expected a string"),
        ('{"version": 2}', "version: 2 is newer"),
        ('{\n"cpus": 1,\n}', "line 3"),
        ("[]", "expected a JSON object"),
    ],
)
def test_a_bad_policy_is_named(mayfly, policy, said):
    (mayfly.cwd / "policy.json").write_text(policy)
    assert said in mayfly("run", "--policy", "policy.json", "true", status=125).stderr


@pytest.mark.parametrize(
    "policy, said",
    [
        ({"exclude": ["x"] * 4097}, "4096"),
        ({"env": {"A": "x" * (128 << 10)}}, "128 KiB"),
        ({"mounts": [f"policy.json:/{number}" for number in range(9)]}, "/8"),
    ],
    ids=["settings", "variable", "mounts"],
)
def test_a_policy_past_a_limit_is_refused(mayfly, policy, said):
    (mayfly.cwd / "policy.json").write_text(json.dumps(policy))
    assert said in mayfly("run", "--emulate", "--policy", "policy.json", "true", status=125).stderr


def test_dotenv_syntax_in_an_env_file_gets_a_warning_without_the_value(mayfly):
    (mayfly.cwd / "vars").write_text('A="hunter2"\nB=hunter2  # note\nC=hunter2#1\nD=it\'s\nE=\n')
    said = mayfly("create", "--env-file=vars", status=125).stderr
    assert [line for line in said.splitlines() if "warning" in line] == [
        "mayfly: warning: vars, line 1: the value of A is taken as written, with its quotes",
        "mayfly: warning: vars, line 2: the value of B is taken as written, with its # and what follows",
    ]


def test_without_kvm_run_says_how_to_go_on(mayfly):
    hide_kvm = 'mount -t tmpfs none /dev && exec "$@"'
    mayfly.wrapper = ["unshare", "-Urm", "sh", "-c", hide_kvm, "sh"]
    assert "--emulate" in mayfly("run", "true", status=125).stderr
    assert os.stat(mayfly.home).st_mode & 0o777 == 0o700


def test_stats_sums_up_runs(mayfly):
    assert json.loads(mayfly("stats", "--json").stdout)["runs"] == 0
    denial = {"event": "connect", "host": "evil\x1b.test", "port": 443, "decision": "deny"}
    for number in range(1, 21):
        start = {"event": "start", "version": 1, "secrets": ["TOKEN"] if number <= 3 else []}
        extra = [denial, {"event": "limit", "limit": "disk"}] if number % 10 == 0 else []
        write_log(
            mayfly, number, start, *extra, {"event": "end", "reason": "exit", "lifetime_ms": number * 1000}
        )
    expected = {
        "runs": 20,
        "total": 80,
        "share": 0.25,
        "lifetime_ms": {"median": 10500, "p95": 19000, "longest": 20000},
        "reasons": {"exit": 20},
        "limit_hits": {"disk": 2},
        "runs_with_secrets": 3,
        "runs_with_internet": 0,
        "starts_from_checkpoints": 0,
        "state_age_ms": None,
        "secrets": {"TOKEN": 3},
        "denied": {"evil\x1b.test:443": 2},
    }
    report = json.loads(mayfly("stats", "--json", "--total", "80").stdout)
    assert {key: report[key] for key in expected} == expected
    text = mayfly("stats", "--total", "80").stdout
    assert "20 of 80 executions (25.0%)" in text and "evil\\x1b.test: 010abcdefabc, 020abcdefabc" in text
    assert "less than the 20 runs" in mayfly("stats", "--total", "5", status=125).stderr


def test_log_finds_a_run_and_survives_damage(mayfly):
    first = write_log(mayfly, 1, {"event": "file_out", "change": "added", "path": "/w/\x1b[2J\n"})
    write_log(mayfly, 2, {"event": "start", "version": 2})
    with first.open("a") as log:
        log.write('{"event": "start", "limits": 3, "mounts": [1], "command": {"a": 1}}\n{"cut off')
    done = mayfly("log", "001")
    assert "added /w/\\x1b[2J\\x0a" in done.stdout and "from line 3" in done.stderr
    assert "newer than this Mayfly reads" in mayfly("log", status=125).stderr
    assert "2 sandboxes" in mayfly("log", "00", status=125).stderr


def test_a_log_of_format_1_opens(mayfly):
    done = mayfly("log", CHECKOUT / "tests/fixtures/boundary-log-v1.jsonl")
    assert (
        done.stderr == ""
        and "timeout with status 124" in done.stdout
        and "deleted /work/old.txt" in done.stdout
    )


def test_gc_removes_old_logs_only(mayfly):
    old, new = write_log(mayfly, 1, {"event": "end"}), write_log(mayfly, 2, {"event": "end"})
    os.utime(old, (0, 0))
    assert json.loads(mayfly("gc", "--json").stdout)["logs_removed"] == 1
    assert list(old.parent.iterdir()) == [new]


def test_an_empty_value_does_not_swallow_the_next_word(mayfly):
    assert "unknown option --typo" in mayfly("ls", "--pool=", "--typo", status=125).stderr
    assert mayfly("ls", "--pool=", "-q", env={"MAYFLY_POOL": "set"}).stdout == ""
