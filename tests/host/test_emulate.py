"""`mayfly emulate`: the emulated host's streams, signals, shares and kernel."""

import fcntl
import json
import os
import pty
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import termios
import time
from pathlib import Path

import pytest
from support import BIN, PRIVATE, TIMEOUT, wait_until
from support.jailer import ORDINARY_ID, has_ended

PIPES = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)


@pytest.fixture
def folder():
    with tempfile.TemporaryDirectory(prefix="mayfly, 沙箱 ", dir="/tmp") as path:
        Path(path, "here").mkdir()
        yield Path(path)


@pytest.fixture
def start(folder):
    """Starts a shell script on an emulated host, in the folder `here`."""
    started = []

    def start(script, *options, mayfly=BIN / "mayfly", **settings):
        command = [mayfly, "emulate", *options, "--", "sh", "-ec", script]
        started.append(subprocess.Popen(command, **({"cwd": folder / "here"} | PIPES | settings)))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


def finish(process, stdin=b""):
    out, err = process.communicate(stdin, timeout=TIMEOUT)
    return process.returncode, out, err


def output(process):
    status, out, err = finish(process)
    assert status == 0, err.decode()
    return out.decode()


def qemu_of(process):
    def find():
        listed = subprocess.run(["pgrep", "-P", str(process.pid), "qemu"], capture_output=True, text=True)
        return listed.stdout.strip()

    return int(wait_until(find, "QEMU to start"))


def test_streams_are_byte_exact_and_the_status_comes_back(start):
    data = random.Random(1).randbytes(8 << 20)
    status, out, err = finish(start("tee /dev/stderr; exit 7"), data)
    assert (status, out == data, err == data) == (7, True, True)


def test_one_file_for_both_outputs_keeps_their_order(start):
    process = start("for n in $(seq 100); do echo a; echo b >&2; done", stderr=subprocess.STDOUT)
    assert finish(process)[:2] == (0, b"a\nb\n" * 100)


def test_a_slow_reader_holds_the_writer_back_but_not_signals(start):
    process = start("""
        head -c 24M /dev/zero & writer=$!
        trap 'grep wchar /proc/$writer/io >&2; wait $writer; exit 0' TERM
        until now=$(grep wchar /proc/$writer/io) && [ "$now" = "$last" ]; do last=$now; sleep 0.3; done
        echo waiting >&2; wait""")
    assert process.stderr.readline() == b"waiting\n"
    process.terminate()
    assert int(process.stderr.readline().split()[1]) < 12 << 20
    assert finish(process)[:2] == (0, bytes(24 << 20))


def test_a_reader_that_leaves_breaks_the_pipe(start):
    process = start("exec yes")
    assert process.stdout.readline() == b"y\n"
    process.stdout.close()
    assert process.wait(TIMEOUT) == 128 + signal.SIGPIPE


def test_output_that_cannot_be_written_is_an_error(start):
    with open("/dev/full", "wb") as full:
        status, _, err = finish(start("echo lost", stdout=full))
    assert (status, b"no space left" in err) == (125, True)


def test_it_ends_with_the_command_whatever_holds_the_streams(start):
    process = start("sleep 1000 & kill -KILL $$")
    assert process.wait(TIMEOUT) == 137


def test_a_command_that_cannot_run_says_so(folder):
    for command, status in [("no-such-command", 127), ("/etc/passwd", 126)]:
        ran = subprocess.run(
            [BIN / "mayfly", "emulate", "--", command], cwd=folder, input=b"", capture_output=True
        )
        assert (ran.returncode, ran.stdout) == (status, b"")
        assert f"cannot run {command}".encode() in ran.stderr


def test_signals_reach_the_command(start):
    process = start("""
        trap 'echo INT' INT; trap 'echo HUP' HUP
        echo ready; while :; do sleep 0.1; done""")
    assert process.stdout.readline() == b"ready\n"
    for name in ("INT", "HUP"):
        process.send_signal(signal.Signals[f"SIG{name}"])
        assert process.stdout.readline().decode() == f"{name}\n"
    process.terminate()
    assert process.wait(TIMEOUT) == 128 + signal.SIGTERM


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_qemu_ends_with_its_parent_even_while_booting(start, number):
    process = start("true", "--memory", "300M")
    qemu = qemu_of(process)
    process.send_signal(number)
    assert process.wait(TIMEOUT) in (-signal.SIGKILL, 128 + signal.SIGINT)
    wait_until(lambda: has_ended(qemu), "QEMU to end")


