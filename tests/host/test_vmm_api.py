"""The VMM before it has a guest: its command line, its API's manners, and files that it refuses."""

import json
import os
import re
import resource
import select
import socket
import struct
import subprocess
from pathlib import Path

import jsonschema
import pytest
from support import BIN, CHECKOUT, TIMEOUT
from support.vmm import connect, kernel, read_response, read_to_end, spawn, work
from support.vmm_spec import DOCUMENT, FIRECRACKER, OPERATIONS, read_yaml

MANUAL = (CHECKOUT / "docs/vmm.md").read_text()
STATE_V1 = CHECKOUT / "tests/fixtures/vmm-state-v1.bin"


def run_vmm(*arguments, **settings):
    command = [BIN / "mayfly-vmm", *arguments]
    return subprocess.run(command, input="", capture_output=True, text=True, timeout=TIMEOUT, **settings)


def exchange(vmm, message):
    with connect(vmm.folder / "api") as client:
        client.sendall(message)
        status, answer = read_response(client)
    return status, answer["fault_message"]


def put(path, body):
    return b"PUT %s HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (path, len(body), body)


def test_the_openapi_file_is_valid_and_has_this_version():
    jsonschema.validate(DOCUMENT, read_yaml("/usr/share/openapi-specification/schemas/v3.0/schema.json"))
    assert run_vmm("--version").stdout == f"mayfly-vmm {DOCUMENT['info']['version']}\n"


def lacking(theirs, ours):
    """The names of Firecracker's fields and values that our schema lacks. All else must agree."""
    if isinstance(theirs, str):
        assert ours["type"] == theirs
    elif isinstance(theirs, dict):
        assert set(ours.get("required", [])) <= {key[:-1] for key in theirs if key.endswith("!")}
        for key, outline in theirs.items():
            field = ours.get("properties", {}).get(name := key.rstrip("!"))
            assert field or name == key, f"Firecracker requires {name}"
            if not field or (isinstance(outline, str) and "enum" in field):
                yield name
            if field:
                yield from lacking(outline, field)
    elif isinstance(theirs[0], dict):
        yield from lacking(theirs[0], ours["items"])
    else:
        assert set(ours["enum"]) <= set(theirs)
        yield from set(theirs) - set(ours["enum"])


def test_all_of_firecrackers_api_is_served_or_listed_as_refused(spawn):
    refused = MANUAL.split("### What is refused")[1].split("\n#")[0]
    assert set(OPERATIONS) - set(FIRECRACKER) == {"PUT /drive-limits", "PUT /dirty-pages", "GET /vm/memory"}
    vmm = spawn()
    for route, outline in FIRECRACKER.items():
        if route in OPERATIONS:
            for name in lacking(outline, OPERATIONS[route].schema):
                assert f"`{name}`" in refused, route
        else:
            method, path = route.format(id="one").split()
            assert vmm.refusal(method, path) == f"mayfly-vmm does not support {method} {path}"
            assert f"`/{path.split('/')[1]}" in refused


def test_what_firecracker_has_and_we_lack_is_refused_as_unsupported(spawn, work):
    vmm = spawn()
    drive = {"drive_id": "a", "is_root_device": False}
    assert vmm.refusal("PUT", "/drives/a", **drive, socket="s") == "socket: mayfly-vmm does not support this"
    for section, value in [
        *((name, {}) for name in ("cpu-config", "memory-hotplug", "mmds-config")),
        ("pmem", [{"id": "a"}]),
    ]:
        (work / "vm.json").write_text(json.dumps({"boot-source": {"kernel_image_path": "k"}, section: value}))
        ran = run_vmm("--no-api", "--config-file", "vm.json", cwd=work)
        assert ran.stderr == f"mayfly-vmm: vm.json: {section}: mayfly-vmm does not support this\n"


def test_rate_limiters_are_checked_and_come_back_in_the_configuration(spawn):
    vmm = spawn()
    bucket = {"size": 5, "refill_time": 7, "one_time_burst": 9}
    off = {"size": 0, "refill_time": 7}
    vmm.put("/entropy", rate_limiter={"bandwidth": off, "ops": bucket})
    vmm.put("/drive-limits", read_rate_limiter={"ops": off}, write_rate_limiter={"bandwidth": bucket})
    for bad, said in [
        ({"ops": {"size": 1}}, "rate_limiter.ops.refill_time"),
        ({"ops": bucket | {"size": -1}}, "rate_limiter.ops.size"),
        ({"bandwith": bucket}, "bandwidth"),
    ]:
        assert said in vmm.refusal("PUT", "/entropy", rate_limiter=bad)
    config = vmm.get("/vm/config")
    assert config["entropy"] == {"rate_limiter": {"ops": bucket}}
    assert config["drive-limits"] == {"write_rate_limiter": {"bandwidth": bucket}}


