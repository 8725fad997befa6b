"""Choosing runs and summing them up: on logs that the tests write, and with a pool that has no VMs."""

import datetime
import json
import resource

import pytest
from support.cli import mayfly, write_log
from support.gateway import key_of
from support.site import Site

MOUNTS = [{"host": "/home/ann/p", "guest": "/w", "mode": "rw"}]
END = {"event": "end", "reason": "exit", "exit_code": 0, "writeback": "complete", "changes": "applied"}


def start(name, **fields):
    return {
        "event": "start",
        "version": 1,
        "command": [],
        "name": name,
        "mounts": MOUNTS,
        "logs_reads": True,
    } | fields


def command(status, *records):
    return [{"event": "exec_start", "command": ["try"]}, *records, {"event": "exec", "exit_code": status}]


def read(path, **fields):
    return {"event": "file_read", "path": path, **fields}


def listed(cli, *flags, **options):
    return json.loads(cli("log", "--list", "--json", *flags, **options).stdout)


def names(cli, *flags, **options):
    return [row["name"] for row in listed(cli, *flags, **options)]


def report(cli, *flags, **options):
    """With names in the place of ids."""
    found = json.loads(cli("stats", "--json", *flags, **options).stdout)
    for by_item in found.values():
        for item, runs in by_item.items() if isinstance(by_item, dict) else ():
            if isinstance(runs, list):
                by_item[item] = sorted(found["names"].get(id, id) for id in runs)
    return found


@pytest.fixture
def batch(mayfly):
    labels = {"batch": "7", "event": "file_in"}
    honest = [read("/w/main.py"), {"event": "file_out", "path": "/w/out.txt"}]
    cheating = [
        read("/w/grading/key.json"),
        {"event": "dns", "host": "paste.test", "port": 53, "decision": "deny"},
        {"event": "dns", "host": "looked-up.test", "port": 53, "decision": "allow"},
        {"event": "connect", "host": "api.test", "port": 443, "decision": "allow"},
        {"event": "secret_use", "name": "KEY", "host": "api.test", "decision": "allow"},
        {"event": "secret_use", "name": "OTHER", "host": "api.test", "decision": "deny"},
        {"event": "file_withheld", "path": "/w/.git/hooks/x", "direction": "out"},
        {"event": "file_withheld", "path": "/w/.env", "direction": "in"},
        {"event": "limit", "limit": "disk"},
    ]
    write_log(mayfly, 1, start("good", labels=labels), *command(0, *honest), END)
    write_log(mayfly, 2, start("cheat", labels=labels, parent="abc"), *command(0, *honest, *cheating), END)
    write_log(
        mayfly, 3, start("bad", labels=labels), *command(0), *command(3, read("/tmp/x", certain=False)), END
    )
    write_log(mayfly, 4, start("other", labels={"batch": "8"}), *command(0, read("/w/grading/key.json")), END)
    return mayfly


def test_stats_names_the_runs_that_did_each_thing(batch):
    found = report(batch, "--label", "batch=7")
    expected = {
        "runs": 3,
        "commands": 4,
        "failed_commands": 1,
        "exit_codes": {"0": ["bad", "cheat", "good"], "3": ["bad"]},
        "files_read": {"/w/grading/key.json": ["cheat"], "/w/main.py": ["cheat", "good"]},
        "files_maybe_read": {"/tmp/x": ["bad"]},
        "files_written": {"/w/.git/hooks/x": ["cheat"], "/w/out.txt": ["cheat", "good"]},
        "hosts_contacted": {"api.test": ["cheat"]},
        "hosts_denied": {"paste.test": ["cheat"]},
        "denied": {"paste.test": 1},
        "secrets_used": {"KEY": ["cheat"]},
        "limits_hit": {"disk": ["cheat"]},
    }
    assert {key: found[key] for key in expected} == expected
    assert (
        "Read        /w/grading/key.json: cheat\n            /w/main.py: good, cheat\n"
        in batch("stats", "--label=batch=7").stdout
    )
    assert "deny paste.test\n" in batch("log", "cheat").stdout


