"""Kernels and shapes that the VMM boots, and every way in which it ends."""

import json
import lzma
import os
import shutil
import signal
import subprocess

import pytest
from support import BIN, PREFIX, PRIVATE, TIMEOUT, examples, wait_until
from support.vmm import BOOT_ARGS, Api, initramfs, kernel, listens, local, make_disk, spawn, work

STOCK_MODULES = """virtio_mmio virtio_blk virtio-rng failover net_failover virtio_net
    vsock vmw_vsock_virtio_transport_common vmw_vsock_virtio_transport""".split()


def topology(vmm):
    """For each CPU, the CPUs of its package; then for each, those of its core."""
    each = "cd /sys/devices/system/cpu; cat $(ls -dv cpu[0-9]*/topology/{}_siblings_list)"
    return [vmm.run(each.format(kind)).split() for kind in ("core", "thread")]


def test_a_config_file_boots_from_a_root_drive_with_no_initrd(work):
    (work / "root/dev").mkdir(parents=True)
    (work / "root/proc").mkdir()
    shutil.copy("/bin/busybox", work / "root/sh")
    (work / "root/mount").symlink_to("sh")
    subprocess.run(["/sbin/mke2fs", "-q", "-d", "root", "root.img", "4M"], cwd=work, check=True)
    script = "/mount -t proc proc /proc; cat /proc/cmdline; read line; echo got $line; poweroff -f"
    arguments = f'{BOOT_ARGS} init=/sh -- -c "{script}"'
    config = {
        "boot-source": {"kernel_image_path": str(kernel()), "boot_args": arguments, "initrd_path": None},
        "drives": [
            {"drive_id": "data", "path_on_host": "none:", "is_root_device": False},
            {"drive_id": "root", "path_on_host": "root.img", "is_root_device": True, "rate_limiter": None},
        ],
        "machine-config": {"vcpu_count": 1, "mem_size_mib": 64, "smt": False, "track_dirty_pages": False},
        "metrics": {"metrics_path": "metrics"},
        "network-interfaces": [],
        "balloon": None,
        "mmds-config": None,
        "pmem": [],
    }
    (work / "vm.json").write_text(json.dumps(config, indent=1) + "\n\n", "utf-8-sig", newline="\r\n")
    (work / "input").write_text("early input\n")
    with (work / "input").open() as stdin:
        command = [local(BIN / "mayfly-vmm"), "--no-api", "--config-file", "vm.json"]
        ran = subprocess.run(command, cwd=work, stdin=stdin, capture_output=True, text=True, timeout=TIMEOUT)
    assert (ran.returncode, ran.stderr) == (0, ""), ran.stdout
    assert f"panic=-1 root=/dev/vda rw {arguments}\n" in ran.stdout
    assert "got early input\n" in ran.stdout
    assert json.loads((work / "metrics").read_text())["block_root"]["received_bytes"] > 0


@pytest.mark.slow
def test_a_bzimage_boots_32_vcpus_as_16_cores(spawn):
    vmm = spawn()
    vmm.boot(image=kernel("bzImage"), vcpus=32, smt=True, memory=128)
    packages, siblings = topology(vmm)
    assert packages == ["0-31"] * 32
    assert siblings == [f"{cpu & ~1}-{cpu | 1}" for cpu in range(32)]
    assert vmm.run("taskset 80000000 cut -d' ' -f39 /proc/self/stat") == "31"
    assert vmm.complaints() == []
    assert vmm.run("grep -cwE 'svm|vmx' /proc/cpuinfo") == "0"


def test_three_vcpus_use_memory_past_4_gib_and_a_snapshot_keeps_it(spawn, work):
    vmm = spawn()
    vmm.add_drive("data", make_disk(work / "disk", os.urandom(1 << 20)))
    vmm.boot(vcpus=3, memory=4200, huge_pages="Transparent")
    assert topology(vmm) == [["0-2"] * 3, ["0", "1", "2"]]
    assert vmm.run("grep 'System RAM' /proc/iomem | cut -d' ' -f1").split()[1:] == [
        "00100000-bfffffff",
        f"100000000-{(5224 << 20) - 1:x}",
    ]
    assert "kvm-clock" in vmm.run("cat /sys/devices/system/clocksource/*/available_clocksource")
    digest = vmm.run("cp /dev/vda /copy; md5sum /copy")
    snapshot = vmm.save("large")
    vmm.stop()
    # Linux takes its pages from the top, so the disk's bytes went past the hole.
    assert (work / "disk").read_bytes()[:4096] in data_of(snapshot[1], 3 << 30)
    assert snapshot[1].stat().st_size == 4200 << 20
    assert snapshot[1].stat().st_blocks * 512 < 200 << 20

    clone = spawn()
    clone.load(snapshot, resume_vm=False)
    assert int(clone.threads()["mayfly-vmm"]["VmRSS"].split()[0]) < 16 << 10, "a load reads no memory"
    clone.patch("/vm", state="Resumed")
    assert clone.run("cmp /dev/vda /copy; md5sum /copy") == digest