def test_each_option_that_the_manual_refuses_is_refused_as_unsupported():
    options = re.findall("`(--[a-z-]+)`", MANUAL.split("### What is refused")[1].split("\n#")[0])
    assert {"--enable-pci", "--metadata", "--seccomp-filter"} <= set(options)
    for option in options:
        ran = run_vmm("--no-api", option)
        assert (ran.returncode, ran.stderr) == (2, f"mayfly-vmm: mayfly-vmm does not support {option}\n")


def test_bad_requests_get_a_clear_error_and_change_nothing(spawn):
    vmm = spawn()
    before = vmm.get("/vm/config")
    chunked = b"PUT /entropy HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
    for message, status, words in [
        (b"hello\r\n\r\n", 400, "malformed HTTP"),
        (b"PUT /entropy HTTP/1.1\r\nContent-Length: -1\r\n\r\n", 400, "malformed HTTP"),
        (b"PUT /entropy HTTP/1.1\r\nContent-Length: 2\r\nContent-Length: 3\r\n\r\n{}", 400, "malformed HTTP"),
        (b"DELETE /vm HTTP/1.1\r\n\r\n", 400, "does not support DELETE /vm"),
        (put(b"/entropy", b""), 400, "bad JSON"),
        (put(b"/entropy", b'{"rate_limiter": '), 400, "bad JSON"),
        (put(b"/entropy", b'{"\xff": 1}'), 400, "bad JSON"),
        (put(b"/entropy", b"[]"), 400, "expected a JSON object"),
        (put(b"/entropy", b"[" * 33 + b"]" * 33), 400, "deeper than 32"),
        (put(b"/machine-config", b'{"vcpu_count": 1e400}'), 400, "bad JSON"),
        (put(b"/machine-config", b'{"vcpus": 2}'), 400, "unknown key 'vcpus'"),
        (put(b"/metrics", b'{"metrics_path": "m", "properties": {"a": "%s"}}' % (b"x" * 2048)), 400, "2 KiB"),
        (put(b"/boot-source", b'{"kernel_image_path": "a\\u0000b"}'), 400, "NUL"),
        (put(b"/entropy", b"{}".ljust(65537)), 413, "larger than 65536 bytes"),
        (chunked + (b"8000\r\n" + b" " * 0x8000 + b"\r\n") * 3, 413, "larger than 65536 bytes"),
        (b"GET / HTTP/1.1\r\nX: " + b"x" * 16384 + b"\r\n\r\n", 413, "larger than 16384 bytes"),
    ]:
        answer = exchange(vmm, message)
        assert (answer[0], words in answer[1]) == (status, True), (message[:80], answer)
    assert vmm.get("/vm/config") == before
    vmm.api.sendall(put(b"/entropy", b"{}".ljust(65536)))
    assert read_response(vmm.api) == (204, None)


def test_requests_may_come_bytewise_or_back_to_back(spawn):
    vmm = spawn()
    for byte in put(b"/machine-config", b'{"vcpu_count": 2, "mem_size_mib": 7}'):
        vmm.api.sendall(bytes([byte]))
    assert read_response(vmm.api) == (204, None)
    vmm.api.sendall(b"GET /machine-config HTTP/1.1\r\n\r\n" * 20)
    vmm.api.shutdown(socket.SHUT_WR)
    assert read_to_end(vmm.api).count(b'"mem_size_mib":7') == 20


def test_stalled_clients_are_dropped_and_hold_up_nobody(spawn):
    vmm = spawn()
    in_head, in_body, deaf, idle = (connect(vmm.folder / "api") for _ in range(4))
    deaf.sendall(b"GET /vm/config HTTP/1.1\r\n\r\n" * 4000)
    in_head.sendall(b"PUT /entr")
    in_body.sendall(put(b"/entropy", b"{}")[:-1])
    with connect(vmm.folder / "api") as gone:
        gone.sendall(put(b"/entropy", b"{}")[:-1])
    assert "entropy" not in vmm.get("/vm/config")
    for client in (in_head, in_body):
        assert read_response(client) == (408, {"fault_message": "the request did not arrive in time"})
    assert hangs_up(deaf)
    idle.sendall(b"GET / HTTP/1.1\r\n\r\n")
    assert read_response(idle)[0] == 200