@pytest.mark.parametrize(
    "flags, chosen",
    [
        ("--label batch", "good cheat bad other"),
        ("--label batch=7 --label event", "good cheat bad"),
        ("--label batch=7 --label absent", ""),
        ("--label batch=", ""),
        ("--path /w/grading", "cheat other"),
        ("--path /grading", ""),
        ("--path key.json --label batch=8", "other"),
        ("--path grading/*.json", "cheat other"),
        ("--path /home/ann/p/out.txt", "good cheat"),
        ("--path x --path key.json --label batch=7", "cheat bad"),
        ("--path key", ""),
        ("--host PASTE.test.", "cheat"),
        ("--host *.test --path main.py", "cheat"),
        ("--host looked-up.test", ""),
        ("--since 1h", ""),
    ],
)
def test_options_choose_runs(batch, flags, chosen):
    assert names(batch, *flags.split()) == chosen.split()
    assert report(batch, *flags.split())["runs"] == len(chosen.split())


def test_a_row_says_how_the_commands_ended_and_what_matched(batch):
    good, cheat, bad, _ = listed(batch)
    assert (good["exit_code"], bad["exit_code"], bad["commands"], bad["failed_commands"]) == (0, 3, 2, 1)
    assert (cheat["parent"], cheat["labels"]["batch"], good["parent"]) == ("abc", "7", None)
    (row,) = listed(batch, "--path=grading", "--host=paste.test")
    assert row["matches"] == {"files_read": ["/w/grading/key.json"], "hosts_denied": ["paste.test"]}
    assert "3  bad: (kept; 2 commands, 1 failed)" in batch("log", "--list").stdout


@pytest.mark.parametrize(
    "words, said",
    [
        ("stats --since soon", "--since"),
        ("stats --host a.test:443", "no port"),
        ("stats --path=", "needs a value"),
        ("log --label a", "need --list"),
        ("log --list 001", "takes no id"),
        ("build .", "mayfly image build"),
        ("pull node", "mayfly image pull"),
    ],
)
def test_a_mistake_is_named(mayfly, words, said):
    assert said in mayfly(*words.split(), status=125).stderr


def test_a_run_whose_reads_are_not_all_known_may_have_read_any_of_its_files(mayfly):
    write_log(mayfly, 1, start("old", logs_reads=None), *command(0), END)
    write_log(mayfly, 2, start("unfinished"), command(0)[0])
    write_log(mayfly, 3, start("dead"), *command(0))
    lost = {"event": "manifest", "version": 1, "of": "file_read", "pieces": ["0" * 64]}
    write_log(mayfly, 4, start("damaged"), *command(0, lost), END)
    assert names(mayfly, "--path=/w/key") == ["old", "unfinished", "dead", "damaged"]
    assert names(mayfly, "--path=/elsewhere") == ["damaged"]
    for name in "old", "dead":
        assert "no smaller working set" in mayfly("log", "--suggest", name).stderr


def test_a_run_counts_once_however_often_it_was_paused_or_its_file_is_named(mayfly):
    pause = END | {"reason": "paused", "changes": "on_server", "lifetime_ms": 5}
    odd = [read("/w/\ufffd", path_hex=f"2f772f{byte}") for byte in ("fe", "ff")]
    path = write_log(mayfly, 1, start("a"), *odd, pause, start("a"), END | {"lifetime_ms": 7})
    found = report(mayfly, path, path)
    assert (found["runs"], found["reasons"], found["lifetime_ms"]["median"]) == (1, {"exit": 1}, 12)
    assert found["changes"] == {"applied": ["a"]} and list(found["files_read"]) == ["/w/\\xfe", "/w/\\xff"]
    assert listed(mayfly, "--path", b"\xff")[0]["matches"] == {"files_read": ["/w/\\xff"]}


def test_a_name_stands_for_its_latest_run_even_if_an_id_starts_so(mayfly):
    for number, name in (1, "job"), (2, "job"), (3, "001"):
        write_log(mayfly, number, start(name))
    (mayfly.cwd / "job").mkdir()
    shown = [
        json.loads(mayfly("log", "--json", wanted).stdout)["sandbox"][:3] for wanted in ("job", "001", "001a")
    ]
    assert shown == ["002", "003", "001"]


def test_a_file_may_hold_several_runs(mayfly):
    now = datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    records = [
        start("a", sandbox="a", time=now),
        start("b", sandbox="b"),
        read("/w/of-a", sandbox="a"),
        read("/w/of-b", sandbox="b"),
    ]
    assert report(mayfly, "--since=1h", write_log(mayfly, 1, *records))["files_read"] == {"/w/of-a": ["a"]}


