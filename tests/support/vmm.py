"""Drives mayfly-vmm through its API, and builds the guests that it boots."""

import ctypes
import fcntl
import functools
import http.client
import json
import os
import select
import shutil
import socket
import struct
import subprocess
import tempfile
from pathlib import Path

import pytest

from support import BIN, BUILD, CHECKOUT, PRIVATE, TIMEOUT, wait_until

BOOT_ARGS = "console=ttyS0 quiet pci=off"
SHELL_PORT, ECHO_PORT, CHURN_PORT = 1000, 1001, 1002
FUTEX, EPOLL_WAIT = 202, 232

libc = ctypes.CDLL(None, use_errno=True)


def checked(result):
    assert result >= 0, os.strerror(ctypes.get_errno())
    return result


@functools.cache
def _local_folder():
    return tempfile.TemporaryDirectory(prefix="vmm-")


@functools.cache
def local(path):
    """A copy on local storage, since the emulated host's shared folders are slow."""
    return Path(shutil.copy(path, _local_folder().name))


@functools.cache
def kernel(name="vmlinux"):
    if (PRIVATE / name).exists():
        return local(PRIVATE / name)
    folder = subprocess.check_output([CHECKOUT / "guest-kernel-config/build"], text=True).strip()
    return local(Path(folder, name))


@functools.cache
def initramfs(modules=()):
    """The test guest and busybox. The guest loads the modules in this order."""
    root = Path(tempfile.mkdtemp(dir=_local_folder().name))
    for folder in ("bin", "dev", "proc", "sys", "modules"):
        (root / folder).mkdir()
    shutil.copy(BUILD / "tests/unit/vmm/test_guest", root / "guest")
    shutil.copy("/bin/busybox", root / "bin")
    (root / "init").symlink_to("guest")
    for number, module in enumerate(modules):
        shutil.copy(module, root / "modules" / f"{number:02}")
    names = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
    archive = root.with_suffix(".cpio")
    with archive.open("wb") as out:
        command = ["/bin/busybox", "cpio", "-o", "-H", "newc"]
        subprocess.run(command, input=names.encode(), stdout=out, cwd=root, check=True)
    return archive


def make_disk(path, content=b"", size=1 << 20):
    path.write_bytes(content)
    os.truncate(path, max(size, len(content)))
    return path


class SlowDisk:
    """Every read of the file waits until release(): fanotify asks for a permission that never comes."""

    def __init__(self, path):
        class_content, mark_add, access_permission, at_cwd = 4, 1, 0x20000, -100
        self.group = checked(libc.fanotify_init(class_content | 1, os.O_RDONLY))  # 1 is close-on-exec
        checked(
            libc.fanotify_mark(self.group, mark_add, ctypes.c_uint64(access_permission), at_cwd, bytes(path))
        )

    def wait_for_a_read(self):
        assert select.select([self.group], [], [], TIMEOUT)[0]

    def release(self):
        os.close(self.group)


def open_tap(name):
    tunsetiff, tap_with_header = 0x400454CA, 0x5002
    tap = open("/dev/net/tun", "r+b", buffering=0)
    fcntl.ioctl(tap, tunsetiff, struct.pack("16sH22x", name.encode(), tap_with_header))
    return tap


def listen(path):
    Path(path).unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(path))
    listener.listen()
    listener.settimeout(TIMEOUT)
    return listener


def connect(path):
    client = socket.socket(socket.AF_UNIX)
    client.settimeout(TIMEOUT)
    client.connect(str(path))
    return client


def listens(path):
    with socket.socket(socket.AF_UNIX) as client:
        return client.connect_ex(str(path)) == 0


def read_to_end(stream):
    return b"".join(iter(lambda: stream.recv(1 << 16), b""))


def read_response(client):
    """The status and the parsed body."""
    response = http.client.HTTPResponse(client)
    response.begin()
    body = response.read()
    return response.status, json.loads(body) if body else None


class Api:
    """One connection to a VMM's API."""

    def __init__(self, path):
        self.api = connect(path)

    def last_words(self):
        return ""

    def send(self, method, path, body=None):
        """An open file or a socket anywhere in the body is passed as a descriptor, and closed."""
        files = []

        def name_of(value):
            if isinstance(value, Path):
                return str(value)
            files.append(value)
            return f"fd:{len(files) - 1}"

        text = "" if body is None else json.dumps(body, default=name_of)
        message = f"{method} {path} HTTP/1.1\r\nContent-Length: {len(text)}\r\n\r\n{text}"
        socket.send_fds(self.api, [message.encode()], [file.fileno() for file in files])
        for file in files:
            file.close()

    def request(self, method, path, body=None):
        self.send(method, path, body)
        try:
            return read_response(self.api)
        except ConnectionError:
            pytest.fail(f"the VMM ended during {method} {path}: {self.last_words()}")

    def get(self, path):
        status, answer = self.request("GET", path)
        assert status == 200, answer
        return answer

    def put(self, path, **body):
        status, answer = self.request("PUT", path, body)
        assert status == 204, answer

    def patch(self, path, **body):
        status, answer = self.request("PATCH", path, body)
        assert status == 204, answer

    def refusal(self, method, path, **body):
        status, answer = self.request(method, path, body)
        assert status == 400
        return answer["fault_message"]