def hangs_up(client):
    watcher = select.poll()
    watcher.register(client, select.POLLHUP)
    return bool(watcher.poll(TIMEOUT * 1000))


def test_too_many_clients_are_turned_away_until_some_leave(spawn):
    vmm = spawn()
    crowd = [connect(vmm.folder / "api") for _ in range(64)]
    assert read_response(crowd.pop()) == (503, {"fault_message": "there are already 64 connections"})
    for client in crowd:
        client.shutdown(socket.SHUT_WR)
        assert read_to_end(client) == b""
    vmm.get("/")

    # With no descriptor to spare, a client waits until there is one.
    resource.prlimit(vmm.pid, resource.RLIMIT_NOFILE, (3, 99))
    with connect(vmm.folder / "api") as waiting:
        waiting.sendall(b"GET / HTTP/1.1\r\n\r\n")
        assert "too many open files" in vmm.refusal("PUT", "/metrics", metrics_path="metrics")
        resource.prlimit(vmm.pid, resource.RLIMIT_NOFILE, (99, 99))
        vmm.get("/")
        assert read_response(waiting)[0] == 200


def test_a_configuration_that_cannot_work_is_refused(spawn, work):
    vmm = spawn()
    (disk := work / "disk").write_bytes(bytes(512))
    os.mkfifo(work / "pipe")

    def drive(name="a", path=disk, **more):
        body = {"drive_id": name, "path_on_host": path, "is_root_device": False} | more
        return vmm.refusal("PUT", f"/drives/{name[:1]}", **body)

    def vsock(path):
        return vmm.refusal("PUT", "/vsock", guest_cid=3, uds_path=path)

    assert "PUT /boot-source first" in vmm.refusal("PUT", "/actions", action_type="InstanceStart")
    assert "PUT /metrics first" in vmm.refusal("PUT", "/actions", action_type="FlushMetrics")
    assert "1 or even" in vmm.refusal("PATCH", "/machine-config", vcpu_count=3, smt=True)
    assert "'ab' is not the 'a' of the path" in drive("ab")
    assert "1 to 64 letters" in drive("a" * 65)
    assert "partuuid: expected" in drive(partuuid="1 init=/bin/sh")
    assert "no such file" in drive(path="missing")
    assert "neither a regular file nor a block device" in drive(path=work / "pipe")
    assert "not open for reading and writing" in drive(path=disk.open("rb"))
    assert "open for appending" in drive(path=disk.open("a+b"))
    assert "fd:0 is not one of the 0 descriptors" in drive(path="fd:0")
    assert "longer than 96 bytes" in vsock("v" * 97)
    assert "address already in use" in vsock("api")
    assert "not a listening socket" in vsock(socket.socket(socket.AF_UNIX))
    interface = {"iface_id": "a", "host_dev_name": disk.open("r+b")}
    assert "not an attached tap" in vmm.refusal("PUT", "/network-interfaces/a", **interface)
    assert vmm.get("/vm/config")["drives"] == []

    vmm.add_drive("b", disk, is_root_device=True)
    assert "cannot both be the root device" in drive(is_root_device=True)
    for number in range(17):
        vmm.add_drive(f"d{number}", "none:")
    assert drive() == vsock("vsock") == "a VM has room for 18 devices"
    assert not (vmm.folder / "vsock").exists()
    assert "only before anything" in vmm.refusal(
        "PUT", "/snapshot/load", snapshot_path="a", mem_file_path="b"
    )


