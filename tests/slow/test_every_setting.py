"""Every setting, on every way to a sandbox, is either obeyed or refused."""

import contextlib
import json
import re
import subprocess
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import CHECKOUT
from support.egress import TOKEN, world
from support.gateway import CEILINGS, key_of
from support.images import file, symlink, tar
from support.mcp import Server, texts
from support.site import Site

FLAGS = {
    key: flag
    for flag, key in re.findall(r"`(--[a-z-]+)[^`]*` \| `(\w+)` \|", (CHECKOUT / "docs/cli.md").read_text())
} | {"name": "--name", "labels": "--label", "from": "--from"}


def prints(script, expected):
    return script, lambda seen, key: re.search(rf"^{key}=(.*)$", seen.text, re.MULTILINE)[1] == expected


def holds(check, script=":"):
    return script, lambda seen, _: check(seen)


def limit(name, value):
    return holds(lambda seen: seen.start["limits"][name] == value)


def status_of(words):
    return f"curl -so /dev/null -w '%{{http_code}}' {words}"


# Each setting's value, what the guest runs to try it, and the check of what came of that.
ROWS = {
    "mounts": ("p:/w:rw", prints("cat /w/given", "given")),
    "exclude": ("p/left.log", prints("ls /w/*.log", "/w/kept.log")),
    "skip_ignored": (None, prints("ls /w/*.out", "/w/kept.out")),
    "include": (".env", prints("cat /w/.env", ".env")),
    "protect": ("p/given", holds(lambda seen: "/w/given" in seen.paths("file_withheld"), "echo >>/w/given")),
    "discard": (None, holds(lambda seen: seen.end["changes"] == "discarded", "echo >/w/new")),
    "changes_to": ("review", holds(lambda seen: any(seen.cwd.glob("review/**/new")), "echo >/w/new")),
    "sync_every": (
        "1s",
        holds(lambda seen: "/w/a" in seen.paths("file_out"), "echo >/w/a; sleep 6; rm /w/a"),
    ),
    "live": (None, holds(lambda seen: "/w/a" in seen.paths("file_out"), "echo >/w/a; sleep 6; rm /w/a")),
    "workdir": ("/made", prints("pwd", "/made")),
    "env": ("GIVEN=1", prints("echo $GIVEN", "1")),
    "user": ("nobody", prints("id -un", "nobody")),
    "entrypoint": ("nice", holds(lambda seen: seen.is_kept or "entrypoint=10" in seen.text, "nice")),
    "allow_hosts": ("*.test", prints("curl -s http://other.test/", "ok")),
    "allow_urls": ("GET https://files.test/only", prints(status_of("https://files.test/"), "403")),
    "deny_hosts": ("a.wild.test", prints(status_of("http://a.wild.test/"), "000")),
    "denial_text": ("Ask", prints("curl -s http://elsewhere.example/ | grep -o Ask", "Ask")),
    "secret_from": (
        "TOKEN=echo from-a-source-1",
        prints('curl -sH "Authorization: $TOKEN" https://api.test/packed | wc -c', "15"),
    ),
    "allow_private": ("10.9.0.0/24", prints("curl -s http://private.test/", "ok")),
    "ca_files": ("root.pem", prints('grep -cxFf /w/root-line "$SSL_CERT_FILE"', "1")),
    "upstream_proxy": ("http://me:pass-word@proxy.test:3128", prints("curl -sk https://inside.test/", "ok")),
    "synthetic_range": ("198.19.0.0/16", prints("getent hosts other.test | cut -d. -f1,2", "198.19")),
    "secrets": (
        "TOKEN@api.test",
        prints('curl -sH "Authorization: $TOKEN" https://api.test/packed', "*" * len(TOKEN)),
    ),
    "allow_credentials": ("api.test", prints("curl -su eve:own https://api.test/", "ok")),
    "secrets_plain": ("PLAIN", prints("echo $PLAIN", "a-plain-value-1")),
    "ports": ("0:8000", holds(lambda seen: "port 8000 is published at" in seen.text)),
    "cpus": ("0.9", limit("cpus", 0.9)),
    "memory": ("200M", limit("memory", 200 << 20)),
    "disk": ("100M", limit("disk", 100 << 20)),
    "disk_rate": ("900M", limit("disk_rate", 900 << 20)),
    "net_rate": ("800M", limit("net_rate", 800 << 20)),
    "pids": ("99", limit("pids", 99)),
    "timeout": ("7m", holds(lambda seen: 300_000 < seen.start["limits"]["timeout_ms"] <= 420_000)),
    # tests/host/test_idle.py waits for it on each way.
    "idle_timeout": ("6m", holds(lambda seen: seen.end["reason"] != "idle")),
    "max_output": ("1M", limit("max_output", 1 << 20)),
    "image": ("small", prints("echo /busy*", "/busybox")),
    "cold": (None, holds(lambda seen: seen.first_start["started_from"] == "boot")),
    "prewarm": ("true", holds(lambda seen: seen.first_start["prewarm"] == "true")),
    "setup": ("echo done >/set-up; curl -s http://other.test/ >/fetched", prints("cat /set-up", "done")),
    "setup_inputs": ("typo", holds(lambda seen: "--setup-input typo names no file" in seen.text)),
    "setup_allow_hosts": ("other.test", prints("cat /fetched; curl -s http://other.test/", "ok")),
    "from": ("saved", prints("cat /mark", "saved")),
    "name": ("named", holds(lambda seen: seen.start["name"] == "named")),
    "labels": ("batch=7", holds(lambda seen: seen.start["labels"]["batch"] == "7")),
    "log": ("given.jsonl", holds(lambda seen: '"exec"' in (seen.cwd / "given.jsonl").read_text())),
}
SETUP = ["setup", "setup_inputs", "setup_allow_hosts"]
# Settings that rule each other out are tried in different sandboxes.
ROUNDS = [
    ["mounts", "discard", "allow_hosts", "upstream_proxy", "user", "log"],
    ["mounts", "changes_to", "prewarm", "secrets_plain"],
    ["mounts", "live"],
    ["image", "cold"],
    ["from"],
    ["mounts", *SETUP],
]
ROUNDS.append([key for key in ROWS if key in ("mounts", "allow_hosts") or key not in sum(ROUNDS, [])])
# Its secret has another value than the one that the row of `secrets` looks for.
ROUNDS[-1].remove("secret_from")
ROUNDS.append(["allow_hosts", "secret_from"])
# A copy is given these itself. It has the others from its parent.
OWN = [
    "name",
    "log",
    "ports",
    "changes_to",
    "sync_every",
    "live",
    "denial_text",
    "secret_from",
    "secrets",
    "secrets_plain",
    "upstream_proxy",
]


