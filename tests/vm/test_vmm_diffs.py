"""Diff snapshots of a real guest, and the layers that they make."""

import os
import struct

from support.vmm import make_disk, spawn, work

MEMORY = 64 << 20


def save(vmm, name, kind):
    """Returns the state file, the memory file, and the changes as (source, start, size)."""
    state, memory, changes = (vmm.folder / f"{name}.{part}" for part in ("state", "memory", "changes"))
    vmm.put(
        "/snapshot/create",
        snapshot_type=kind,
        snapshot_path=state,
        mem_file_path=memory,
        changes_path=changes,
    )
    return state, memory, list(struct.iter_unpack("<3Q", changes.read_bytes()))


def extents(path, *entries):
    return make_disk(path, b"".join(struct.pack("<4Q", *entry) for entry in entries), 0)


def test_diffs_add_up_to_the_whole_memory_and_load_as_layers(spawn, work):
    data = os.urandom(1 << 20)
    vmm = spawn()
    vmm.add_drive("data", make_disk(work / "disk", data))
    vmm.put("/entropy")
    vmm.boot(track_dirty_pages=True)
    vmm.patch("/vm", state="Paused")
    _, first, _ = save(vmm, "first", "Diff")

    # Only the drive writes the pages that this reads into.
    vmm.patch("/vm", state="Resumed")
    digest = vmm.run("exec 3</dev/vda; cat <&3 >/kept; md5sum </kept; sleep 1000 <&3 >/dev/null 2>&1 &")
    assert vmm.run("dd if=/dev/zero of=/dev/vda bs=512 seek=17 count=1 conv=notrunc,fsync status=none") == ""
    vmm.patch("/vm", state="Paused")
    assert "needs a new file" in vmm.refusal(
        "PUT", "/snapshot/create", snapshot_type="Diff", snapshot_path="s", mem_file_path=first
    )
    assert "cannot create" in vmm.refusal(
        "PUT", "/snapshot/create", snapshot_type="Diff", snapshot_path="s", mem_file_path="no/m"
    )
    state, second, changes = save(vmm, "second", "Diff")
    pages = [(start, size) for source, start, size in changes if source == 0]
    assert [change for change in changes if change[0] != 0] == [(1, 8192, 4096)]
    assert 1 << 20 < sum(size for _, size in pages) < 16 << 20

    # Each snapshot has a stamp of its own.
    merged, newer = bytearray(first.read_bytes()), second.read_bytes()
    for start, size in pages:
        merged[start : start + size] = newer[start : start + size]
    whole = save(vmm, "whole", "Full")[1].read_bytes()
    differing = [at for at in range(0, MEMORY, 4096) if merged[at : at + 4096] != whole[at : at + 4096]]
    assert differing == [0xDF000]

    clone = spawn()
    listed = extents(work / "pages", *((start, size, 0, start) for start, size in pages))
    clone.load((state, first), mem_layers={"extents_path": listed, "file_paths": [second]}, resume_vm=False)
    assert "needs track_dirty_pages" in clone.refusal(
        "PUT", "/snapshot/create", snapshot_type="Diff", snapshot_path="s", mem_file_path="m"
    )
    drive = {"drive_id": "data", "path_on_host": make_disk(work / "top")}
    base = make_disk(work / "base", b"under\n", 8192)
    for entry in [(0, 4096, 1, 0), (0, 4096, 0, 8192), (1 << 20, 4096, 0, 0), (4096, 2**64 - 4096, 0, 0)]:
        layers = {"extents_path": extents(work / "bad", entry), "file_paths": [base]}
        assert "extents_path" in clone.refusal("PATCH", "/drives/data", **drive, layers=layers)
    layers = {"extents_path": extents(work / "blocks", (4096, 4096, 0, 0)), "file_paths": [base]}
    clone.patch("/drives/data", **drive, layers=layers)
    clone.patch("/vm", state="Resumed")
    assert clone.run("md5sum </kept") == digest
    assert clone.run("dd if=/dev/vda bs=4096 skip=1 count=1 iflag=direct status=none | head -1") == "under"
    assert clone.complaints() == []