def test_a_machine_that_dies_is_reported_with_its_console(start):
    status, _, err = finish(start("echo c >/proc/sysrq-trigger"))
    assert status == 125
    assert err.startswith(b"mayfly: the emulated host stopped before the command ended\n  [")


def test_the_environment_arrives_and_is_kept_from_qemu(start):
    secret = "s3cret\n'two' lines"
    env = {
        "PATH": os.environ["PATH"],
        "TOKEN": secret,
        "LARGE": "x" * 100_000,
        "MAYFLY_RUN_DIR": "/elsewhere",
    }
    script = 'python3 -Sc "import os, json; print(json.dumps(dict(os.environ)))"; cat # marker'
    process = start(script, env=env)
    inside = json.loads(process.stdout.readline())
    assert inside.items() >= (env | {"MAYFLY_EMULATED": "1", "MAYFLY_RUN_DIR": "/run/mayfly"}).items()
    qemu = Path(f"/proc/{qemu_of(process)}")
    assert (qemu / "environ").read_bytes() == b""
    assert not any(word in (qemu / "cmdline").read_bytes() for word in (b"s3cret", b"marker"))
    assert finish(process)[0] == 0


def test_a_terminal_is_raw_outside_and_follows_the_window(start):
    master, slave = pty.openpty()
    before = termios.tcgetattr(slave)
    termios.tcsetwinsize(master, (30, 100))
    process = start(
        "trap 'stty size' WINCH; stty size; read line; echo got $line; while :; do sleep 0.1; done",
        "-t",
        **dict.fromkeys(PIPES, slave),
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )
    os.set_blocking(master, False)
    with open(master, "rb", buffering=0) as screen:

        def expect(text):
            seen = bytearray()
            wait_until(lambda: seen.extend(screen.read() or b"") or len(seen) >= len(text), text)
            assert seen == text

        expect(b"30 100\r\n")
        os.write(master, b"hi\r")
        expect(b"hi\r\ngot hi\r\n")
        termios.tcsetwinsize(master, (50, 132))
        expect(b"50 132\r\n")
        os.write(master, b"\x03")
        assert process.wait(TIMEOUT) == 128 + signal.SIGINT
        assert termios.tcgetattr(slave) == before
    os.close(slave)


def test_only_the_shares_are_seen_and_only_writable_ones_change(start, folder):
    for name in ("private", "ro/rw", "here/ro", "here/again", "files"):
        (folder / name).mkdir(parents=True)
    for name in ("private/key", "ro/data", "files/one", "files/other"):
        (folder / name).write_text(name)
    (folder / "link").symlink_to("ro")
    shares = ["link:ro", "ro/rw:ro", "ro/rw:rw", "here/ro:ro", "here/again:rw", "files/one:rw"]
    script = f"""
        ls .. ../files | xargs; cat ../link/data; echo
        echo new >../ro/rw/new; echo changed >../files/one
        echo linked >made; ln made again/linked
        echo thrown away >/etc/mayfly-test
        mount --options-mode ignore -o remount,rw ../ro
        for path in ../ro/new ro/new '{BIN}/new'; do touch "$path" 2>/dev/null && echo wrote "$path"; done
        ls -A /run/mayfly /var/tmp /sys/class/net | xargs"""
    assert output(
        start(script, *(word for s in shares for word in ("--share", folder / s)))
    ).splitlines() == [
        "..: files here link ro ../files: one",
        "ro/data",
        "/run/mayfly: /sys/class/net: lo /var/tmp:",
    ]
    assert (folder / "ro/rw/new").read_text() == "new\n"
    assert (folder / "files/one").read_text() == "changed\n"
    assert (folder / "here/again/linked").stat().st_nlink == 2
    assert not Path("/etc/mayfly-test").exists()


def test_what_cannot_be_shared_is_refused_by_name(start):
    for options, words in [
        (["--share", "/no/such/folder"], b"/no/such/folder"),
        (["--share", "/"], b"cannot share /:"),
        (["--share", "/dev/null"], b"neither a folder nor a regular file"),
        (["--memory", "1M"], b"at least 256M"),
    ]:
        status, _, err = finish(start("true", *options))
        assert (status, words in err) == (125, True), err


