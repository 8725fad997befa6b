"""Costs follow what changed, and what a task frees goes back to the host. bench/ measures how well."""

import json
from pathlib import Path

from support import wait_until
from support.cli import mayfly
from support.pool import Pool
from support.working_set import logged_inputs, shell, snapshot

MIB = 1 << 20


def test_an_amended_mount_is_whole_and_its_files_are_logged_by_reference(mayfly):
    shell(mayfly, "mkdir -p w/a w/b; for n in $(seq 100); do echo $n >w/a/$n; done; echo FORGOTTEN >w/b/gone")
    script = "cat /w/a/7; ls /w/a /w/b | wc -l; grep -ac FORGOTTEN /dev/vdc; true"
    assert mayfly.sh(script, "-v", "w:/w").stdout.split() == ["7", "104", "1"]
    shell(mayfly, "echo edited >w/a/7; rm w/b/gone")
    assert mayfly.sh(script, "-v", "w:/w", "--log=whole").stdout.split() == ["edited", "103", "0"]
    hashes = {path: facts[2] for path, facts in snapshot(mayfly.cwd / "w", "/w").items()}

    def inputs_in(lines):
        return {
            r["path"]: r["sha256"] for r in map(json.loads, lines.splitlines()) if r["event"] == "file_in"
        }

    assert inputs_in((mayfly.cwd / "whole").read_text()) == hashes
    with Pool(mayfly) as pool:
        box = pool.create(mounts=[f"{mayfly.cwd}/w:/w"])
        assert inputs_in(Path(box.created["log"]).read_text()) == {}
        assert {record["path"]: record["sha256"] for record in box.records("file_in")} == hashes
        assert inputs_in(mayfly("log", "--json").stdout) == logged_inputs(mayfly) == hashes


def test_a_sync_takes_only_what_is_new(mayfly):
    shell(mayfly, "mkdir w; head -c 2M /dev/urandom >w/opened; echo old >w/same-size")
    with Pool(mayfly) as pool:
        box = pool.create(mounts=[f"{mayfly.cwd}/w:/w:rw"], workdir="/w")

        def bytes_read_by_a_sync():
            counters = Path(f"/proc/{pool.process.pid}/io")
            before = int(counters.read_text().split()[1])
            assert box("POST", "/sync")["writeback"] == "complete"
            return int(counters.read_text().split()[1]) - before

        box.sh("""head -c 2M /dev/urandom >made; : >>opened
            touch -r same-size /t; echo new >same-size; touch -r /t same-size""")
        assert 2 * MIB < bytes_read_by_a_sync() < 3 * MIB
        assert bytes_read_by_a_sync() < MIB
        assert shell(mayfly, "cat w/same-size; cd w; cksum made") == box.sh("echo new; cksum made")["stdout"]


def test_freed_memory_and_disk_go_back_and_the_rest_stays_whole(mayfly):
    with Pool(mayfly, config={"warm": [{"count": 1, "disk": "64M"}]}) as pool:
        pool.await_state("warm", 1)
        box = pool.create(disk="1G")
        assert box.created["started_from"] == "pool"
        assert 900 < int(box.sh("df -m --output=size / | tail -1")["stdout"]) <= 1024
        vmm = Path(f"/proc/{box.vmm_pid()}")
        # The last command's socket may close meanwhile, and is then no file.
        (disk,) = [fd for fd in (vmm / "fd").iterdir() if fd.is_file() and fd.stat().st_size == 1 << 30]

        def held():
            memory = int((vmm / "status").read_text().split("RssAnon:")[1].split()[0]) << 10
            return memory, disk.stat().st_blocks * 512

        checksum = box.sh("""dd if=/dev/zero of=/big bs=16M count=4 conv=fsync
            seq 99999 | tee /kept /dev/shm/kept | cksum; sync""")["stdout"]
        before = held()
        box.sh("rm /big")
        wait_until(
            lambda: all(now < then - 32 * MIB for now, then in zip(held(), before, strict=True)), "both"
        )
        again = "echo 3 >/proc/sys/vm/drop_caches; cksum </kept; cksum </dev/shm/kept"
        assert box.sh(again)["stdout"] == 2 * checksum
