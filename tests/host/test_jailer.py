"""The jailer, as root and as an ordinary user. Its cgroups and devices are tested in tests/vm."""

import errno
import os
import re
import resource
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from support import TIMEOUT, wait_until
from support.jailer import AUTO_ID_BASE, caller, has_ended, is_stopped, process_status

# x86-64 system calls.
WRITE, CLOSE, MMAP, MPROTECT, IOCTL, GETPID, SOCKET, CLONE, FORK, EXECVE = 1, 3, 9, 10, 16, 39, 41, 56, 57, 59
KILL, PTRACE, SETUID, PRCTL, CHROOT, MOUNT, EXIT_GROUP, TGKILL = 62, 101, 105, 157, 161, 165, 231, 234
OPENAT, UNSHARE, EXECVEAT, IO_URING_SETUP, CLONE3 = 257, 272, 322, 425, 435
RENAME, UNLINK, FCNTL, PIDFD_OPEN, OPEN_BY_HANDLE = 82, 87, 72, 434, 304
AT_FDCWD = -100
CREATE = os.O_WRONLY | os.O_CREAT

either_root = pytest.mark.parametrize("layout", [["--sealed"], []], ids=["sealed", "writable"])


def open_inside(jail, path, flags=os.O_RDONLY):
    return jail.order(OPENAT, AT_FDCWD, path, flags, 0o600)


def tree(folder):
    return sorted(str(Path(top, name).relative_to(folder)) for top, a, b in os.walk(folder) for name in a + b)


def limit(jail, name):
    return re.search(rf"Max {name} +(\w+) +(\w+)", (jail.proc / "limits").read_text()).groups()


@either_root
def test_every_layer_shows_in_proc(caller, layout):
    with open("/dev/null") as stray:
        jail = caller.start(*layout, "--", "a b", "--id", pass_fds=[stray.fileno()], env={"TOKEN": "secret"})
    assert jail.greeting == "/prisoner|--id|one|a b|--id"
    status = process_status(jail.pid)
    uid, gid = (caller.uid, caller.gid) if caller.uid else (AUTO_ID_BASE + jail.pid,) * 2
    assert (status["Uid"].split(), status["Gid"].split()) == ([str(uid)] * 4, [str(gid)] * 4)
    for field in ("CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb", "SigBlk", "SigIgn"):
        assert int(status[field], 16) == 0, field
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    assert status["NSpid"].split()[-1] == status["NSsid"].split()[-1] == "1"
    for kind in ["mnt", "pid", "net", "ipc", "uts", "cgroup"] + (["user"] if caller.uid else []):
        assert os.readlink(jail.proc / "ns" / kind) != os.readlink(f"/proc/self/ns/{kind}"), kind
    assert "eth" not in (jail.proc / "net/dev").read_text()
    assert (jail.proc / "environ").read_bytes() == b""
    assert sorted(os.listdir(jail.proc / "fd")) == ["0", "1", "2"]
    assert limit(jail, "core file size") == ("0", "0")
    assert int(limit(jail, "open files")[1]) <= 2048

    devices = [name for name in ["dev/kvm"] + ([] if layout else ["dev/net/tun"]) if Path("/", name).exists()]
    files = ["prisoner"] + ([] if layout else ["prisoner.pid", "run"])
    assert [name for name in tree(jail.proc / "root") if name != "dev/net"] == ["dev", *devices, *files]
    mounts = {line.split()[4]: line.split()[5] for line in (jail.proc / "mountinfo").read_text().splitlines()}
    assert set(mounts) <= {"/", "/prisoner", "/dev", "/dev/kvm", "/dev/net/tun"}
    assert [path for path, flags in mounts.items() if flags.startswith("rw")] == ([] if layout else ["/"])
    assert [path for path, flags in mounts.items() if "noexec" not in flags] == ["/prisoner"]
    assert jail.finish() == 0
    assert caller.leftovers() == []


