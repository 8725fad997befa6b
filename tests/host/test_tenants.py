"""Ann takes all that she can of one thing at a time, and Bob does not notice. The VMs are stand-ins."""

import contextlib
import json
import os

import pytest
from support import wait_until
from support.cli import peak_memory
from support.gateway import CEILINGS, Remote, key_of, tenant
from support.images import Images
from support.pool import fault_in, output_of
from support.site import Site, soon
from support.tenants import (
    MIB,
    build,
    finish,
    take_checkpoints,
    take_log,
    take_streams,
    unfinished,
    until_refused,
)


@contextlib.contextmanager
def serving(config=None, wrapper=(), **limits):
    site = Site(is_remote=True, has_vms=False)
    settings = {"tenants": [tenant("ann", max_checkpoints=100, **limits), tenant("bob")]} | (config or {})
    (site.server.cwd / "serve.json").write_text(json.dumps(settings))
    site.server.wrapper = list(wrapper)
    site.ann, site.bob = (Remote(site.cli.env["MAYFLY_POOL"], key_of(name)) for name in ("ann", "bob"))
    with site:
        yield site


def check_bob_works(site):
    as_bob = {"env": site.bob.env}
    box = site.cli("create", "-v", "p:/w:rw", "-w", "/w", **as_bob).stdout.strip()
    site.cli("exec", box, "sh", "-c", f"echo {box} >out", **as_bob)
    copy = site.cli("fork", "--discard", box, **as_bob).stdout.strip()
    site.cli("rm", copy, box, **as_bob)
    assert site.files() == {"out": box}


@pytest.mark.parametrize("key, value", [("max_sandboxes", 4), ("max_memory", "2G")])
def test_sandboxes_take_only_a_share_of_the_pool(key, value):
    with serving({key: value}, max_sandboxes=100) as site:
        refusal = until_refused(lambda _: site.ann.open("POST", "/v1/sandboxes", {}))
        assert refusal.endswith(f"its share of the pool's {key}")
        assert len(site.states()) == 3 and site.bob.run("true")["exit_code"] == 0


def test_a_first_sandbox_cannot_take_the_others_memory_or_keep_them_waiting():
    with serving({"max_memory": "512M", "queue_timeout": "10m"}) as site:
        site.bob.create(memory="64M")
        for size in "512M", "448M":
            assert "its share" in site.ann("POST", "/v1/sandboxes", {"memory": size}, 429)["error"]
        site.ann.create(memory="384M")
        site.bob.create(memory="64M")


def test_more_tenants_than_sandboxes_still_get_some():
    tenants = [tenant(name) for name in ("ann", "bob", *"abcdefgh")]
    with serving({"max_sandboxes": 4, "tenants": tenants}) as site:
        until_refused(lambda _: site.ann.open("POST", "/v1/sandboxes", {}))
        assert len(site.states()) == 2 and site.bob.run("true")["exit_code"] == 0


