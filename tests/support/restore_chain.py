"""Saves and restores a busy guest again and again, each time into a new jailed VMM."""

import struct

from support.vmm import CHURN_PORT, make_disk, read_to_end

BLOCKS, BLOCK_SIZE = 16, 65536  # as in tests/unit/vmm/test_guest.cpp


def churn_rounds(vmm):
    """Answers only once the guest has woken from another sleep, computed, written and read."""
    with vmm.dial(CHURN_PORT) as stream:
        rounds, faults = map(int, read_to_end(stream).split())
    assert faults == 0
    return rounds


def run_chain(spawn, work, links):
    disk = make_disk(work / "disk")
    vmm = spawn(jailed=True)
    vmm.add_drive("data", disk.open("r+b"), cache_type="Writeback")
    vmm.put("/entropy")
    vmm.boot(vcpus=2)
    digest = vmm.run("head -c 1048576 /dev/urandom >/kept; md5sum /kept")
    assert vmm.run("taskset 2 /guest churn /dev/vda >/dev/null 2>&1 &") == ""
    rounds = churn_rounds(vmm)
    for link in range(links):
        snapshot = vmm.save(f"link{link}")
        vmm.stop()
        vmm = spawn(jailed=True)
        vmm.load(snapshot, drive_overrides=[{"drive_id": "data", "path_on_host": disk.open("r+b")}])
        for path in snapshot:
            path.unlink()
        before, rounds = rounds, churn_rounds(vmm)
        assert rounds > before
    while rounds <= BLOCKS:
        rounds = churn_rounds(vmm)
    assert vmm.run("md5sum /kept") == digest
    assert vmm.complaints() == []

    # Only the block that is being written may be torn. The others hold the latest rounds, in order.
    vmm.patch("/vm", state="Paused")
    content = disk.read_bytes()
    blocks = [content[at : at + BLOCK_SIZE] for at in range(0, len(content), BLOCK_SIZE)]
    newest = max(struct.unpack_from("<I", block)[0] for block in blocks)
    assert newest >= rounds - 1
    for number in range(newest - BLOCKS + 2, newest):
        assert blocks[number % BLOCKS] == struct.pack("<I", number) * (BLOCK_SIZE // 4)