KERNEL_CHECK = """
import fcntl, mmap, os, socket
assert fcntl.ioctl(os.open("/dev/kvm", os.O_RDWR), 0xAE01) > 0  # KVM_CREATE_VM
os.open("/dev/net/tun", os.O_RDWR)
socket.socket(socket.AF_VSOCK)  # loads its module
for path in (".", "mapped"):
    fcntl.flock(held := os.open(path, os.O_RDONLY), fcntl.LOCK_EX)
    assert os.system(f"flock -n {path} true") != 0
    os.close(held)
    assert os.system(f"flock -n {path} true") == 0
with open("mapped", "r+b") as file:
    assert mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)[:6] == b"before"
"""


def test_the_kernel_has_what_sandboxes_need(start, folder):
    (folder / "here/check.py").write_text(KERNEL_CHECK)
    (folder / "here/mapped").write_text("before, and after")
    script = """
        python3 -S check.py; /sbin/modprobe dummy; unshare -Urn true
        cat /sys/module/kvm_amd/parameters/npt /sys/fs/cgroup/cgroup.controllers"""
    assert {"Y", "cpu", "memory", "pids"} <= set(output(start(script)).split())


WRITE_WHILE_LOOKED_AT = """
import os, time
file = os.open("log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
if not (looker := os.fork()):
    while True:
        os.stat("log")
for number in range(300):
    os.write(file, b"%d\\n" % number)
    time.sleep(0.001)
os.kill(looker, 9)
"""


def test_a_file_in_a_share_loses_no_write_while_another_process_looks_at_it(start, folder):
    (folder / "here/write.py").write_text(WRITE_WHILE_LOOKED_AT)
    output(start("python3 -S write.py"))
    assert (folder / "here/log").read_text().split() == [str(number) for number in range(300)]


def test_resumed_machines_have_the_time_and_their_own_randomness(start):
    before = int(time.time())
    script = "date +%s; od -An -N16 -tx8 /dev/urandom; cat /proc/sys/kernel/random/boot_id"
    first, second = (output(start(script)).splitlines() for _ in range(2))
    assert before <= int(first[0]) <= int(second[0]) <= time.time() + 1
    assert first[1] != second[1] and first[2] != second[2]


NETWORK_CHECK = r"""
import fcntl, socket, struct, subprocess, sys, threading
server = socket.socket()
fcntl.ioctl(server, 0x8914, struct.pack("16sH22x", b"lo", 1))  # SIOCSIFFLAGS: up
server.bind(("127.0.0.1", 8000))
server.listen()
threading.Thread(target=lambda: server.accept()[0].sendall(b"hello\n"), daemon=True).start()
for options in ([], ["--network"]):
    script = "head -n 1 </dev/tcp/10.0.2.2/8000 && cat /etc/resolv.conf"
    subprocess.run([sys.argv[1], "emulate", *options, "--", "bash", "-c", script])
"""


def test_there_is_a_network_only_when_asked(folder):
    # The namespace has no uplink, and 10.0.2.2 is its loopback.
    command = ["unshare", "-Urn", sys.executable, "-c", NETWORK_CHECK, BIN / "mayfly"]
    ran = subprocess.run(command, cwd=folder, input="", capture_output=True, text=True, timeout=TIMEOUT)
    assert ran.stdout == "hello\nnameserver 10.0.2.3\n", ran.stderr
    assert "Network is unreachable" in ran.stderr


def test_an_ordinary_user_boots_when_the_saved_state_is_damaged(start, folder):
    private = folder / "prefix/lib/mayfly"
    shutil.copytree(PRIVATE / "emulator", private / "emulator", ignore=shutil.ignore_patterns("booted"))
    (private / "emulator/booted").mkdir()
    (saved,) = (PRIVATE / "emulator/booted").iterdir()
    with saved.open("rb") as whole:
        (private / "emulator/booted" / saved.name).write_bytes(whole.read(1 << 20))
    shutil.copy(PRIVATE / "mayfly-emulator", private)
    (folder / "prefix/bin").mkdir()
    mayfly = shutil.copy(BIN / "mayfly", folder / "prefix/bin")
    uid = os.getuid() or ORDINARY_ID
    user = {} if os.getuid() else {"user": uid, "group": uid, "extra_groups": []}
    for path in (folder, folder / "here"):
        os.chown(path, uid, -1)
    process = start("mkdir made; cat >made/file; id -u", mayfly=mayfly, umask=0o027, **user)
    assert finish(process, b"input") == (0, b"0\n", b"")
    made = folder / "here/made/file"
    assert (made.read_text(), made.stat().st_uid, made.stat().st_mode & 0o777) == ("input", uid, 0o640)