def test_tenants_are_not_promised_more_memory_than_the_host_has():
    with serving({"max_sandboxes": 4096}, max_sandboxes=4096, ceilings=CEILINGS | {"memory": "64G"}) as site:
        size = min(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 8 // MIB, 65536)
        refusal = until_refused(lambda _: site.ann.open("POST", "/v1/sandboxes", {"memory": f"{size}M"}))
        assert refusal.endswith("its share of the pool's max_memory")


def test_json_of_many_values_is_refused_before_it_swells():
    with serving() as site:
        body = b'{"command":[' + b"{}," * (5 * MIB) + b"{}]}"
        assert "more than 250000 values" in site.ann("POST", "/v1/run", body, 400)["error"]
        assert peak_memory(site.pool_pid) < 100 * MIB


def test_large_requests_take_only_a_share_of_the_memory():
    with serving() as site:
        body = json.dumps({"command": ["a" * 15 * MIB]}).encode()
        with unfinished(site.ann, "POST", ["/v1/run"] * 30, body) as connections:
            check_bob_works(site)
            assert "ann has all of its share of the pool's memory for requests" in finish(connections, body)


def test_streams_take_only_a_share_of_the_connections_and_a_kill_still_works():
    with (
        serving({"max_sandboxes": 4}, ["prlimit", "--nofile=512"]) as site,
        contextlib.ExitStack() as streams,
    ):
        box = site.ann.create()
        assert "ann has all of its share of the pool's connections" in take_streams(box, streams)
        assert fault_in(box("POST", "/exec", {"command": ["true"], "detach": True}, 429))[0] == "full"
        check_bob_works(site)
        box("DELETE")


def test_unfinished_uploads_count_against_max_sent():
    with serving(max_sent="4M") as site:
        body = bytes(3 * MIB)
        with unfinished(site.ann, "PUT", [f"/v1/contexts/{n:064}" for n in range(30)], body) as connections:
            assert sum(path.stat().st_size for path in site.server.home.glob("depots/@ann/*/*")) <= 4 * MIB
            check_bob_works(site)
            assert "(max_sent)" in finish(connections, body)[0]


def test_a_log_counts_against_max_stored_and_goes_without_costing_another():
    with serving(max_stored="8M") as site:
        older = [client.run("true")["sandbox"] for client in (site.ann, site.bob)]
        box = site.ann.create()
        assert "(max_stored)" in take_log(box)
        (log,) = site.server.home.glob(f"logs/*{box.id}*")
        assert 6 * MIB < log.stat().st_size <= 8 * MIB
        # A guest's traffic is logged without asking, and a stand-in has none.
        with log.open("a") as appended:
            appended.write(max(log.read_text().splitlines(keepends=True), key=len) * 2)
        assert wait_until(lambda: box.records("limit"), "the network to stall")[0]["limit"] == "max_stored"
        assert "(max_stored)" in site.ann("POST", "/v1/sandboxes", {}, 429)["error"]
        check_bob_works(site)
        box("DELETE")
        soon(lambda: not log.exists(), "the large log to go")
        assert all(list(site.server.home.glob(f"logs/*{id}*")) for id in older)
        assert site.ann.run("true")["exit_code"] == 0


def test_checkpoints_take_only_a_share_of_the_quota():
    with serving({"checkpoint_quota": "3M"}) as site:
        assert take_checkpoints(site.ann.create()).endswith("past its share of the pool's checkpoint_quota")
        check_bob_works(site)


def test_checkpoints_count_against_max_stored():
    with serving(max_stored="2M") as site:
        box = site.ann.create()
        assert take_checkpoints(box).endswith("ann past its max_stored")
        assert box.sh("true")["exit_code"] == 0


def test_a_build_drops_only_its_own_tenants_images_and_finds_no_others_steps():
    with serving({"image_quota": "12M"}) as site:
        assert b"cached" not in output_of(build(site.bob, "a", MIB), "stderr")
        assert b"cached" not in output_of(build(site.ann, "a", MIB), "stderr")
        assert b"cached" in output_of(build(site.ann, "a", MIB), "stderr")
        for name in "bcdefghijklmn":
            assert build(site.ann, name, MIB)[-1]["exit_code"] == 0
        listed = Images(site.server.cwd, site.server.home).listed()
        assert {"built.invalid/bob/a", "built.invalid/ann/n"} <= listed.keys()
        assert "built.invalid/ann/b" not in listed
        assert build(site.bob, "z", MIB // 2)[-1]["exit_code"] == 0
        by_id = {"image": listed["built.invalid/bob/a"]["id"]}
        assert "bob" not in json.dumps(site.ann("POST", "/v1/sandboxes", by_id, 403))


def test_the_builder_has_the_tenants_ceiling_on_memory():
    ceilings = {"cpus": 1, "memory": "64M", "disk": "1G", "timeout": "20m"}
    with serving(ceilings=ceilings) as site:
        text = (
            "FROM scratch\nENV A=" + "\1" * 1024 + "\n" + "ENV A=$A$A\n" * 11 + "LABEL a=$A b=$A c=$A d=$A\n"
        )
        said = output_of(site.ann("POST", "/v1/builds", {"name": "a", "dockerfile": text}), "stderr")
        assert b"more memory than its ceiling" in said


def test_one_tenants_ends_do_not_push_out_anothers():
    with serving() as site:
        ended = site.bob.run("true")["sandbox"]
        for _ in range(260):
            site.ann.run("true")
        assert site.bob("GET", f"/v1/sandboxes/{ended}/log")[-1]["event"] == "end"