def test_what_cannot_be_booted_is_refused_by_name(spawn, work):
    elf, bzimage = kernel().read_bytes(), kernel("bzImage").read_bytes()
    with (work / "initrd").open("wb") as initrd:
        initrd.truncate(60 << 20)
    vmm = spawn()
    for image, memory, more, words in [
        (b"", 64, {}, "neither an ELF vmlinux nor a bzImage"),
        (b"#!/bin/sh\n" * 1000, 64, {}, "neither an ELF vmlinux nor a bzImage"),
        (elf[:18] + struct.pack("<H", 183) + elf[20:4096], 64, {}, "not one for x86-64"),
        (Path("/bin/true").read_bytes(), 64, {}, "where no kernel can be"),
        (elf[: len(elf) // 2], 64, {}, "truncated"),
        (bzimage[: len(bzimage) // 2], 64, {}, "truncated"),
        (elf, 17, {}, "raise mem_size_mib"),
        (bzimage, 1, {}, "raise mem_size_mib"),
        (elf, 64, {"initrd_path": work / "initrd"}, "cannot load the initrd"),
        (elf, 64, {"boot_args": "x" * 2048}, "longer than 2047 bytes"),
    ]:
        (work / "kernel").write_bytes(image)
        vmm.patch("/machine-config", mem_size_mib=memory)
        vmm.put("/boot-source", kernel_image_path=work / "kernel", **more)
        assert words in vmm.refusal("PUT", "/actions", action_type="InstanceStart")
    assert vmm.get("/")["state"] == "Not started"


def test_a_bad_snapshot_is_refused_by_name(spawn, work):
    good = STATE_V1.read_bytes()
    (work / "memory").write_bytes(bytes(4096))
    with (work / "other").open("wb") as other:
        other.truncate(64 << 20)
    vmm = spawn()

    def refusal(state, memory="memory", **more):
        (work / "state").write_bytes(state)
        body = {
            "snapshot_path": work / "state",
            "mem_file_path": work / memory,
            "drive_overrides": [{"drive_id": "data", "path_on_host": "none:"}],
            "vsock_override": {"uds_path": "vsock"},
        }
        return vmm.refusal("PUT", "/snapshot/load", **body | more)

    assert "state file is truncated" in refusal(good[:-1])
    assert "state file is corrupt" in refusal(good[:-1] + bytes([good[-1] ^ 1]))
    assert "newer than this program: its version is 2" in refusal(good[:8] + b"\2" + good[9:])
    assert "not a Mayfly state file" in refusal(b"{}")
    assert "too large to be a state file" in refusal(bytes((4 << 20) + 1))
    assert "memory file is truncated" in refusal(good)
    assert "belongs to another snapshot" in refusal(good, "other")
    assert "needs a new backing in drive_overrides" in refusal(good, drive_overrides=None)
    assert "no drive 'x'" in refusal(good, drive_overrides=[{"drive_id": "x", "path_on_host": "none:"}])
    for pages, said in [
        (b"odd", "entries of 12 bytes"),
        (bytes(12 * 90000), "at most 1 MiB"),
        (struct.pack("<6I", 5, 2, 0, 6, 1, 0), "page 6 is out of order"),
        (struct.pack("<3I", 2**32 - 1, 2**32 - 1, 1), "not in the guest's memory"),
    ]:
        (work / "pages").write_bytes(pages)
        assert said in refusal(good, prefetch_path=work / "pages")
    assert not (vmm.folder / "vsock").exists()


def test_the_log_keeps_a_clients_text_on_one_line_and_never_waits(spawn, work):
    vmm = spawn("--id", "vm1")
    vmm.put("/logger", log_path="log", level="warning", show_level=True)
    vmm.get("/")
    vmm.refusal("PUT", "/boot-source", kernel_image_path="a\nb\x1b[2J")
    (line,) = (vmm.folder / "log").read_text().splitlines()
    assert re.fullmatch(r"\d{4}-\S+Z \[vm1:api:WARN\] PUT /boot-source: kernel_image_path: [ -~]+", line)

    os.mkfifo(work / "unread")
    vmm.put("/logger", log_path=work / "unread")
    for _ in range(100):
        vmm.refusal("GET", "/" + "x" * 2000)


@pytest.mark.parametrize(
    "arguments, status, words",
    [
        (["--api-sock", "a", "--no-api"], 2, "either --api-sock or --no-api"),
        (["--no-api"], 2, "needs --config-file"),
        (["--api-sock"], 2, "needs a value"),
        (["--api-sock", "a", "--turbo"], 2, "unknown option '--turbo'"),
        (["--api-sock", "fd:0"], 1, "not a listening socket"),
        (["--api-sock", "/no/such/folder/api"], 1, "cannot listen on /no/such/folder/api"),
        (["--no-api", "--config-file", "/no/such/file"], 1, "/no/such/file"),
        (["--no-api", "--config-file", "/etc/passwd"], 1, "/etc/passwd: bad JSON"),
    ],
)
def test_a_bad_command_line_gets_one_line(arguments, status, words):
    ran = run_vmm(*arguments)
    assert (ran.returncode, ran.stdout, ran.stderr.count("\n"), words in ran.stderr) == (status, "", 1, True)