@either_root
def test_nothing_outside_can_be_opened_signalled_or_connected_to(caller, layout):
    secret = caller.folder / "secret"
    secret.write_text("x")
    bystander = caller.spawn(["cat"])
    with socket.socket(socket.AF_UNIX) as named, socket.socket(socket.AF_UNIX) as abstract:
        named.bind(str(caller.folder / "socket"))
        abstract.bind(f"\0{caller.folder}")
        named.listen()
        abstract.listen()
        jail = caller.start(*layout)
        for path in (secret, f"/../../..{secret}", "../../../../secret", "/proc/self"):
            assert open_inside(jail, path) == -errno.ENOENT
            assert jail.order(UNLINK, path) < 0 and jail.order(RENAME, path, "/stolen") < 0
        assert jail.order("connect", caller.folder / "socket") == -errno.ENOENT
        assert jail.order("connect", f"@{caller.folder}") == -errno.ECONNREFUSED
    for pid in (bystander.pid, jail.supervisor.pid):
        assert jail.order(TGKILL, pid, pid, int(signal.SIGUSR1)) == -errno.ESRCH
    assert open_inside(jail, "/prisoner", os.O_WRONLY) < 0
    assert open_inside(jail, "/dev/new", CREATE) == -errno.EROFS
    assert (bystander.poll(), secret.read_text()) == (None, "x")


VIOLATIONS = {
    "an IPv4 socket": (SOCKET, int(socket.AF_INET), 1, 0),
    "an IPv6 socket": (SOCKET, int(socket.AF_INET6), 1, 0),
    "a netlink socket": (SOCKET, int(socket.AF_NETLINK), 3, 0),
    "a vsock socket": (SOCKET, int(socket.AF_VSOCK), 1, 0),
    "fork": (FORK,),
    "fork by clone": (CLONE, int(signal.SIGCHLD), 0),
    "a second exec": (EXECVE, "/prisoner", 0, 0),
    "exec by descriptor": (EXECVEAT, AT_FDCWD, "/prisoner", 0, 0, 0),
    "executable memory": (MMAP, 0, 4096, 5, 0x22, -1, 0),
    "making memory executable": (MPROTECT, 0, 4096, 7),
    "clearing the death signal": (PRCTL, 1, 0),
    "the same behind high bits": (PRCTL, 1 << 32 | 1, 0),
    "typing into a terminal": (IOCTL, 0, 0x5412, "x"),
    "kill": (KILL, 1, 0),
    "a signal by way of a descriptor's owner": (FCNTL, 0, 8, 1),
    "a process by descriptor": (PIDFD_OPEN, 1, 0),
    "a file by its handle": (OPEN_BY_HANDLE, 0, 0, 0),
    "ptrace": (PTRACE, 0),
    "setuid": (SETUID, 0),
    "mount": (MOUNT, "none", "/", "tmpfs", 0, 0),
    "chroot": (CHROOT, "/dev"),
    "a user namespace": (UNSHARE, 0x1000_0000),
    "io_uring": (IO_URING_SETUP, 1, 0),
    "the x32 ABI": (0x4000_0000 | GETPID,),
}


def test_each_violation_kills(caller):
    for name, order in VIOLATIONS.items():
        jail = caller.start("--sealed")
        assert jail.order("thread") == 0
        assert (jail.order(*order), jail.wait()) == (None, 128 + signal.SIGSYS), name
    # 20 is i386's getpid and x86-64's writev, so both are allowed. A kernel without that ABI faults.
    jail = caller.start("--sealed")
    assert jail.order("i386", 20) is None
    assert jail.wait() - 128 in (signal.SIGSYS, signal.SIGSEGV)
    assert caller.leftovers() == []


def test_ordinary_work_goes_on_under_the_filter(caller):
    jail = caller.start("--sealed")
    assert jail.order("allocate", 32) == 32
    assert jail.order(CLONE3, 0, 0) == -errno.ENOSYS
    assert jail.order(SOCKET, int(socket.AF_UNIX), 1, 0) == 3
    assert (jail.order(EXIT_GROUP, 7), jail.wait()) == (None, 7)
    jail = caller.start("--sealed")
    assert jail.order("abort") is None
    assert jail.wait() > 128


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_signals_reach_the_program_or_end_it(caller, number):
    jail = caller.start()
    assert jail.order("catch", int(number)) == 0
    jail.supervisor.send_signal(number)
    assert jail.wait() == number
    jail = caller.start()
    jail.supervisor.send_signal(number)
    assert jail.wait() == 128 + number
    assert caller.leftovers() == []


def test_the_program_dies_with_its_supervisor_at_any_moment(caller):
    jail = caller.start("--", "linger")
    jail.supervisor.kill()
    wait_until(lambda: has_ended(jail.pid), "the program to die")
    for round_number in range(60):
        supervisor = caller.jailer("--sealed", "--", "linger", name=f"round-{round_number}")
        children = Path(f"/proc/{supervisor.pid}/task/{supervisor.pid}/children")
        pid_file = caller.root(f"round-{round_number}") / "prisoner.pid"
        while not pid_file.exists() and not (round_number % 2 and children.exists() and children.read_text()):
            assert supervisor.poll() is None
        supervisor.kill()
        supervisor.communicate(timeout=TIMEOUT)  # a survivor would hold the pipes open