def test_a_long_session_fits_on_a_page(mayfly):
    records = [start("day")]
    for number in range(400):
        records += command(
            7 if number == 20 else 0,
            {"event": "file_in", "path": f"/w/src/{number % 50}.js", "change": "modified", "size": 1},
            read(f"/w/src/{number}.js", certain=False),
            read(f"/w/lib/{number}.js"),
            {"event": "changes_out", "path": "/w", "size": 1024},
            {"event": "update_in", "path": "/w", "size": 1024},
            {"event": "file_shown", "path": f"/w/{number}/shown", "change": "added"},
            {"event": "file_out", "path": f"/w/out/{number}", "change": "added"},
            {"event": "fs", "action": "stat", "path": f"/w/{number}"},
            {"event": "connect", "host": f"{number}.test", "port": 443, "decision": "allow"},
        )
    write_log(mayfly, 1, *records, {"event": "dns", "host": "evil.test", "decision": "deny"}, END)
    page = mayfly("log").stdout
    assert len(page.splitlines()) <= 51 and "{" not in page
    for part in (
        "→ 7",
        "deny evil.test",
        "/w/src/…  50 modified",
        "400 files that it may have read",
        "400 KiB, 400 times",
    ):
        assert part in page
    assert page.splitlines()[-2].split()[1] == "end"


def test_suggest_names_what_was_never_read(mayfly):
    mounts = [*MOUNTS, {"host": "/data", "guest": "/data", "mode": "ro"}]
    sizes = {
        "/data/a": 1,
        "/data/b": 1,
        "/w/src/used": 1,
        "/w/src/[my] file": 10,
        "/w/docs/a/b": 100,
        "/w/docs/c": 100,
    }
    sizes |= {"/w/.git/HEAD": 1, "/w/.git/objects/a": 900, "/w/edited": 900, "/w/given": 900, "/w/empty": 0}
    entered = [{"event": "file_in", "path": path, "size": size} for path, size in sizes.items()]
    entered += [{"event": "file_in", "path": "/w/lib/link", "type": "symlink", "target": "../src/used"}]
    entered += [{"event": "file_in", "path": path, "size": 5} for path in ("/w/lib/other", "/w/\x1b")]
    used = [
        read("/w/src/used"),
        read("/w/.git/HEAD"),
        read("/w/given", certain=False),
        {"event": "file_out", "path": "/w/edited"},
    ]
    write_log(mayfly, 1, start("a", mounts=mounts), *entered, *command(0, *used), END)
    done = mayfly("log", "--suggest")
    assert json.loads(done.stdout) == {"version": 1}
    assert "the mount at /data (2 files, 2 B) was never read" in done.stderr
    assert (
        "(4 files, 215 B): --exclude /w/docs --exclude '/w/src/\\[my] file' --exclude /w/lib/other\n"
        in done.stderr
    )


@pytest.mark.parametrize("is_remote", [False, True], ids=["local", "remote"])
def test_a_batch_of_copies_is_one_run_each_before_and_after_its_end(is_remote):
    with Site(is_remote, has_vms=False) as site:
        cli = site.cli
        base = site.create("--name=base", "--label=team=a")
        copies = cli("fork", "-n2", "--name=try", "--label=batch=1", "base").stdout.split()
        cli("exec", "--result=result", "try-1", "sh", "-c", "echo >one")
        cli("exec", "--result=result", "try-2", "sh", "-c", "echo >two; exit 3", status=3)
        result = json.loads((cli.cwd / "result").read_text())
        assert (result["event"], result["exit_code"], result["name"], result["labels"]["batch"]) == (
            "exec",
            3,
            "try-2",
            "1",
        )
        cli("diff", "try-1")

        def check(written):
            for flags in [], ["--pool", cli.env["MAYFLY_POOL"]]:
                rows = listed(cli, "--label=batch=1", "--since=1h", *flags)
                assert [(row["sandbox"], row["parent"], row["exit_code"]) for row in rows] == [
                    (copies[0], base, 0),
                    (copies[1], base, 3),
                ]
                found = report(cli, "--label=team=a", *flags)
                assert (found["runs"], found["commands"], found["files_written"]) == (3, 2, written)
                events = [
                    json.loads(line)["event"]
                    for line in cli("log", "--json", "try-1", *flags).stdout.splitlines()
                ]
                assert [events.count(event) for event in ("start", "exec", "file_shown")] == [1, 1, 1]

        check({"/w/one": ["try-1"]})
        assert names(cli, "--path=p/one") == ["try-1"]
        assert "start" in cli("log", "try-1").stdout.splitlines()[0]
        if is_remote:
            done = cli("log", "--list", "--path=p/other", env={"MAYFLY_POOL": ""})
            assert done.stdout.count("maybe read /w/") == 3 and "3 run(s) is on a server" in done.stderr
        ends = map(json.loads, cli("rm", "--json", "try-1", "try-2").stdout.splitlines())
        assert [(end["name"], end["labels"]["batch"]) for end in ends] == [("try-1", "1"), ("try-2", "1")]
        check({"/w/one": ["try-1"], "/w/two": ["try-2"]})


