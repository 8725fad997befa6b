"""Snapshots of real guests: clones, I/O in flight, refusals, and a host that runs short."""

import hashlib
import json
import os
import re
import resource
import struct
import subprocess
from pathlib import Path

import pytest
from support import wait_until
from support.restore_chain import run_chain
from support.snapshots import State
from support.vmm import ECHO_PORT, FUTEX, SlowDisk, Vmm, make_disk, read_response, spawn, work


@pytest.fixture(scope="module")
def snapshot(tmp_path_factory):
    """Of a guest with two vCPUs, a drive, and a vsock connection that is open."""
    folder = tmp_path_factory.mktemp("vmm") / "first"
    folder.mkdir()
    vmm = Vmm(folder)
    vmm.add_drive("data", make_disk(folder / "disk", b"first\n", 8 << 20), is_read_only=True)
    vmm.boot(vcpus=2)
    with vmm.dial(ECHO_PORT):
        assert vmm.run("ps | grep -c '[/]init'") == "5"
        yield vmm.save("base")
    vmm.stop()


def drive(path):
    return [{"drive_id": "data", "path_on_host": path}]


def test_a_busy_guest_survives_a_chain_of_restores(spawn, work):
    run_chain(spawn, work, 4)


def test_clones_share_pages_but_not_writes_drives_or_random_numbers(snapshot, spawn, work):
    before = hashlib.md5(snapshot[1].read_bytes()).digest()
    first, second = spawn(), spawn(jailed=True)
    first.load(snapshot)
    second.load(snapshot, drive_overrides=drive(make_disk(work / "disk", b"second\n").open("rb")))
    for clone in (first, second):
        wait_until(lambda c=clone: "virtual machine fork" in c.run("dmesg | tail"), "a reseed")
        wait_until(lambda c=clone: c.run("ps | grep -c '[/]init'") == "4", "the old connection's end")
    assert len({clone.run("head -c 16 /dev/urandom | xxd -p") for clone in (first, second)}) == 2
    assert first.run("echo mine >/file; head -1 /dev/vda") == "first"
    assert second.run("test -e /file || head -1 /dev/vda") == "second"
    pieces = Path(f"/proc/{first.pid}/smaps").read_text().split(str(snapshot[1]))[1:]
    assert sum(int(size) for piece in pieces for size in re.findall(r"Shared_\w+: +(\d+)", piece)[:2]) > 2048
    assert hashlib.md5(snapshot[1].read_bytes()).digest() == before


def test_requests_in_flight_finish_after_a_restore(snapshot, spawn, work):
    data = os.urandom(8 << 20)
    slow = SlowDisk(disk := make_disk(work / "slow", data))
    vmm = spawn()
    vmm.put("/metrics", metrics_path="metrics")
    vmm.load(snapshot, drive_overrides=drive(disk))
    assert vmm.run("(dd if=/dev/vda bs=8M iflag=direct | md5sum >/a; mv /a /digest) >/dev/null 2>&1 &") == ""
    slow.wait_for_a_read()
    wait_until(lambda: int(vmm.run("cat /sys/block/vda/inflight").split()[0]) > 4, "the queue to fill")

    # With the vCPUs parked, the drive finishes one turn: some requests are done unseen, and some wait.
    vmm.send("PATCH", "/vm", {"state": "Paused"})
    wait_until(lambda: all(vmm.waits_in(name, FUTEX) for name in ("vcpu0", "vcpu1")), "the vCPUs to park")
    slow.release()
    assert read_response(vmm.api) == (204, None)
    vmm.put("/actions", action_type="FlushMetrics")
    assert 0 < json.loads((vmm.folder / "metrics").read_text())["block_data"]["received_bytes"] < len(data)

    clone = spawn()
    clone.load(vmm.save("in-flight"))
    assert (
        wait_until(lambda: clone.run("cat /digest 2>&-"), "the read") == f"{hashlib.md5(data).hexdigest()}  -"
    )


def patched(snapshot, folder, at, replacement):
    state = State(snapshot)
    state.bytes[at : at + len(replacement)] = replacement
    return state.save(folder / "patched")


