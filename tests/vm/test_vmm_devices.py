"""The devices under Linux's own drivers. tests/unit/devices has them under a fake, hostile one."""

import array
import fcntl
import hashlib
import json
import os
import random
import socket
import struct
import subprocess
import termios
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import TIMEOUT, wait_until
from support.vmm import (
    ECHO_PORT,
    EPOLL_WAIT,
    SHELL_PORT,
    SlowDisk,
    Vmm,
    connect,
    listen,
    make_disk,
    open_tap,
    private_network,
    read_to_end,
    spawn,
    work,
)

DATA = random.Random(1).randbytes(4 << 20)
DIGEST = hashlib.md5(DATA).hexdigest()


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    """One guest with all 18 devices: three drives, twelve empty ones, and one of each other kind."""
    folder = tmp_path_factory.mktemp("vmm")
    vmm = Vmm(folder)
    vmm.put("/metrics", metrics_path="metrics")
    vmm.add_drive("fixed", make_disk(folder / "fixed", DATA), is_read_only=True)
    vmm.add_drive("flushed", make_disk(folder / "flushed", size=len(DATA) + 100), cache_type="Writeback")
    vmm.add_drive("large", make_disk(folder / "large", size=3 << 40))
    for number in range(12):
        vmm.add_drive(f"slot{number}", "none:", is_read_only=True)
    vmm.put("/network-interfaces/a", iface_id="a", host_dev_name="none:", mtu=1400)
    vmm.put("/entropy")
    vmm.boot()
    yield vmm
    vmm.stop()


def unread(pipe):
    return struct.unpack("i", fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)))[0]