def flags(keys):
    words = [FLAGS[key] + (f"={ROWS[key][0]}" if ROWS[key][0] else "") for key in keys]
    return words + ["--secret=TOKEN@api.test"] * any(word.startswith("--secret-from") for word in words)


def run(site, keys, script):
    site.cli.sh(script, *flags(keys))


def run_alone(site, keys, script):
    site.cli.sh(script, *flags(keys), env={"MAYFLY_POOL": ""})


def create(site, keys, script):
    box = site.cli("create", *flags(keys)).stdout.strip()
    site.cli("exec", box, "sh", "-c", script)
    site.cli("rm", box)


def copy(site, keys, script):
    own = [key for key in keys if key in OWN]
    parent = site.cli("create", *flags(key for key in keys if key not in OWN[:8])).stdout.strip()
    saved = site.cli("checkpoint", "--allow-plain-secrets", parent).stdout.strip()
    site.cli("rm", parent)
    site.cli.sh(script, "--from", saved, *flags(own))


def resume(site, keys, script):
    box = site.cli("create", *flags(keys)).stdout.strip()
    site.cli("pause", "--allow-plain-secrets", box)
    site.cli("resume", box)
    site.cli("exec", box, "sh", "-c", script)
    site.cli("rm", box)


def mcp(site, keys, script):
    with Server(site.cli, *flags(keys)) as server:
        server.send({"id": 0, "method": "initialize", "params": {"protocolVersion": "2025-11-25"}})
        line = server.process.stdout.readline()
        if line:
            result = server.call("run_command", command=script)
            site.cli.said += "\n".join(texts(result))
        site.cli.said += server.process.communicate()[1]
        assert line and not result.get("isError") and server.process.returncode == 0


