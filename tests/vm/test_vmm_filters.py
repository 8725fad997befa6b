"""The seccomp filters of a running VMM, read back from the kernel. tests/unit/vmm commits the violations."""

import contextlib
import ctypes
import fcntl
import os
import pty
import re
import select
import struct
import subprocess
import termios

import pytest
from support import CHECKOUT, TIMEOUT, wait_until
from support.vmm import (
    SHELL_PORT,
    checked,
    connect,
    libc,
    listen,
    make_disk,
    private_network,
    read_to_end,
    spawn,
    work,
)

IOCTL, POLL, X86_64 = 16, 7, 0xC000003E
NAMES = {
    int(number): name
    for name, number in re.findall(
        r"__NR_(\w+) (\d+)", open("/usr/include/x86_64-linux-gnu/asm/unistd_64.h").read()
    )
}


def filter_of(thread, index):
    """The thread's BPF program; index 0 is the oldest."""
    seize, interrupt, detach, get_filter, any_child = 0x4206, 0x4207, 17, 0x420C, 0x4000_0000
    checked(libc.ptrace(seize, thread, None, None))
    checked(libc.ptrace(interrupt, thread, None, None))
    os.waitpid(thread, any_child)
    program = ctypes.create_string_buffer(8 * 4096)
    length = checked(libc.ptrace(get_filter, thread, ctypes.c_void_p(index), program))
    checked(libc.ptrace(detach, thread, None, None))
    return list(struct.iter_unpack("HBBI", program.raw[: 8 * length]))


def allowed_by(program):
    """Follows every path. Returns what one that allows has tested for: a call, or an ioctl's request."""
    load, mask, jump_if_equal, leave, allow = 0x20, 0x54, 0x15, 0x06, 0x7FFF_0000
    number_at, abi_at, second_argument_at = 0, 4, 24
    found = set()
    paths = [(0, None, {})]
    while paths:
        at, loaded, known = paths.pop()
        code, if_true, if_false, operand = program[at]
        if code == jump_if_equal:
            paths += [
                (at + 1 + if_true, loaded, known | {loaded: operand}),
                (at + 1 + if_false, loaded, known),
            ]
        elif code in (load, mask):
            paths.append((at + 1, operand if code == load else loaded, known))
        elif (code, operand) == (leave, allow):
            assert known[abi_at] == X86_64
            found.add(name_of(known[number_at], known.get(second_argument_at)))
        else:
            assert (code, operand) == (leave, 0x8000_0000), "whatever is not allowed kills the process"
    return found


def name_of(number, request):
    return f"ioctl {request:#x}" if number == IOCTL else NAMES[number]


def own_threads(vmm):
    """By id. KVM adds a worker to the process, which never leaves the kernel."""
    return {int(status["Pid"]): name for name, status in vmm.threads().items() if not name.startswith("kvm-")}


@pytest.fixture
def block_device(work):
    subprocess.run(["/sbin/modprobe", "-q", "loop"])
    command = ["/sbin/losetup", "--find", "--show", make_disk(work / "loop", b"a block device\n")]
    device = subprocess.check_output(command, text=True).strip()
    yield device
    subprocess.run(["/sbin/losetup", "--detach", device], check=True)


def test_each_jailed_thread_has_two_filters_and_together_they_allow_at_most_35_calls(spawn, work):
    vmm = spawn(jailed=True)
    vmm.add_drive("fixed", "none:", is_read_only=True)
    vmm.add_drive("scratch", make_disk(work / "disk").open("r+b"))
    vmm.boot(vcpus=2)
    for status in vmm.threads().values():
        assert (status["Seccomp"], status["Seccomp_filters"], status["NoNewPrivs"]) == ("2", "2", "1")
        assert int(status["CapPrm"], 16) == int(status["CapBnd"], 16) == 0
    allowed = {name: allowed_by(filter_of(thread, 1)) for thread, name in own_threads(vmm).items()}
    assert set(allowed) == {"mayfly-vmm", "vcpu0", "vcpu1", "disks", "disk1", "io", "console"}

    calls = {name.split()[0] for names in allowed.values() for name in names}
    assert len(calls) <= 35
    assert f"{len(calls)} calls" in (CHECKOUT / "docs/vmm.md").read_text()
    assert not [name for name in calls if re.search("exec|fork|clone|ptrace|mount|prctl|seccomp|bind", name)]
    assert [name for name in allowed if "openat" in allowed[name]] == ["mayfly-vmm"]
    assert [name for name in allowed if "socket" in allowed[name]] == ["io"]
    assert allowed["vcpu1"] - ANY_THREAD_MAY_NEED == {"ioctl 0xae80", "madvise"}  # KVM_RUN
    assert vmm.run("echo alive") == "alive"


# Which thread makes these is chance, so it is enough that one does.
ANY_THREAD_MAY_NEED = {
    "brk",
    "mmap",
    "munmap",
    "futex",
    "write",
    "rt_sigreturn",
    "exit_group",
    "restart_syscall",
}

# A balloon's report is served by the vCPU that sends it, or else by the thread for devices.
EITHER_THREAD_MAY_NEED = {"madvise"}

# The kernel makes the first, and the vDSO usually answers the second. A host has one of the two
# requests for the XSAVE area.
NOT_ON_EVERY_RUN = {"restart_syscall", "clock_gettime", "ioctl 0x9000aea4", "ioctl 0x9000aecf"}