class Vmm(Api):
    """One VMM process. In a jail that holds only /dev/kvm, every file must go in as a descriptor."""

    def __init__(self, folder, *arguments, jailed=False, **streams):
        self.folder = folder
        self.vsock_path = folder / "vsock"
        self.console_path = folder / "console"
        with listen(folder / "api") as listener, self.console_path.open("wb") as console:
            fd = listener.fileno()
            command = [local(BIN / "mayfly-vmm")]
            if jailed:
                command = [local(BIN / "mayfly-jailer"), "--exec-file", *command, "--id", "test", "--sealed"]
                command += ["--uid", "auto", "--gid", "auto", "--chroot-base-dir", folder]
                command += ["--keep-fd", str(fd), "--"]
            streams = {"stdin": subprocess.DEVNULL, "stdout": console, "stderr": subprocess.PIPE} | streams
            self.process = subprocess.Popen(
                [*command, "--api-sock", f"fd:{fd}", *arguments], pass_fds=[fd], cwd=folder, **streams
            )
        self.jailed = jailed
        super().__init__(folder / "api")

    def last_words(self):
        return f"{self.wait()}\n{self.console()}"

    @property
    def pid(self):
        if self.jailed:
            return int((self.folder / "mayfly-vmm/test/root/mayfly-vmm.pid").read_text())
        return self.process.pid

    def add_drive(self, name, backing, **more):
        self.put(
            f"/drives/{name}", **{"drive_id": name, "path_on_host": backing, "is_root_device": False} | more
        )

    def start(self, args="", *, image=None, initrd=None, vcpus=1, memory=64, **machine):
        self.put("/machine-config", vcpu_count=vcpus, mem_size_mib=memory, **machine)
        self.put(
            "/boot-source",
            kernel_image_path=(image or kernel()).open("rb"),
            initrd_path=(initrd or initramfs()).open("rb"),
            boot_args=f"{BOOT_ARGS} {args}",
        )
        self.put("/actions", action_type="InstanceStart")

    def boot(self, args="", **shape):
        """Starts the test guest with a vsock, and waits until it serves."""
        self.put("/vsock", guest_cid=3, uds_path=listen(self.vsock_path) if self.jailed else "vsock")
        self.start(args, **shape)
        self.wait_for_console("READY")

    def save(self, name):
        """Pauses, and returns the paths of the state file and the memory file."""
        state, memory = paths = [self.folder.parent / f"{name}.{kind}" for kind in ("state", "memory")]
        if self.jailed:
            state, memory = state.open("xb"), memory.open("xb")
        self.patch("/vm", state="Paused")
        self.put("/snapshot/create", snapshot_path=state, mem_file_path=memory)
        return paths

    def load(self, snapshot, **more):
        state, memory = snapshot
        body = {
            "snapshot_path": state.open("rb"),
            "mem_backend": {"backend_type": "File", "backend_path": memory.open("rb")},
            "vsock_override": {"uds_path": listen(self.vsock_path)},
            "resume_vm": True,
        }
        self.put("/snapshot/load", **body | more)

    def console(self):
        return self.console_path.read_text(errors="replace")

    def wait_for_console(self, text):
        wait_until(lambda: text in self.console() or self.process.poll() is not None, text)
        assert text in self.console(), self.last_words()

    def dial(self, port):
        stream = connect(self.vsock_path)
        stream.sendall(f"CONNECT {port}\n".encode())
        answer = b""
        while not answer.endswith(b"\n") and (byte := stream.recv(1)):
            answer += byte
        assert answer.startswith(b"OK "), self.console()
        return stream

    def run(self, line):
        """The output of a shell command in the guest."""
        with self.dial(SHELL_PORT) as stream:
            stream.sendall(line.encode() + b"\n")
            return read_to_end(stream).decode().strip()

    def complaints(self):
        """What the guest's kernel has found wrong with its machine."""
        pattern = "ACPI.*(Error|Warning)|Firmware Bug|WARNING|unchecked MSR|lockup|stall|Oops|I/O error"
        return self.run(f"dmesg | grep -E '{pattern}'").splitlines()

    def wait(self):
        """The exit status and stderr."""
        _, errors = self.process.communicate(timeout=TIMEOUT)
        return self.process.returncode, (errors or b"").decode()

    def threads(self):
        """Each thread's /proc status, by its name."""
        tasks = Path(f"/proc/{self.pid}/task").glob("*/status")
        found = [dict(line.split(":", 1) for line in task.read_text().splitlines()) for task in tasks]
        return {
            status["Name"].strip(): {key: value.strip() for key, value in status.items()} for status in found
        }

    def waits_in(self, thread, call):
        """Whether the thread sleeps in the system call of this number."""
        task = Path(f"/proc/{self.pid}/task", self.threads()[thread]["Pid"])
        return (task / "syscall").read_text().split()[0] == str(call)

    def stop(self):
        self.api.close()
        if self.process.poll() is None:
            self.process.terminate()
            self.wait()


@pytest.fixture
def private_network():
    """Puts the test, and what it starts, in a network namespace with no uplink."""
    clone_newnet = 0x4000_0000
    with open("/proc/thread-self/ns/net") as before:
        checked(libc.unshare(clone_newnet))
        yield
        checked(libc.setns(before.fileno(), clone_newnet))


@pytest.fixture
def work():
    """A folder whose path is short enough for sockets."""
    with tempfile.TemporaryDirectory(prefix="vmm-") as folder:
        yield Path(folder)


@pytest.fixture
def spawn(work):
    """Starts VMMs, each in a folder of its own under `work`."""
    started = []

    def start(*arguments, **options):
        folder = work / str(len(started))
        os.mkdir(folder)
        started.append(Vmm(folder, *arguments, **options))
        return started[-1]

    yield start
    for vmm in started:
        vmm.stop()