def test_a_state_that_this_host_cannot_run_is_refused_and_a_good_one_still_loads(snapshot, spawn, work):
    state = snapshot[0].read_bytes()
    vendor = re.search(rb"Auth|Genu", state).start()  # EBX of CPUID leaf 0; leaf 1 follows
    queue_size = state.rindex(struct.pack("<II", 256, 1))
    vmm = spawn()
    for at, replacement, words in [
        (vendor, b"Else", "the snapshot was made on a CPU from Else"),
        (vendor + 48, b"\xff" * 4, "this CPU lacks a feature that the snapshot uses: CPUID leaf 0x1,"),
        (queue_size, struct.pack("<I", 255), "vsock: a saved queue is not valid"),
    ]:
        bad, memory = patched(snapshot, work, at, replacement)
        assert words in vmm.refusal("PUT", "/snapshot/load", snapshot_path=bad, mem_file_path=memory)
    vmm.load(snapshot)
    assert vmm.run("echo alive") == "alive"


def test_a_state_from_a_host_without_xsave_loads_with_no_call_that_it_refuses(snapshot, spawn, work):
    state = State(snapshot)
    for count in state.xcr_counts:
        assert state[count] in (0, 1)
        state[count] = 0
    vmm = spawn()
    with subprocess.Popen(["strace", "-qqf", "-e", "trace=ioctl", "-o", work / "calls", "-p", str(vmm.pid)]):
        try:
            wait_until(lambda: vmm.threads()["mayfly-vmm"]["TracerPid"] != "0", "strace")
            vmm.load(state.save(work / "older"), resume_vm=False)
        finally:
            vmm.stop()
    calls = (work / "calls").read_text()
    assert "KVM_SET_DEBUGREGS" in calls and "KVM_SET_XCRS" not in calls


@pytest.fixture
def small_disk(work):
    (folder := work / "small").mkdir()
    subprocess.run(["/bin/busybox", "mount", "-t", "tmpfs", "-o", "size=128m", "tmpfs", folder], check=True)
    yield folder
    subprocess.run(["/bin/busybox", "umount", "-l", folder], check=True)


def test_a_snapshot_that_fails_harms_neither_the_last_one_nor_the_vm(snapshot, spawn, small_disk):
    state, memory = small_disk / "state", small_disk / "memory"
    paths = {"snapshot_path": state, "mem_file_path": memory}
    vmm = spawn()
    vmm.load(snapshot)
    assert "pause it first" in vmm.refusal("PUT", "/snapshot/create", **paths)
    vmm.patch("/vm", state="Paused")
    vmm.put("/snapshot/create", **paths)
    saved = {path: path.stat().st_ino for path in (state, memory)}

    def refusal(**changes):
        message = vmm.refusal("PUT", "/snapshot/create", **paths | changes)
        assert {path: path.stat().st_ino for path in small_disk.iterdir()} == saved
        return message

    assert "must differ" in refusal(snapshot_path=memory)
    assert "is in the way" in refusal(snapshot_path=small_disk)
    assert "is in the way" in refusal(snapshot_path=vmm.vsock_path)
    assert "no such file" in refusal(mem_file_path=small_disk / "missing/memory")
    assert "is not empty" in refusal(mem_file_path=memory.open("r+b"))

    # The disk fills during the memory file, and then when only the state file is left to write.
    used = memory.stat().st_blocks * 512 + state.stat().st_blocks * 512
    for room, field in [(1 << 20, "mem_file_path"), (memory.stat().st_blocks * 512, "snapshot_path")]:
        resize = ["/bin/busybox", "mount", "-o", f"remount,size={used + room}", small_disk]
        subprocess.run(resize, check=True)
        assert refusal() == f"{field}: cannot write: no space left on device"

    # Descriptors run out at the first file, and then at the second.
    limit = resource.prlimit(vmm.pid, resource.RLIMIT_NOFILE)
    free = sorted(set(range(200)) - set(map(int, os.listdir(f"/proc/{vmm.pid}/fd"))))
    for most, field in [(free[0], "snapshot_path"), (free[1], "mem_file_path")]:
        resource.prlimit(vmm.pid, resource.RLIMIT_NOFILE, (most, limit[1]))
        assert re.fullmatch(f"{field}: cannot create .*: too many open files", refusal())
    resource.prlimit(vmm.pid, resource.RLIMIT_NOFILE, limit)
    vmm.patch("/vm", state="Resumed")
    assert vmm.run("echo alive") == "alive"

    # A new snapshot under the same names leaves alone the clone that maps the old one.
    subprocess.run([*resize[:3], "remount,size=256m", small_disk], check=True)
    clone = spawn()
    clone.load((state, memory), resume_vm=False)
    vmm.run("touch /later")
    vmm.patch("/vm", state="Paused")
    vmm.put("/snapshot/create", **paths)
    clone.patch("/vm", state="Resumed")
    assert "No such file" in clone.run("ls /later")