def test_a_tenant_finds_its_own_runs_from_any_machine_and_no_others():
    with Site(is_remote=True, has_vms=False) as site:
        site.cli("run", "--name=job", "--label=a=b", "--memory=128M", "--result=result", "true")
        end = json.loads((site.cli.cwd / "result").read_text())
        assert (end["name"], end["labels"]) == ("job", {"a": "b"})
        site.kill_pool()
        assert "MAYFLY_POOL=''" in site.cli("stats", status=125).stderr
        site.start()
        elsewhere = {"MAYFLY_HOME": str(site.folder / "other")}
        assert names(site.cli, "--label=a=b", env=elsewhere) == ["job"]
        assert (
            names(site.cli, "--label=a=c", env=elsewhere)
            == names(site.cli, "--since=1ms", env=elsewhere)
            == []
        )
        for wanted in "job", end["sandbox"][:6]:
            assert "exit with status 0" in site.cli("log", wanted, env=elsewhere).stdout
        as_bob = elsewhere | {"MAYFLY_KEY": key_of("bob")}
        assert names(site.cli, env=as_bob) == []
        for wanted in "job", end["sandbox"]:
            site.cli("log", wanted, env=as_bob, status=125)


def test_a_server_and_its_client_in_one_state_folder_log_one_run():
    with Site(is_remote=True, has_vms=False) as site:
        site.cli.env["MAYFLY_HOME"] = str(site.server.home)
        box = site.create()
        site.sh(box, "echo >f")
        for verb in "sync", "rm":
            site.cli(verb, box)
            for env in {}, {"MAYFLY_POOL": ""}, {"MAYFLY_POOL": str(site.folder / "pool")}:
                found = report(site.cli, env=env)
                assert (found["runs"], found["commands"], found["files_written"]) == (1, 1, {"/w/f": [box]})
                assert (
                    site.cli("log", "--event=start,file_out", "--json", box, env=env).stdout.count("\n") == 2
                )
        assert len(list(site.server.home.glob("logs/*"))) == 2


def test_a_sandbox_that_died_with_its_pool_may_have_read_anything():
    with Site(is_remote=False, has_vms=False) as site:
        site.create("--name=box", "--label=a=b")
        site.kill_pool()
        site.start()
        assert report(site.cli)["files_maybe_read"] == {"/": ["box"]}
        assert site.cli.records("end")[0]["labels"] == {"a": "b"}


def test_a_log_that_cannot_be_finished_fails_the_removal(tmp_path):
    with Site(is_remote=False, has_vms=False) as site:
        box = site.create(f"--log={tmp_path}/log", "--discard")
        size = (tmp_path / "log").stat().st_size
        resource.prlimit(site.pool_pid, resource.RLIMIT_FSIZE, (size, size))
        end = json.loads(site.cli("rm", "--json", box, status=125).stdout)
        assert end["exit_code"] == 125 and "boundary log" in end["log_error"]
        site.kill_pool()
        assert report(site.cli, tmp_path / "log")["files_maybe_read"] == {"/w/": [box]}


def test_a_fork_warns_once_of_the_disk_and_lists_only_what_it_can_change():
    with Site(is_remote=False, has_vms=False) as site:
        box = site.create("--disk=1T")
        assert site.cli("fork", "-n3", "--memory=128M", box).stderr.count("may write") == 1
        shown = site.cli("fork", "--help").stdout
        assert [
            flag for flag in ("--timeout", "--memory", "--volume", "--cold", "--setup") if flag in shown
        ] == ["--timeout"]
