"""What Firecracker's Go SDK and its getting-started guide send, replayed in their order."""

import contextlib
import json
import os
import shutil
import subprocess

import pytest
from support import BIN, TIMEOUT, wait_until
from support.vmm import Api, initramfs, kernel, listens, local, make_disk, private_network, spawn, work

JAILED_USER = 123


def test_the_go_sdk_starts_a_jailed_vm_and_shuts_it_down(work):
    shutil.copy(BIN / "mayfly-vmm", work / "firecracker")
    command = [local(BIN / "mayfly-jailer"), "--id", "sdk", f"--uid={JAILED_USER}", f"--gid={JAILED_USER}"]
    command += ["--exec-file", work / "firecracker", "--chroot-base-dir", work / "srv", "--", "--no-seccomp"]
    root = work / "srv/firecracker/sdk/root"
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as jailer:
        try:
            wait_until(lambda: listens(root / "run/firecracker.socket"), "the default socket")
            api = Api(root / "run/firecracker.socket")
            api.get("/machine-config")
            shutil.copy(kernel(), root / "vmlinux")
            shutil.copy(initramfs(), root / "initrd")
            make_disk(root / "data.img")
            for name in ("log.fifo", "metrics.fifo"):
                os.mkfifo(root / name)
            for name in ("data.img", "log.fifo", "metrics.fifo"):
                os.chown(root / name, JAILED_USER, JAILED_USER)
            api.put("/logger", log_path="log.fifo", level="Debug", show_level=True, show_log_origin=False)
            api.put("/metrics", metrics_path="metrics.fifo")
            api.put("/machine-config", vcpu_count=1, mem_size_mib=64, smt=False, track_dirty_pages=False)
            arguments = "console=ttyS0 quiet reboot=k pci=off i8042.noaux i8042.nomux i8042.dumbkbd"
            api.put("/boot-source", kernel_image_path="vmlinux", initrd_path="initrd", boot_args=arguments)
            api.put(
                "/drives/0", drive_id="0", path_on_host="data.img", is_root_device=False, is_read_only=False
            )
            api.put("/vsock", guest_cid=3, uds_path="v.sock", vsock_id="")
            assert "has not started" in api.refusal("PUT", "/actions", action_type="SendCtrlAltDel")
            api.put("/actions", action_type="InstanceStart")
            assert b"READY\r\n" in jailer.stdout

            # The guest's driver finds the keyboard in the background, and may be later than init.
            def shuts_down():
                with contextlib.suppress(AssertionError, OSError, pytest.fail.Exception):
                    api.put("/actions", action_type="SendCtrlAltDel")
                return jailer.poll() is not None

            wait_until(shuts_down, "the guest to take the keys")
            assert b"Restarting system" in jailer.communicate(timeout=TIMEOUT)[0]
            assert jailer.returncode == 0
        finally:
            jailer.terminate()


def test_the_getting_started_guide_and_ctrl_alt_del_in_a_clone(private_network, spawn, work):
    vmm = spawn("--boot-timer")
    vmm.put("/logger", log_path="firecracker.log", level="Debug", show_level=True, show_log_origin=True)
    arguments = "console=ttyS0 reboot=k panic=1 quiet"
    vmm.put("/boot-source", kernel_image_path=kernel(), initrd_path=initramfs(), boot_args=arguments)
    vmm.add_drive("rootfs", make_disk(work / "rootfs.ext4"), is_root_device=True, is_read_only=False)
    vmm.put("/network-interfaces/net1", iface_id="net1", guest_mac="06:00:AC:10:00:02", host_dev_name="tap0")
    vmm.put("/vsock", guest_cid=3, uds_path="vsock")
    vmm.put("/actions", action_type="InstanceStart")
    vmm.wait_for_console("READY")
    wait_until(lambda: "keyboard" in vmm.run("cat /proc/bus/input/devices"), "the keyboard's driver")
    vmm.patch("/vm", state="Paused")
    state, memory = work / "state", work / "memory"
    vmm.put("/snapshot/create", snapshot_path=state, mem_file_path=memory, sync_snapshot_files=False)
    vmm.patch("/vm", state="Resumed")
    vmm.run("reboot -f")
    assert vmm.wait() == (0, "")

    clone = spawn("--id", "clone")
    clone.put("/metrics", metrics_path="metrics", emit_id=True, properties={"team": 'a "b"\n'})
    clone.load((state, memory), huge_pages="Transparent")
    assert clone.get("/machine-config")["huge_pages"] == "Transparent"
    clone.put("/actions", action_type="SendCtrlAltDel")
    assert clone.wait() == (0, "")
    line = json.loads((clone.folder / "metrics").read_text())
    assert (line["id"], line["properties"]) == ("clone", {"team": 'a "b"\n'})