def test_every_allowed_call_is_used(private_network, spawn, work, block_device):
    master, terminal = pty.openpty()
    mode = termios.tcgetattr(terminal)
    screen, output = os.pipe2(os.O_NONBLOCK)
    fcntl.fcntl(output, fcntl.F_SETPIPE_SZ, 4096)
    vmm = spawn(stdin=terminal, stdout=output, stderr=output)
    vmm.add_drive("data", "none:", cache_type="Writeback", discard=True)
    vmm.put("/network-interfaces/a", iface_id="a", host_dev_name="none:")
    vmm.put("/entropy")
    vmm.put("/balloon", amount_mib=0, deflate_on_oom=False, free_page_reporting=True)
    vmm.put("/vsock", guest_cid=3, uds_path="vsock")
    vmm.start(memory=128)
    assert not termios.tcgetattr(terminal)[3] & (termios.ICANON | termios.ECHO | termios.ISIG)
    wait_until(lambda: select.select([screen], [], [], 0)[0] and b"Y" in os.read(screen, 4096), "READY")

    threads = own_threads(vmm)
    allowed = {name: allowed_by(filter_of(thread, 0)) for thread, name in threads.items()}
    trace = ["strace", "-qq", "-f", "-n", "-e", "raw=all", "-o", work / "trace", "-p", str(vmm.pid)]
    with subprocess.Popen(trace) as tracer, contextlib.ExitStack() as stack:
        stack.callback(tracer.kill)
        wait_until(lambda: all(vmm.threads()[name]["TracerPid"] != "0" for name in allowed), "strace")
        exercise(vmm, work / "trace", block_device, master, output)
        wait_until(lambda: vmm.waits_in("mayfly-vmm", POLL), "the last words to meet a full pipe")
        os.close(screen)
        assert (vmm.process.wait(TIMEOUT), tracer.wait(TIMEOUT)) == (3, 0)
    assert termios.tcgetattr(terminal) == mode

    used = {name: set() for name in allowed}
    for thread, number, second in re.findall(
        r"^(\d+) +\[ *(\d+)\] \w+\((?:\w+, (\w+))?", (work / "trace").read_text(), re.MULTILINE
    ):
        used[threads[int(thread)]].add(name_of(int(number), int(second or "0", 0)))
    unused = {name: allowed[name] - used[name] - ANY_THREAD_MAY_NEED - NOT_ON_EVERY_RUN for name in allowed}
    assert not unused["io"] & unused["vcpu0"]
    assert {name: calls - EITHER_THREAD_MAY_NEED for name, calls in unused.items()} == dict.fromkeys(
        allowed, set()
    )
    assert ANY_THREAD_MAY_NEED - set().union(*used.values()) <= NOT_ON_EVERY_RUN


def exercise(vmm, trace, block_device, keyboard, output):
    """Uses every feature once, and ends with a panic."""
    vmm.patch("/drives/data", drive_id="data", path_on_host=open(block_device, "r+b"))
    vmm.patch("/network-interfaces/a", iface_id="a", host_dev_name="tap0")
    wait_until(lambda: vmm.run("head -1 /dev/vda") == "a block device", "the guest to see the drive")
    assert vmm.run("dd if=/dev/hwrng of=/dev/vda count=1 conv=fsync status=none") == ""
    assert (
        vmm.run("blkdiscard -o 4096 -l 4096 /dev/vda; dd if=/dev/zero of=/dev/null bs=8M count=1 status=none")
        == ""
    )
    wait_until(lambda: "madvise" in trace.read_text(), "a report of free pages")
    subprocess.run(["/bin/busybox", "ifconfig", "tap0", "10.9.0.1", "up"], check=True)
    assert "1 packets received" in vmm.run("ifconfig eth0 10.9.0.2 up; ping -c 1 -W 100 10.9.0.1")
    with listen(f"{vmm.vsock_path}_52") as listener, vmm.dial(SHELL_PORT) as shell:
        # More than a socket holds, so that the VMM must keep some.
        shell.sendall(b"head -c 400000 /dev/zero | /guest dial 52 & sleep 1; echo sent; wait\n")
        with listener.accept()[0] as stream:
            assert shell.recv(5) == b"sent\n"
            assert len(read_to_end(stream)) == 400000
    os.write(keyboard, b"x" * 70 + b"\n")  # more than the FIFO holds
    assert vmm.run("head -1 /dev/ttyS0") == "x" * 70

    assert "unknown key" in vmm.refusal("PATCH", "/vm", ballast=[[]] * 15000)
    with connect(vmm.folder / "api") as client:
        client.sendall(b"GET / HTTP/1.0\r\n\r\n")
        assert b"Running" in read_to_end(client)
    vmm.put("/dirty-pages", ranges_path=make_disk(vmm.folder / "ranges", struct.pack("<2Q", 0, 4096), 0))
    vmm.save("traced")
    assert "cannot create" in vmm.refusal("PUT", "/snapshot/create", snapshot_path="a", mem_file_path="no/b")
    vmm.patch("/vm", state="Resumed")

    with contextlib.suppress(BlockingIOError):
        while os.write(output, b"x"):
            pass
    # Each byte on the console is dear under strace, so the panic is a silent one.
    assert vmm.run("echo 0 >/proc/sys/kernel/printk; echo >/dev/ttyS0") == ""
    wait_until(lambda: vmm.waits_in("console", POLL), "the console to meet a full pipe")
    with vmm.dial(SHELL_PORT) as shell:
        shell.sendall(b"kill -USR1 1\n")
