"""What runs in Docker runs in a guest: the kernel's features and settings, and the expected files."""

import tarfile

import pytest
from support import CHECKOUT
from support.cli import mayfly
from support.guests import use_images


def limits_hit(mayfly):
    return [record["limit"] for record in mayfly.records("limit")]


def test_inode_numbers_are_small_distinct_and_lasting(mayfly):
    (mayfly.cwd / "src/folder").mkdir(parents=True)
    for name in "abc":
        (mayfly.cwd / "src/folder" / name).write_text(name)
    script = """set -e
        list() { find /src /etc/apt /etc/hosts /etc/passwd /new -exec stat -c '%d %i %n' {} + | sort; }
        touch /src/new /new; list >/dev/shm/before
        echo more | tee -a /src/folder/a /etc/passwd >/dev/null; sync; echo 3 >/proc/sys/vm/drop_caches
        list | cmp - /dev/shm/before; cat /dev/shm/before"""
    files = [line.split() for line in mayfly.sh(script, "-v", "src:/src:rw").stdout.splitlines()]
    assert len(files) > 15 and max(int(number) for _, number, _ in files) < 2**32
    assert len({(device, number) for device, number, _ in files}) == len(files)
    # A mount is one device, or `du -x` and `tar --one-file-system` would leave its files out.
    assert len({(device, path.startswith("/src")) for device, _, path in files}) == 2


def test_an_image_stored_in_format_1_has_small_inode_numbers(mayfly):
    mayfly.home.mkdir(mode=0o700)
    with tarfile.open(CHECKOUT / "tests/fixtures/image-store-v1.tar.gz") as store:
        store.extractall(mayfly.home)
    flags = ["--image=old", "--cold", "-v", "/bin/busybox:/busybox", "--entrypoint", "/busybox"]
    numbers = mayfly("run", *flags, "sh", "-c", "/busybox stat -c %i / /etc /etc/*").stdout.split()
    assert len(numbers) > 4 and max(map(int, numbers)) < 2**32


@pytest.mark.parametrize(
    "first, mode, status, said",
    [
        ("exit 3\n", 0o755, 126, "exec format error (it has no #! line"),
        ("#!/bin/sh\r\nexit 3\r\n", 0o755, 127, "its interpreter is not in the image"),
        ("#!/bin/sh\nexit 3\n", 0o644, 0, ""),
    ],
)
def test_the_first_executable_on_the_path_decides(mayfly, first, mode, status, said):
    (mayfly.cwd / "bin").mkdir()
    (mayfly.cwd / "bin/true").write_bytes(first.encode())
    (mayfly.cwd / "bin/true").chmod(mode)
    done = mayfly(
        "run", "-v", "bin:/first", "-e", "PATH=/none:/etc/passwd:/first:/bin", "true", status=status
    )
    assert said in done.stderr


IO_URING = """
import ctypes, mmap, struct
libc, parameters = ctypes.CDLL(None), ctypes.create_string_buffer(120)
ring = libc.syscall(425, 1, parameters)
tail, array = struct.unpack_from("4xI16xI", parameters, 40)
queue, entries = mmap.mmap(ring, array + 4), mmap.mmap(ring, 64, offset=0x10000000)
text, write = ctypes.create_string_buffer(b"works\\n"), 23
struct.pack_into("B3xiqQI", entries, 0, write, 1, -1, ctypes.addressof(text), 6)
struct.pack_into("I", queue, tail, 1)
assert libc.syscall(426, ring, 1, 1, 1, None, None) == 1
"""

LANDLOCK = """
import ctypes, struct
libc, write_file, no_new_privs = ctypes.CDLL(None), 2, 38
open("/tmp/f", "w")
rules = libc.syscall(444, struct.pack("Q", write_file), 8, 0)
assert libc.prctl(no_new_privs, 1, 0, 0, 0) == 0 and libc.syscall(446, rules, 0) == 0
try:
    open("/tmp/f", "w")
except PermissionError:
    print("works")
"""

F_NOTIFY = """
import fcntl, os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGIO])
fcntl.fcntl(os.open("/tmp", os.O_RDONLY), fcntl.F_NOTIFY, fcntl.DN_CREATE)
open("/tmp/f", "w")
print("works" if signal.sigtimedwait([signal.SIGIO], 60) else "no signal")
"""

INOTIFY = """
import ctypes, os
libc, watches = ctypes.CDLL(None), set()
paths = [b"/dev/shm/%d" % number for number in range(100)]
for path in paths:
    os.mknod(path)
for _ in range(160):
    group = libc.inotify_init()
    watches |= {(group, libc.inotify_add_watch(group, path, 2)) for path in paths}
print("works" if len(watches) == 16000 and min(map(min, watches)) > 0 else "refused")
"""

ORDINARY_USER = """
import resource, socket
socket.create_server(("", 80))
ping = socket.socket(socket.AF_INET, socket.SOCK_DGRAM, socket.IPPROTO_ICMP)
ping.sendto(b"\\x08" + bytes(7) + b"works", ("127.0.0.1", 0))
open("/dev/fuse", "wb"), open("/dev/net/tun", "wb"), open("/dev/mqueue/queue", "w")
assert resource.getrlimit(resource.RLIMIT_NPROC) == (-1, -1)
assert socket.getservbyname("https") == 443 and "overlay / " in open("/etc/mtab").read()
print(ping.recv(100)[8:].decode())
"""