def build_from_a_command(site, keys, script):
    (site.cli.cwd / "policy").write_text(
        json.dumps({"version": 1} | {key: ROWS[key][0] for key in keys if key in ("name", "from")})
    )
    rest = flags(key for key in keys if key not in ("name", "from"))
    site.cli("image", "build", "--name=built", "--policy=policy", *rest, "--", "sh", "-c", script)


def build_from_a_dockerfile(site, keys, script):
    (site.source / "Dockerfile").write_text(f"FROM default\nRUN {json.dumps(['sh', '-c', script])}\n")
    site.cli("image", "build", "-t", "built", *flags(keys), "p")


BY_THE_DOCKERFILE = {"image", "from", "workdir", "user", "entrypoint", "ports", "cold", "prewarm", "name"}
BY_THE_DOCKERFILE |= {*SETUP, "idle_timeout", "live", "denial_text", "secret_from"}
NOT_REMOTE = {"ca_files", "prewarm", "sync_every"}
# Each way, whether it leads through a gateway, and the settings that it refuses.
WAYS = [
    (run_alone, False, set()),
    *((way, False, set()) for way in (run, create, copy, resume, mcp)),
    (build_from_a_command, False, {*SETUP, "from", "name", "secret_from"}),
    (build_from_a_dockerfile, False, BY_THE_DOCKERFILE),
    *((way, True, NOT_REMOTE) for way in (run, create, copy, resume)),
    (mcp, True, NOT_REMOTE | {"ports"}),
]


class Seen:
    """What one sandbox printed and logged."""

    def __init__(self, site, is_kept):
        self.cwd, self.text, self.is_kept = site.cli.cwd, site.cli.said, is_kept
        logs = {
            *site.cli.home.glob("logs/*"),
            *site.server.home.glob("logs/*"),
            *self.cwd.glob("given.jsonl"),
        }
        lines = [line for log in logs for line in log.read_text().splitlines()]
        self.records = sorted(map(json.loads, lines), key=lambda record: record["time"])
        starts = [record for record in self.records if record["event"] == "start"]
        self.first_start, self.start = starts[0], starts[-1]
        self.end = [record for record in self.records if record["event"] == "end"][-1]

    def paths(self, event):
        return [record["path"] for record in self.records if record["event"] == event]


@contextlib.contextmanager
def prepared(world, is_remote, keys):
    network = {"allow_hosts": ["*.test"], "allow_private": ["10.9.0.0/24"]}
    network["upstream_proxy"] = ROWS["upstream_proxy"][0]
    site = Site(is_remote, True, {"all_images": True, "ceilings": CEILINGS | network})
    for side in {site.cli, site.server}:
        side.wrapper = [*world.host.enter, "env", f"--chdir={side.cwd}"]
        side.env["SSL_CERT_FILE"] = str(world.ca_file)
    site.cli.env |= {"TOKEN": TOKEN, "PLAIN": "a-plain-value-1"}
    for name in "given", "left.log", "kept.log", "left.out", "kept.out", ".env":
        (site.source / name).write_text(name + "\n")
    subprocess.run(["git", "init", "-q", site.source], check=True)
    (site.source / ".gitignore").write_text("left.out\n")
    root = (world.folder / "stranger.pem").read_text()
    (site.cli.cwd / "root.pem").write_text(root)
    (site.source / "root-line").write_text(root.splitlines()[1])
    if "image" in keys:
        shell = file("busybox", Path("/bin/busybox").read_bytes(), mode=0o755), symlink("bin/sh", "/busybox")
        site.server("image", "import", "--name=small", "-", input=tar(*shell), text=False)
    with site:
        if "from" in keys:
            box = site.cli("create").stdout.strip()
            site.cli("exec", box, "sh", "-c", "echo saved >/mark")
            site.cli("checkpoint", "--name=saved", box)
            site.cli("rm", box)
        site.cli.said = ""
        yield site


def test_every_setting_has_a_row():
    rows = re.findall(r'\.key = "(\w+)"', (CHECKOUT / "lib/policy/settings.cpp").read_text())
    assert sorted(ROWS) == sorted(rows)


