"""Opening and shutting hosts in a running sandbox, against servers in namespaces with no uplink."""

import json

from support.cli import mayfly
from support.egress import find, world
from support.egress_runs import online
from support.pool import Pool, fault_in

# Keeps a connection open, and says how it ends.
LINGER = """
import socket
server = socket.create_connection(("api.test", 80))
server.sendall(b"GET / HTTP/1.1\\r\\nHost: api.test\\r\\n\\r\\n")
server.recv(1)
print("up", flush=True)
while server.recv(1000):
    pass
"""


def test_a_sandbox_whose_secrets_host_was_denied_can_be_copied_and_resumed(online):
    secret = {"env": {"KEY": "a-long-value-123", "NEW": "another-value-45"}}
    with Pool(online):
        box = online("create", "--allow-host=a.test", "--secret=KEY@a.test", **secret).stdout.strip()
        online("update", box, "--deny-host=*")
        said = online("fork", box, "--secret=NEW@b.test", status=125, **secret).stderr
        assert "b.test is not an allowed host" in said
        for flags, is_told in ([], False), (["--allow-host=a.test"], True):
            forked = online("fork", box, *flags)
            assert ("lifts --deny-host '*'" in forked.stderr) == is_told
            online("rm", forked.stdout.strip())
        online("checkpoint", "--name=saved", box)
        online.sh("! getent hosts a.test", "--from=saved", "--secret=KEY@a.test", **secret)
        online("pause", box)
        online("resume", box)
        online("exec", box, "sh", "-c", "! getent hosts a.test")
        online("update", box, "--allow-host=a.test")
        assert (
            "mayfly-placeholder" in online("exec", box, "sh", "-c", "getent hosts a.test && echo $KEY").stdout
        )


def test_a_sandbox_with_no_network_gets_one_within_the_ceilings_and_loses_it_again(online, world):
    ceilings = {"timeout": "20m", "allow_hosts": ["*.test", "203.0.113.10"]}
    with Pool(online, config={"ceilings": ceilings}) as pool:
        box = pool.create(ca_files=[str(world.ca_file)])
        fetch = lambda *words: box.sh(f"curl -fsS {' '.join(words)}")  # noqa: E731
        assert "the sandbox has no network" in fetch("http://api.test/")["notes"][0]
        for change in [{"allow_hosts": ["api.test", "@npm"]}, {"timeout": "20m"}]:
            assert fault_in(box("PATCH", body=change, status=403)) == ("past_ceiling", *change)
        assert fault_in(box("PATCH", body={"deny_hosts": ["a b"]}, status=400)) == ("invalid", "deny_hosts")
        refusal = box("POST", "/ports", {"guest_port": 80, "address": "0.0.0.0"}, 403)
        assert fault_in(refusal) == ("past_ceiling", "ports") and box.records("policy") == []

        online("update", box.id, "--allow-host=*.test")
        lingering = box.stream('python3 -c "$CODE"', env={"CODE": LINGER})
        online("update", box.id, "--allow-host=203.0.113.10", "--allow-url=GET https://other.test/open")
        assert fetch("http://203.0.113.10/", "https://other.test/open")["exit_code"] == 0
        assert "403" in fetch("https://other.test/shut")["stderr"]
        assert [command["state"] for command in box("GET", "/commands")["commands"]].count("running") == 1

        online("update", box.id, "--deny-host=api.test")
        assert "ConnectionResetError" in "".join(event.get("text", "") for event in lingering.read())
        assert fetch("http://api.test/")["exit_code"] == 6 and fetch("http://files.test/")["exit_code"] == 0

        assert "lifts --deny-host api.test" in online("update", box.id, "--allow-host=*.test").stderr
        online("update", box.id, "--allow-host=*.test", "--deny-host=203.0.113.20")
        assert fetch("http://api.test/")["exit_code"] != 0 and fetch("http://files.test/")["exit_code"] == 0

        online("update", box.id, "--deny-host=*")
        world.forget()
        assert box.sh("curl -fs http://203.0.113.10/ || curl -fs https://other.test/open")["exit_code"] != 0
        assert world.seen("tcp") == []
        records = box("GET", "/log")
    assert find(records, "connect", host="api.test", error="it was cut when the rules changed")
    assert [record.get("deny_hosts") for record in find(records, "policy")] == [
        None,
        None,
        ["api.test"],
        None,
        ["203.0.113.20"],
        ["*"],
    ]
    assert find(records, "policy", lifted=["api.test"])
    assert json.loads(online("log", "--suggest", box.id).stdout)["deny_hosts"] == ["203.0.113.20"]