@pytest.mark.parametrize("program", ["IO_URING", "LANDLOCK", "F_NOTIFY", "INOTIFY", "ORDINARY_USER"])
def test_system_calls(mayfly, program):
    assert mayfly("run", "-u", "nobody", "python3", "-Sc", globals()[program]).stdout == "works\n"


TOOLS = {
    "32-bit": """/usr/lib32/ld-linux.so.2 /usr/lib32/libc.so.6 | grep -q '^GNU C Library'
        echo works""",
    "fuse": """mkdir /a /b; bindfs /a /b; echo works >/b/f; grep -q ' /b fuse' /proc/mounts; cat /a/f""",
    "acl": """for file in /tmp/f /dev/shm/f /src/f; do
            echo works >$file; chmod 600 $file; setfacl -m u:nobody:r $file
        done
        setpriv --reuid=nobody cat /tmp/f /dev/shm/f /src/f | uniq""",
    "binfmt_misc": """mount -t binfmt_misc none /mnt; echo ':text:E::text::/bin/cat:' >/mnt/register
        echo works >/a.text; chmod +x /a.text; /a.text""",
    "core dumps": """cd /tmp; ulimit -c unlimited; sh -c 'kill -ABRT $$' || test -s core
        echo works""",
    "loop": """mkdir /a; echo works >/a/f; mke2fs -q -t ext4 -d /a /disk 4M >/dev/null
        mount -o loop /disk /mnt; cat /mnt/f""",
    "nftables": """ip link add bridge type bridge; ip link add near type veth peer name far
        nft 'table ip t { chain c { type nat hook output priority 0; tcp dport 1 redirect to 2; }; }'
        perl -MIO::Socket -e '$server = IO::Socket::INET->new(LocalPort => 2, Listen => 1);
            print "works\\n" if IO::Socket::INET->new("127.0.0.1:1")'""",
}


@pytest.mark.parametrize("tool", TOOLS)
def test_tools(mayfly, tool):
    use_images(mayfly, "build")
    (mayfly.cwd / "src").mkdir()
    done = mayfly.sh("set -e\n" + TOOLS[tool], "--image=tools", "-v", "src:/src:rw", "--discard")
    assert done.stdout == "works\n"


def test_settings_and_devices_are_those_of_the_manual(mayfly):
    settings = {
        "vm/overcommit_memory": 1,
        "vm/max_map_count": 1 << 20,
        "fs/inotify/max_user_watches": 1 << 20,
        "fs/inotify/max_user_instances": 8192,
        "kernel/pid_max": 1 << 22,
        "kernel/threads-max": 1 << 22,
    }
    script = f"cd /proc/sys; cat {' '.join(settings)}; ulimit -Sn; ulimit -Hn; echo /dev/*"
    *values, listing = mayfly.sh(script).stdout.splitlines()
    assert list(map(int, values)) == [*settings.values(), 1 << 16, 1 << 20]
    devices = {path.removeprefix("/dev/") for path in listing.split()}
    dockers = "fd full mqueue null ptmx pts random shm stderr stdin stdout tty urandom zero"
    assert set(dockers.split()) <= devices and "vsock" not in devices


def test_one_allocation_past_the_memory_is_killed_when_touched(mayfly):
    program = (
        "import mmap; area = mmap.mmap(-1, 1 << 30, mmap.MAP_PRIVATE); print('mapped'); b'x' * (1 << 30)"
    )
    done = mayfly("run", "--memory", "96M", "python3", "-uSc", program, status=137)
    assert done.stdout == "mapped\n" and "the task ran out of memory" in done.stderr
    assert limits_hit(mayfly) == ["memory"]


def test_running_out_of_inodes_is_named(mayfly):
    done = mayfly(
        "run", "--disk", "16M", "perl", "-e", '1 while open F, ">/tmp/" . $n++; die "$!"', status=28
    )
    assert "the task ran out of inodes" in done.stderr and "filled" not in done.stderr
    assert limits_hit(mayfly) == ["disk"]


def test_a_task_sees_its_limits_and_may_set_tighter_ones(mayfly):
    script = """cd /sys/fs/cgroup; cat /proc/self/cgroup cgroup.controllers pids.max memory.max
        echo +memory +pids >cgroup.subtree_control; mkdir hog forker
        echo 8M >hog/memory.max; echo 1 >forker/pids.max
        sh -c 'echo 0 >hog/cgroup.procs; exec tail /dev/zero'; echo $?
        sh -c 'echo 0 >forker/cgroup.procs; true & wait'; echo $?"""
    own, controllers, pids, memory, hog, forker = mayfly.sh(script, "--pids", "77").stdout.splitlines()
    assert own.startswith("0::/") and ".." not in own and controllers == "cpuset cpu memory pids"
    assert pids == "77" and 400 << 20 < int(memory) < 512 << 20
    # Those were the task's own limits, not the sandbox's.
    assert (hog, forker) == ("137", "2") and limits_hit(mayfly) == []