def data_of(path, start):
    """A sparse file's pages from `start` on, without its holes."""
    with path.open("rb", buffering=0) as file:
        while True:
            try:
                start = file.seek(start, os.SEEK_DATA)
            except OSError:
                return
            end = file.seek(start, os.SEEK_HOLE)
            yield from (os.pread(file.fileno(), 4096, at) for at in range(start, end, 4096))
            start = end


def test_debians_kernel_finds_its_devices_by_acpi_and_reseeds_after_a_restore(spawn, work):
    (tree,) = (PRIVATE / "emulator/modules").iterdir()
    paths = [line.split(":")[0] for line in (tree / "modules.dep").read_text().splitlines()]
    packed = {os.path.basename(path).removesuffix(".ko.xz"): tree / path for path in paths}
    for name in STOCK_MODULES:
        (work / name).write_bytes(lzma.decompress(packed[name].read_bytes()))
    vmm = spawn()
    vmm.add_drive("data", make_disk(work / "disk", b"from the host\n"))
    vmm.put("/network-interfaces/a", iface_id="a", host_dev_name="none:", guest_mac="06:00:00:00:00:2A")
    vmm.put("/entropy")
    initrd = initramfs(tuple(work / name for name in STOCK_MODULES))
    vmm.boot(image=PRIVATE / "emulator/vmlinuz", initrd=initrd, memory=192)
    facts = (
        "uname -r; cat /sys/class/net/eth0/address /sys/class/misc/hw_random/rng_current; head -1 /dev/vda"
    )
    assert vmm.run(facts).splitlines() == [tree.name, "06:00:00:00:00:2a", "virtio_rng.0", "from the host"]
    assert vmm.run("ls /sys/bus/platform/drivers/virtio-mmio | grep -c LNRO0005") == "4"
    assert vmm.complaints() == []
    reseeds = "dmesg | grep -c 'crng reseeded due to virtual machine fork'"
    assert vmm.run(reseeds) == "0"

    clone = spawn()
    clone.load(vmm.save("stock"))
    wait_until(lambda: clone.run(reseeds) == "1", "the guest to reseed")
    clone.run("poweroff -f")
    assert clone.wait() == (0, "")


def test_every_way_to_end(spawn):
    vmm = spawn()
    vmm.boot(vcpus=2)
    snapshot = vmm.save("idle")
    vmm.process.send_signal(signal.SIGHUP)
    assert vmm.wait() == (128 + signal.SIGHUP, "")

    reboot = "echo 1 >/sys/kernel/reboot/force; echo {} >/sys/kernel/reboot/type && reboot -f"
    for command, ending, last_words in [
        ("poweroff -f", (0, ""), "Power down"),
        *((reboot.format(way), (0, ""), "Restarting system") for way in ("acpi", "kbd", "triple")),
        ("kill -USR1 1", (3, "mayfly-vmm: the guest's kernel panicked\n"), "Attempted to kill init"),
    ]:
        vmm = spawn(jailed=True)
        vmm.load(snapshot)
        assert vmm.run(command) == ""
        assert vmm.wait() == ending
        assert last_words in vmm.console()
    for number in (signal.SIGINT, signal.SIGTERM):
        vmm = spawn(jailed=True)
        vmm.load(snapshot)
        vmm.process.send_signal(number)
        assert vmm.wait() == (128 + number, "")


def example(page, folder):
    """The arguments with which subprocess runs a page's shell example."""
    (script,) = examples(f"docs/{page}")
    env = {"PATH": f"{BIN}:/usr/bin:/bin", "HOME": folder}
    return {"args": ["timeout", str(2 * TIMEOUT), "sh", "-ec", script], "cwd": folder, "env": env}


def test_the_jailers_example_boots_and_saves_by_path_as_firecrackers_would(work):
    (work / ".local").symlink_to(PREFIX)
    root = work / "jails/mayfly-vmm/vm1/root"
    with subprocess.Popen(**example("jailer.md", work), stdout=subprocess.PIPE) as jailer:
        try:
            wait_until(lambda: listens(root / "api.sock"), "the API")
            api = Api(root / "api.sock")
            shutil.copy(initramfs(), root / "initrd")
            api.put("/boot-source", kernel_image_path="/vmlinux", initrd_path="initrd")
            api.put("/vsock", guest_cid=3, uds_path="/vsock")
            api.put("/actions", action_type="InstanceStart")
            assert b"READY\r\n" in jailer.stdout
            api.patch("/vm", state="Paused")
            api.put("/snapshot/create", snapshot_path="/state", mem_file_path="/memory")
            assert (api.get("/")["id"], (root / "memory").stat().st_size) == ("vm1", 128 << 20)
        finally:
            jailer.terminate()


def test_the_manuals_walk_through(work):
    ran = subprocess.run(**example("vmm.md", work), capture_output=True)
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, b"still 42\n", b""), (
        work / "first.log"
    ).read_text()