def test_closing_the_lifeline_ends_everything(caller):
    theirs, ours = os.pipe()
    jail = caller.start("--lifeline-fd", theirs, "--", "linger", pass_fds=[theirs])
    os.write(ours, b"only closing counts")
    assert sorted(os.listdir(jail.proc / "fd")) == ["0", "1", "2"]
    assert jail.supervisor.poll() is None
    os.close(ours)
    assert jail.wait() == 128 + signal.SIGKILL
    assert has_ended(jail.pid)
    assert caller.jailer("--lifeline-fd", theirs, "--", "linger", pass_fds=[theirs]).wait(TIMEOUT) == 137
    os.close(theirs)
    assert caller.leftovers() == []


def test_the_program_is_stopped_while_a_descriptor_is_readable(caller):
    event = os.eventfd(0)
    jail = caller.start("--stop-fd", event, pass_fds=[event])
    assert sorted(os.listdir(jail.proc / "fd")) == ["0", "1", "2"]
    for _ in range(2):
        assert jail.order("allocate", 1) == 1
        os.eventfd_write(event, 1)
        wait_until(lambda: is_stopped(jail.pid), "the program to be stopped")
        os.eventfd_read(event)
    assert jail.finish() == 0
    os.close(event)
    assert "descriptor 99 is not open" in caller.refusal("--stop-fd", 99)
    assert "--stop-fd needs the supervisor" in caller.refusal("--stop-fd", 0, "--daemonize")


def test_a_kept_descriptor_belongs_to_the_program_alone(caller):
    ours, theirs = os.pipe()
    jail = caller.start("--sealed", "--keep-fd", theirs, pass_fds=[ours, theirs])
    os.close(theirs)
    assert sorted(map(int, os.listdir(jail.proc / "fd"))) == [0, 1, 2, theirs]
    assert (jail.order(WRITE, theirs, "hello", 5), jail.order(CLOSE, theirs)) == (5, 0)
    with open(ours) as pipe:
        assert pipe.read() == "hello"


@either_root
def test_binds_are_read_only(caller, layout):
    data = caller.folder / "data"
    data.mkdir()
    (data / "disk").write_text("content")
    data.chmod(0o777)
    (data / "disk").chmod(0o666)
    jail = caller.start(*layout, "--bind", "data/disk:/drives/a/disk", "--bind", f"{data}:all")
    for path in ("/drives/a/disk", "/all/disk"):
        assert Path(f"{jail.proc}/root{path}").read_text() == "content"
        assert open_inside(jail, path) > 0
        assert open_inside(jail, path, os.O_RDWR) == -errno.EROFS
    assert open_inside(jail, "/all/new", CREATE) == -errno.EROFS
    assert jail.finish() == 0
    assert caller.leftovers() == []


def test_only_an_unsealed_root_is_writable_and_its_files_stay(caller):
    jail = caller.start("--sealed")
    assert open_inside(jail, "/snapshot", CREATE) == jail.order("bind", "/api.sock") == -errno.EROFS
    assert jail.finish() == 0
    jail = caller.start("--resource-limit", "fsize=4", "--resource-limit", "no-file=9")
    assert limit(jail, "open files") == ("9", "9")
    assert jail.order(WRITE, open_inside(jail, "/snapshot", CREATE), "too-long", 8) == 4
    assert jail.order("bind", "/api.sock") == 0
    assert jail.finish() == 0
    assert tree(jail.root) == ["api.sock", "snapshot"]


def plant(caller):
    """A jail that an earlier prisoner has had, and a file outside for its links to aim at."""
    caller.root().mkdir(parents=True)
    victim = caller.folder / "outside" / "victim"
    victim.parent.mkdir()
    victim.write_text("untouched")
    for path in (*caller.base.rglob("*"), victim.parent, victim):
        os.chown(path, caller.uid, caller.gid)
    return victim


