"""Hostile guests: root that looks around, and an agent that lies."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import BIN, CHECKOUT, PRIVATE, TIMEOUT, wait_until
from support.cli import mayfly, peak_memory
from support.jailer import is_stopped

# Everything that root can read but the image, whose bytes were fixed before the canaries were made.
SEARCH = """
canary=$(echo yranac | rev)
mkdir /raw; mount -t devtmpfs dev /raw
for place in /raw/vd[c-j] /proc/[0-9]*/environ /proc/[0-9]*/cmdline /proc/cmdline /proc/mounts /work/*; do
  cat $place 2>/dev/null
done | grep -aoE "$canary-[a-z]+" | sort -u
head -c 16M /raw/vdb | grep -aoE "$canary-[a-z]+"
echo sockets $(tail -qn +2 /proc/net/unix /proc/net/tcp /proc/net/route | wc -l) $(find /work -type s)
echo links $(cat /work/out-link 2>&1 | cut -d: -f3)
"""


def test_root_in_the_guest_finds_only_its_working_set(mayfly):
    work = mayfly.cwd / "work"
    work.mkdir()
    (work / "given").write_text("canary-given")
    (work / ".env").write_text("canary-credential")
    (mayfly.cwd / "beside").write_text("canary-beside")
    (work / "out-link").symlink_to(mayfly.cwd / "beside")
    (Path(mayfly.env["HOME"]) / "notes").write_text("canary-home")
    server = socket.socket(socket.AF_UNIX)
    server.bind(str(work / "docker.sock"))
    server.listen()

    flags = ["-v", "beside:/beside", "-e", "X=canary-neighbour", "--disk", "16M"]
    script = "echo $X >/tmp/x; sync; echo up; sleep 1000"
    with server, mayfly.start("run", *flags, "sh", "-c", script) as neighbour:
        assert neighbour.stdout.readline() == b"up\n"
        done = mayfly.sh(SEARCH, "-v", "work:/work", "--disk", "16M", env={"TOKEN": "canary-variable"})
        neighbour.terminate()
    assert done.stdout == "canary-given\nsockets 0\nlinks No such file or directory\n"


# The guest's kernel obeys a disk's read-only flag; tests/unit/devices writes in spite of it.
VANDALISE = """
for disk in /dev/vda /dev/vdc; do
  blockdev --setrw $disk; echo ruined | dd of=$disk conv=fsync 2>/dev/null && echo wrote $disk
done
echo ruined | tee /etc/debian_version /tmp/x >/dev/null; hostname ruined; sync
"""


def test_a_sandbox_changes_nothing_that_another_uses(mayfly):
    (mayfly.cwd / "data").write_text("shared\n")
    look = "cat /data /etc/debian_version; ls /tmp; hostname | grep ruined; true"
    before = mayfly.sh(look, "-v", "data:/data").stdout
    shared = [
        PRIVATE / "default-image/disk.erofs",
        *(path for path in mayfly.cache.glob("*/*/*") if path.is_file()),
    ]
    assert {"memory", "state"} < {path.name for path in shared}
    stamps = [path.stat().st_ctime_ns for path in shared]

    script = VANDALISE + "echo done; sleep 1000"
    with mayfly.start("run", "-v", "data:/data", "sh", "-c", script) as vandal:
        assert vandal.stdout.readline() == b"done\n"
        # Nor could its VMM, were it taken over: it holds the shared files read-only, under a uid of its own.
        vmm = Path("/proc") / str(mayfly.vmm_pid())
        for fd in (vmm / "fd").iterdir():
            if any(fd.samefile(path) for path in shared):
                assert not fd.lstat().st_mode & 0o200
        assert all(" rw-p " in line for line in (vmm / "maps").open() if line.endswith("/memory\n"))
        first_uid = (vmm / "task").stat().st_uid
        with mayfly.start(
            "run", "-v", "data:/data", "sh", "-c", f"{look}; echo; sleep 1000", text=True
        ) as other:
            assert "".join(iter(other.stdout.readline, "\n")) == before
            assert Path(f"/proc/{mayfly.vmm_pid()}/task").stat().st_uid not in (0, first_uid)
            other.terminate()
        vandal.terminate()
    assert [path.stat().st_ctime_ns for path in shared] == stamps


@pytest.fixture(scope="module")
def liars_prefix(tmp_path_factory):
    """An installation whose guests run tests/support/lying_agent.py."""
    prefix = tmp_path_factory.mktemp("liar")
    for source, folder in [(BIN, prefix / "bin"), (PRIVATE, prefix / "lib/mayfly")]:
        folder.mkdir(parents=True)
        for path in source.iterdir():
            if path.name in ("mayfly", "mayfly-vmm"):
                shutil.copy(path, folder)
            elif path.name != "initramfs.cpio":
                (folder / path.name).symlink_to(path)
    tree = tmp_path_factory.mktemp("initramfs")
    shutil.copy("/bin/busybox", tree)
    shutil.copy(CHECKOUT / "tests/support/lying_agent.py", tree)
    (tree / "init").write_text("""#!/busybox sh
        /busybox mkdir /image; /busybox mount -t devtmpfs dev /dev; /busybox mount -t erofs -r /dev/vda /image
        exec /busybox chroot /image /usr/bin/python3 -S - </lying_agent.py""")
    (tree / "init").chmod(0o755)
    pack = f"find . | cpio --quiet -o -H newc >{prefix}/lib/mayfly/initramfs.cpio"
    subprocess.run(pack, shell=True, cwd=tree, check=True)
    return prefix


@pytest.mark.parametrize(
    "lie, status, said",
    [
        ("oversized", 125, "is over 61440 bytes"),
        ("out-of-turn", 125, "out of turn"),
        ("escapes", 125, "\\x1b[2J\\x0amayfly: forged"),
        ("endless-output", 124, "ran out of time"),
        ("endless-limits", 124, "ran out of time"),
        ("endless-console", 124, "ran out of time"),
        ("half-a-message", 124, "ran out of time"),
        ("endless-file", 125, "disk limit"),
        ("climbs-out", 125, "stream of changes has"),
        ("through-a-symlink", 125, "stream of changes has"),
    ],
)
def test_a_lying_agent_is_bounded_and_stopped(mayfly, liars_prefix, lie, status, said):
    mayfly.program = liars_prefix / "bin/mayfly"
    (mayfly.cwd / "w").mkdir()
    (mayfly.cwd / "w/kept").write_text("good")
    in_changes = said in ("disk limit", "stream of changes has")
    flags = ["-v", "w:/w:rw"] if in_changes else ["--timeout", "1s" if status == 124 else "10m"]
    peak, deadline = 0, time.monotonic() + TIMEOUT
    with mayfly.start("run", "-m", "128M", "--disk", "8M", *flags, lie, stdout=subprocess.DEVNULL) as task:
        while task.poll() is None and time.monotonic() < deadline:
            time.sleep(0.2)
            peak = max(peak, peak_memory(task.pid))
        task.kill()
        assert said in task.stderr.read().decode()
    assert task.returncode == status
    assert peak < 16 << 20 and len(mayfly.records()) < 10
    assert (os.listdir(mayfly.cwd), os.listdir(mayfly.cwd / "w")) == (["w"], ["kept"])
    assert (mayfly.cwd / "w/kept").read_text() == "good"
    assert mayfly.leftovers() == []


def test_a_guest_that_ignores_its_deadline_is_stopped_though_its_owner_is(mayfly, liars_prefix):
    mayfly.program = liars_prefix / "bin/mayfly"
    with mayfly.start("run", "-m", "128M", "--disk", "8M", "--timeout", "2s", "endless-output") as task:
        assert task.stdout.read(1) == b"\0"
        vmm = mayfly.vmm_pid()
        task.send_signal(signal.SIGSTOP)
        try:
            wait_until(lambda: is_stopped(vmm), "the VM to be stopped")
        finally:
            task.send_signal(signal.SIGCONT)
        task.communicate(timeout=TIMEOUT)
    assert task.returncode == 124 and mayfly.leftovers() == []


def test_the_lookups_that_an_agent_reports_are_bounded_and_stay_text(mayfly, liars_prefix):
    mayfly.program = liars_prefix / "bin/mayfly"
    assert mayfly("run", "-m", "128M", "many-lookups").stderr.splitlines() == [
        "mayfly: denied $(reboot)\\x1b[2j: the sandbox has no network (10000 times)",
        "mayfly: and 50 more denials or failures; see the log",
    ]
    assert len(mayfly.records("dns")) == 10_001


# Makes the jail's read-only root writable, from inside its mount namespace.
UNSEAL = """
import ctypes, os, sys
libc = ctypes.CDLL(None)
assert libc.setns(os.open(f"/proc/{sys.argv[1]}/ns/mnt", os.O_RDONLY), 0) == 0
assert libc.mount(None, b"/", None, 32 | 4096, None) == 0  # MS_REMOUNT | MS_BIND
"""


@pytest.mark.parametrize("start", [["--cold"], []], ids=["booted", "restored"])
def test_a_guest_cannot_open_a_connection_to_the_host(mayfly, liars_prefix, start):
    """A VMM passes a call to port N on to the socket UDS_PATH_N, so the test listens on every such name."""
    mayfly.program = liars_prefix / "bin/mayfly"
    words = ["run", "-i", "-m", "128M", *start, "calls-the-host"]
    with mayfly.start(*words, stdin=subprocess.PIPE) as task, contextlib.ExitStack() as listeners:
        assert task.stdout.readline() == b"up\n"
        subprocess.run([sys.executable, "-c", UNSEAL, str(mayfly.vmm_pid())], check=True)
        for uds_path in ["", *(f"fd:{index}" for index in range(8))]:
            path = f"/proc/{mayfly.vmm_pid()}/root/{uds_path}_52"
            listener = listeners.enter_context(socket.socket(socket.AF_UNIX))
            listener.bind(path)
            listener.listen()
            os.chmod(path, 0o777)
        assert task.communicate(timeout=TIMEOUT)[0] == b"[]"
