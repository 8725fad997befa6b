"""Small disks, and write-backs that stop at a failpoint."""

import contextlib
import os
import subprocess
from pathlib import Path

from support import wait_until


@contextlib.contextmanager
def small_disk_at(folder, size):
    folder.mkdir(exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "small", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def fill_up(folder):
    """Takes all the free space, and returns the file that has it."""
    filler = folder / "filler"
    with open(filler, "wb", buffering=0) as file, contextlib.suppress(OSError):
        while True:
            file.write(b"x" * 65536)
    return filler


def children_of(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for path in lists for child in path.read_text().split()]


def stopped_writer(owner):
    """The pid of this process's mayfly-writeback, once a `stop` failpoint has stopped it."""

    def find():
        assert owner.poll() is None, owner.communicate()
        with contextlib.suppress(OSError):
            for child in children_of(owner.pid):
                if "(mayfly-writebac) T" in Path(f"/proc/{child}/stat").read_text():
                    return child
        return None

    return wait_until(find, "write-back to reach its failpoint")


def texts_in(folder):
    """Each file's name and text. A folder in it is an error."""
    return {name: (folder / name).read_text() for name in os.listdir(folder)}