@pytest.mark.parametrize("name", ["dev", "prisoner", "drives", "."])
def test_a_planted_symlink_is_refused(caller, name):
    victim = plant(caller)
    link = caller.root() / name
    if name == ".":
        link.rmdir()
    link.symlink_to(victim if name == "prisoner" else victim.parent)
    assert str(caller.root()) in caller.refusal("--bind", "prisoner:/drives/disk")
    assert (tree(victim.parent), victim.read_text()) == (["victim"], "untouched")
    assert victim.parent.stat().st_uid == caller.uid


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_nothing_is_written_through_a_planted_link(caller, link):
    victim = plant(caller)
    link(victim, caller.root() / "prisoner.pid")
    os.link(victim, caller.root() / "prisoner")
    assert caller.start().finish() == 0
    assert (victim.read_text(), victim.stat().st_uid) == ("untouched", caller.uid)


def test_named_namespaces_are_joined(caller):
    holder = caller.spawn(["unshare", "--user", "--map-root-user", "--net", "sh", "-c", "echo; exec cat"])
    holder.stdout.readline()
    names = f"/proc/{holder.pid}/ns"
    with open(f"{names}/net") as net:
        by_fd = f"/proc/self/fd/{net.fileno()}"
        jail = caller.start(
            "--sealed", "--userns", f"{names}/user", "--netns", by_fd, pass_fds=[net.fileno()]
        )
    for kind in ("user", "net"):
        assert os.readlink(jail.proc / "ns" / kind) == os.readlink(f"{names}/{kind}")
    status = process_status(jail.pid)
    assert int(status["CapPrm"], 16) == int(status["CapBnd"], 16) == 0
    assert "0" not in status["Uid"].split()
    jail.supervisor.kill()
    wait_until(lambda: has_ended(jail.pid), "the program to die")


def test_a_daemon_outlives_the_jailer(caller):
    jailer = caller.jailer("--daemonize", "--new-pid-ns", "--", "linger")
    assert (*jailer.communicate(timeout=TIMEOUT), jailer.returncode) == ("", "", 0)
    pid = int((caller.root() / "prisoner.pid").read_text())
    try:
        assert [os.readlink(f"/proc/{pid}/fd/{fd}") for fd in range(3)] == ["/dev/null"] * 3
        assert process_status(pid)["Seccomp"] == "2"
    finally:
        os.kill(pid, signal.SIGKILL)


def test_jails_come_and_go_side_by_side(caller):
    first, second = caller.start(), caller.start(name="two")
    assert (process_status(first.pid)["Uid"] != process_status(second.pid)["Uid"]) == (caller.uid == 0)
    assert "a jail with this id is running" in caller.refusal()
    assert (first.root / "prisoner.pid").read_text() == str(first.pid)
    assert (second.finish(), first.finish()) == (0, 0)
    crowd = [caller.jailer("--sealed", name=f"crowd-{n}", stdin=subprocess.DEVNULL) for n in range(40)]
    assert [(jailer.stderr.read(), jailer.wait()) for jailer in crowd] == [("", 0)] * 40
    assert caller.leftovers() == []


def test_a_huge_descriptor_limit_is_cut_down(caller):
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)

    def occupy_the_last_descriptor():
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        os.dup2(0, min(hard, 1 << 20) - 1)

    jail = caller.start(preexec_fn=occupy_the_last_descriptor, close_fds=False)
    assert sorted(os.listdir(jail.proc / "fd")) == ["0", "1", "2"]
    assert limit(jail, "open files") == (str(min(hard, 2048)),) * 2


def test_a_failure_is_one_line_and_leaves_nothing(caller):
    folder = os.open(caller.folder, os.O_RDONLY)
    for options, words in [
        (["--id", "a\nb"], "letters, digits and hyphens"),
        (["--exec-file", "missing"], "cannot find missing"),
        (["--exec-file", "/bin/true"], "statically linked"),
        (["--exec-file", "/etc/passwd"], "permission denied"),
        (["--exec-file", "/etc"], "not a file"),
        (["--uid", "0"], "root"),
        (["--bind", "missing:/a"], "cannot find missing"),
        (["--sealed", "--bind", "missing:/a"], "cannot find missing"),
        (["--netns", "/dev/null"], "cannot join the network namespace"),
        (["--userns", "/dev/null"], "cannot join the user namespace"),
        (["--keep-fd", 99], "descriptor 99 is not open"),
        (["--keep-fd", folder], "leads out of the jail"),
        (["--lifeline-fd", folder], "a pipe or a socket"),
        (["--resource-limit", f"no-file={2**40}"], "cannot set the no-file limit"),
        (["--parent-cgroup", "mayfly-no-such-cgroup"], "cgroup"),
    ]:
        assert words in caller.refusal(*options, pass_fds=[folder]), options
        assert caller.leftovers() == [], options
    os.close(folder)