def test_drives_read_write_and_flush(guest):
    facts = "cd /sys/block; cat vda/ro vdb/ro vd[bc]/queue/write_cache vd[bco]/size vdo/serial"
    assert guest.run(facts).splitlines() == [
        *("1", "0", "write back", "write through"),
        *(str(len(DATA) // 512), str(3 << 31), "0", "slot11"),
    ]
    copy = "dd if=/dev/vda of=/dev/vdb bs=1M iflag=direct conv=fsync status=none; md5sum </dev/vda"
    assert guest.run(copy) == f"{DIGEST}  -"
    assert (guest.folder / "flushed").read_bytes() == DATA + bytes(100)
    assert int(guest.run("cat /sys/block/vdb/stat").split()[15]) > 0, "no flush was sent"
    assert "not permitted" in guest.run("dd if=/dev/zero of=/dev/vda count=1")

    assert guest.run(f"printf end | dd of=/dev/vdc seek={(3 << 31) - 1} conv=fsync status=none") == ""
    with (guest.folder / "large").open("rb") as large:
        assert os.pread(large.fileno(), 1024, (3 << 40) - 512) == b"end".ljust(512, b"\0")


def test_a_slow_drive_stalls_nothing_else_and_a_failing_one_gives_errors(guest, work):
    slow = SlowDisk(make_disk(work / "slow", b"at last\n"))
    guest.patch("/drives/slot11", drive_id="slot11", path_on_host=work / "slow")
    wait_until(lambda: guest.run("cat /sys/block/vdo/size") == "2048", "the guest to see the drive")
    with guest.dial(SHELL_PORT) as reader:
        reader.sendall(b"head -1 /dev/vdo\n")
        slow.wait_for_a_read()
        others = "dd if=/dev/hwrng of=/dev/vdb count=8 iflag=fullblock oflag=direct status=noxfer"
        assert guest.run(others) == "8+0 records in\n8+0 records out"
        assert guest.get("/")["state"] == "Running"
        slow.release()
        assert read_to_end(reader) == b"at last\n"
    assert len(set((guest.folder / "flushed").read_bytes()[:4096])) > 200

    os.truncate(work / "slow", 0)
    assert "Input/output error" in guest.run("dd if=/dev/vdo iflag=direct")
    guest.put("/actions", action_type="FlushMetrics")
    assert json.loads((guest.folder / "metrics").read_text())["block_slot11"]["failures"] > 0
    guest.patch("/drives/slot11", drive_id="slot11", path_on_host="none:")


def test_vsock_carries_40_mb_to_a_slow_reader_and_answers_after_a_half_close(guest):
    def anonymous_kib():
        return int(guest.threads()["mayfly-vmm"]["RssAnon"].split()[0])

    def send():
        for _ in range(10):
            stream.sendall(DATA)
        stream.shutdown(socket.SHUT_WR)

    with guest.dial(ECHO_PORT) as stream, ThreadPoolExecutor() as pool:
        before = anonymous_kib()
        sent = pool.submit(send)
        # Nothing is read until everything has backed up.
        levels = []
        wait_until(lambda: levels.append(unread(stream)) or levels[-5:] == [levels[-1] or None] * 5, "a jam")
        assert not sent.done()
        assert anonymous_kib() - before < 8 << 10
        assert read_to_end(stream) == DATA * 10 + str(len(DATA) * 10).encode()


def test_vsock_shrugs_off_callers_that_leave_or_babble(guest):
    def descriptors():
        return len(os.listdir(f"/proc/{guest.pid}/fd"))

    before = descriptors()
    for greeting in (b"", b"CONN", b"CONNECT 1001", b"CONNECT 1001\n", b"CONNECT 1001\ndata"):
        with connect(guest.vsock_path) as stream:
            stream.sendall(greeting)
    for greeting in (b"CONNECT 9\n", b"CONNECT -1\n", b"CONNECT 4294967296\n", b"GET /\n", b"x" * 32):
        with connect(guest.vsock_path) as stream:
            stream.sendall(greeting)
            assert stream.recv(1) == b"", greeting
    assert guest.run("echo alive") == "alive"
    wait_until(lambda: descriptors() <= before, "the connections to close")


def test_the_guest_reaches_only_vsock_ports_that_the_host_listens_on(guest):
    assert "Connection reset" in guest.run("/guest dial 52")
    with listen(f"{guest.vsock_path}_52") as listener, guest.dial(SHELL_PORT) as shell:
        shell.sendall(b"/guest dial 52 </dev/vda\n")
        with listener.accept()[0] as stream:
            assert read_to_end(stream) == DATA
            stream.sendall(b"thanks")
        assert read_to_end(shell) == b"thanks"


def raise_tap(name):
    script = f"ip address add 10.9.0.1/24 dev {name}; ip link set {name} mtu 1400 up"
    subprocess.run(["/bin/busybox", "sh", "-ec", script], check=True)


def segments_for_the_guest(name):
    """Whether the tap may hand over large TCP segments."""
    siocethtool, get_tso = 0x8946, 0x1E
    answer = array.array("I", [get_tso, 0])
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, siocethtool, struct.pack("16sP16x", name.encode(), answer.buffer_info()[0]))
    return answer[1] == 1


def frames_read_from(name):
    lines = Path("/proc/thread-self/net/dev").read_text().splitlines()
    return next(int(line.split()[10]) for line in lines if line.split()[0] == f"{name}:")


def exchange_over_tcp(vmm):
    with socket.create_server(("10.9.0.1", 0)) as server, vmm.dial(SHELL_PORT) as shell:
        server.settimeout(TIMEOUT)
        shell.sendall(f"nc 10.9.0.1 {server.getsockname()[1]} -e cat\n".encode())
        with server.accept()[0] as stream, ThreadPoolExecutor() as pool:
            stream.settimeout(TIMEOUT)
            pool.submit(lambda: (stream.sendall(DATA), stream.shutdown(socket.SHUT_WR)))
            assert read_to_end(stream) == DATA


def test_the_network_carries_tcp_with_offloads_and_idles_without_buffers(guest, private_network, spawn):
    guest.patch("/network-interfaces/a", iface_id="a", host_dev_name=open_tap("first"))
    raise_tap("first")
    assert (
        guest.run("ip address add 10.9.0.2/24 dev eth0; ip link set eth0 up; cat /sys/class/net/eth0/mtu")
        == "1400"
    )
    exchange_over_tcp(guest)
    assert segments_for_the_guest("first")
    snapshot = guest.save("networked")
    guest.patch("/vm", state="Resumed")

    # A link that is down gets no new buffers. A thread that still polled the tap would never sleep.
    assert guest.run("ip link set eth0 down") == ""
    before = frames_read_from("first")
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as wire:
        for _ in range(600):
            wire.sendto(b"\xff" * 12 + b"\x88\xb5" + bytes(50), ("first", 0))
    wait_until(lambda: guest.waits_in("io", EPOLL_WAIT), "the device's thread to sleep")
    assert frames_read_from("first") - before <= 257
    assert guest.run("ip link set eth0 up") == ""
    wait_until(lambda: frames_read_from("first") - before >= 600, "the waiting frames to be read")
    guest.patch("/network-interfaces/a", iface_id="a", host_dev_name="none:")
    wait_until(lambda: "first" not in dict(socket.if_nameindex()).values(), "the tap to be closed")

    clone = spawn()
    clone.load(snapshot, network_overrides=[{"iface_id": "a", "host_dev_name": "second"}])
    raise_tap("second")
    clone.run("ip neigh flush dev eth0")
    exchange_over_tcp(clone)
    assert segments_for_the_guest("second")


def test_the_console_bounds_its_input_and_never_waits_for_its_reader(guest, spawn):
    vmm = spawn(stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    keyboard, screen = vmm.process.stdin, vmm.process.stdout
    fcntl.fcntl(screen, fcntl.F_SETPIPE_SZ, 4096)
    vmm.load(guest.save("console"), network_overrides=[{"iface_id": "a", "host_dev_name": "none:"}])
    guest.patch("/vm", state="Resumed")
    assert vmm.run("stty -F /dev/ttyS0 raw -echo; head -c 9000 /dev/vda >/dev/ttyS0; echo sent") == "sent"
    assert screen.read(9000) == DATA[:9000]

    # A paused guest takes no input, and the VMM holds only the FIFO and one read of it.
    vmm.patch("/vm", state="Paused")
    keyboard.write(DATA[:3000])
    keyboard.flush()
    wait_until(lambda: unread(keyboard) < 3000 and vmm.waits_in("console", EPOLL_WAIT), "the FIFO to fill")
    assert unread(keyboard) >= 3000 - 64 - 256
    vmm.patch("/vm", state="Resumed")
    assert vmm.run("head -c 3000 /dev/ttyS0 | md5sum") == f"{hashlib.md5(DATA[:3000]).hexdigest()}  -"

    assert vmm.run("head -c 9000 /dev/vda >/dev/ttyS0; poweroff -f") == ""
    assert vmm.process.wait(TIMEOUT) == 0