@pytest.mark.parametrize("number", range(len(ROUNDS)))
@pytest.mark.parametrize("way, is_remote, refused", WAYS)
def test_settings_are_obeyed(world, way, is_remote, refused, number):
    keys = [key for key in ROUNDS[number] if key not in refused] or ["env"]
    with prepared(world, is_remote, keys) as site:
        way(site, keys, "; ".join(f'echo "{key}=$({ROWS[key][1][0]})"' for key in keys))
        seen = Seen(site, is_kept=way in (create, resume, mcp))
        assert [key for key in keys if not ROWS[key][1][1](seen, key)] == [], seen.text


@pytest.mark.parametrize("way, is_remote, refused", [one for one in WAYS if one[2]])
def test_the_others_are_refused(world, way, is_remote, refused):
    with prepared(world, is_remote, refused) as site:
        for key in refused:
            site.cli.said = ""
            with pytest.raises((AssertionError, BrokenPipeError, subprocess.SubprocessError)):
                way(site, ["mounts", "allow_hosts", key], "echo it-$((1))-ran")
            assert "it-1-ran" not in site.cli.said
            assert key in site.cli.said or FLAGS[key] in site.cli.said, site.cli.said


def test_update_takes_the_rules_and_the_timeout_and_refuses_the_others(world):
    taken = ["allow_hosts", "allow_urls", "deny_hosts", "timeout"]
    for is_remote in False, True:
        with prepared(world, is_remote, []) as site:
            box = site.cli("create").stdout.strip()
            for key in ROWS.keys() - taken:
                assert FLAGS[key] in site.cli("update", box, *flags([key]), status=125).stderr
            site.cli("update", box, *flags(taken))
            site.cli(
                "exec", box, "sh", "-c", "; ".join(f'echo "{key}=$({ROWS[key][1][0]})"' for key in taken)
            )
            site.cli("rm", box)
            seen = Seen(site, is_kept=True)
            assert all(ROWS[key][1][1](seen, key) for key in taken[:3]), seen.text
            assert [one["timeout_ms"] for one in seen.records if one["event"] == "policy"] == [420_000]


@pytest.mark.parametrize("way", ["create", "snapshot", "update", "fork", "resume"])
def test_e2bs_fields_are_obeyed(world, way):
    network = {"allowOut": [ROWS["allow_hosts"][0]], "denyOut": [ROWS["deny_hosts"][0]]}
    fields = {"timeout": 420, "envVars": {"GIVEN": "1"}, "metadata": {"batch": "7"}, "network": network}
    before = {"timeout": 900, "network": {"allowOut": ["a.wild.test"], "denyOut": ["other.test"]}}
    with prepared(world, True, []) as site:

        def ask(method, path, body):
            words = ["curl", "-sS", "--fail-with-body", "-X", method, "-H", f"X-API-Key: {key_of('ann')}"]
            words += ["--json", json.dumps(body), site.cli.env["MAYFLY_POOL"] + path]
            done = subprocess.run([*world.host.enter, *words], capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr
            return json.loads(done.stdout or "{}")

        def create_with(given):
            return ask("POST", "/sandboxes", {"templateID": "base"} | given)["sandboxID"]

        box = create_with({"snapshot": before, "update": fields | before}.get(way, fields))
        if way == "snapshot":
            saved = ask("POST", f"/sandboxes/{box}/snapshots", {})["snapshotID"]
            site.cli("rm", box)
            box = create_with(fields | {"templateID": saved})
        elif way == "update":
            ask("PUT", f"/sandboxes/{box}/network", network)
            ask("POST", f"/sandboxes/{box}/timeout", {"timeout": 420})
        elif way == "fork":
            box = ask("POST", f"/sandboxes/{box}/fork", {"timeout": 420})[0]["sandbox"]["sandboxID"]
        elif way == "resume":
            ask("POST", f"/sandboxes/{box}/pause", {})
            ask("POST", f"/sandboxes/{box}/connect", {"timeout": 420})

        info = ask("GET", f"/sandboxes/{box}", {})
        left = datetime.fromisoformat(info["endAt"]) - datetime.now(UTC)
        assert 300 < left.total_seconds() <= 420 and info["metadata"] == fields["metadata"]
        for key in "env", "allow_hosts", "deny_hosts":
            script, check = ROWS[key][1]
            said = site.cli("exec", box, "sh", "-c", f'echo "{key}=$({script})"').stdout
            assert check(SimpleNamespace(text=said), key), said
