"""`mayfly log`'s ways of showing a log, on logs that the tests write."""

import json
import os
import shlex

import pytest
from support import TIMEOUT
from support.cli import mayfly, write_log

START = {"event": "start", "version": 1, "command": ["npm", "test"], "allow_hosts": ["@npm:read"]}
END = {"event": "end", "reason": "exit", "exit_code": 0}


def denial(event, flag, **fields):
    return {"event": event, "host": "a.test", "port": 443, "decision": "deny", "allow_with": flag, **fields}


def node_project():
    sources = ["package.json", "README.md", *(f"src/part{n}.js" for n in range(30))]
    sources += [f".git/objects/{n:02x}/object" for n in range(200)]
    modules = [f"node_modules/module{n // 15}/lib/file{n}.js" for n in range(4500)]
    fetched = {"host": "registry.npmjs.org", "port": 443, "decision": "allow", "rule": "@npm:read"}
    return [
        START,
        *({"event": "file_in", "path": f"/work/{path}", "size": 1, "sha256": "ab"} for path in sources),
        {"event": "exec_start", "command": ["npm", "test"], "user": "root", "workdir": "/work"},
        *(
            fetched | {"event": "request", "method": "GET", "path": f"/m{n}", "status": 200}
            for n in range(300)
        ),
        denial("request", "--allow-url 'PUT https://a.test/loot'", method="PUT", path="/loot"),
        *(fetched | {"event": "connect", "bytes_in": 1024, "bytes_out": 1} for _ in range(16)),
        {"event": "exec", "command": ["npm", "test"], "exit_code": 0},
        *(
            {"event": "file_out", "change": "added", "path": f"/work/{path}", "size": 1024, "sha256": "cd"}
            for path in [*modules, "package-lock.json"]
        ),
        END,
    ]


def test_an_ordinary_run_fits_on_a_page_and_all_shows_every_record(mayfly):
    records = node_project()
    write_log(mayfly, 1, *records)
    page = mayfly("log").stdout
    assert len(page.splitlines()) < 30
    for line in [
        "/work/package.json  1 B",
        "/work/src/…  30 files",
        "/work/node_modules/…  4500 added",
        "added /work/package-lock.json",
        "allow GET registry.npmjs.org:443/… → 200 (@npm:read), 300 times",
        "16 B out, 16 KiB in, 16 times",
        "deny PUT a.test:443/loot",
        "--all",
    ]:
        assert line in page
    assert len(mayfly("log", "--all").stdout.splitlines()) > len(records)
    assert len(mayfly("log", "--json").stdout.splitlines()) == len(records)
    assert len(mayfly("log", "--event", "request,end", "--event=exec").stdout.splitlines()) == 303
    assert "'request'" in mayfly("log", "--event", "requests", status=125).stderr


def test_suggest_gives_the_runs_rules_and_those_it_lacked(mayfly):
    hosts = ["pypi.org", "files.pythonhosted.org", "db.test:5432", "*.test", "@internet", "0.0.0.0/0"]
    write_log(
        mayfly,
        1,
        START,
        *(denial("dns", f"--allow-host {host}") for host in hosts),
        denial("connect", "--allow-private 10.0.0.7/32"),
        denial("request", "--allow-url " + shlex.quote("PUT https://a.test/x")),
        denial("connect", None),
    )
    done = mayfly("log", "--suggest")
    assert json.loads(done.stdout) == {
        "version": 1,
        "allow_hosts": ["@npm:read", "@pypi:read", "db.test:5432"],
        "allow_private": ["10.0.0.7/32"],
        "allow_urls": ["PUT https://a.test/x"],
    }
    assert "10.0.0.7/32 is not on the public internet" in done.stderr and "4 of the denials" in done.stderr


def test_the_list_says_what_a_kept_sandbox_ran(mayfly):
    commands = [
        {"event": event, "command": ["make", "all"], "exit_code": 0}
        for event in ["exec_start", "exec", "exec_start"]
    ]
    write_log(mayfly, 1, START | {"command": []}, *commands)
    assert (
        mayfly("log", "--list").stdout.split(None, 2)[2].split()
        == "no end (kept; 2 commands) make all".split()
    )


def test_stats_counts_runs_with_the_internet(mayfly):
    for number, hosts in enumerate([["@internet"], ["a.test", "@internet:read"], ["@pypi"]]):
        write_log(mayfly, number, START | {"allow_hosts": hosts})
    assert json.loads(mayfly("stats", "--json").stdout)["runs_with_internet"] == 2


def test_follow_ends_with_a_sandbox_whose_owner_was_killed(mayfly):
    write_log(mayfly, 1, START)
    assert "has no end" in mayfly("log", "--follow").stderr


@pytest.mark.parametrize("words", ["log", "log --json", "log --list", "log --suggest", "stats", "gc"])
def test_output_that_is_lost_is_a_failure(mayfly, words):
    write_log(mayfly, 1, START, END)
    with open("/dev/full", "w") as full:
        assert "no space left" in mayfly(*words.split(), stdout=full, status=125).stderr


def test_a_reader_that_leaves_is_no_failure(mayfly):
    write_log(mayfly, 1, *node_project())
    read_end, write_end = os.pipe()
    with mayfly.start("log", "--all", stdout=write_end) as log:
        os.close(write_end)
        os.close(read_end)
        assert (log.communicate(timeout=TIMEOUT)[1], log.returncode) == (b"", 0)
