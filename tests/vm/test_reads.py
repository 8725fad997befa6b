"""The log has each mounted file that a guest read, however it did so, and no other."""

import json

import pytest
from support import wait_until
from support.cli import mayfly
from support.site import Site
from support.working_set import shell

NAMES = "small left right mapped raw moved/a moved/b chmodded linked gone replaced appended refreshed later"
CRASH = "python3 -Sc 'import ctypes; ctypes.CDLL(None).reboot(0x1234567)'"
READ_RAW = """
import mmap, os
disk = os.open("/dev/vdc", os.O_RDONLY | os.O_DIRECT)
block = mmap.mmap(-1, 4096)
os.preadv(disk, [block], {offset})
print(block.readline().decode(), end="")
"""


def reads_of(cli, box):
    """Each path, with "?" if it is not certain and "^" if it is inherited."""
    records = map(json.loads, cli("log", "--json", "--event=file_read", box).stdout.splitlines())
    marks = {"certain": "?", "inherited": "^"}
    return sorted(
        one["path"].removeprefix("/w/") + "".join(mark for key, mark in marks.items() if key in one)
        for one in records
    )


def fill(source):
    (source / "moved").mkdir()
    for name in NAMES.split():
        (source / name).write_text(f"text of {name}\n")
    (source / "other name").hardlink_to(source / "linked")


@pytest.mark.parametrize(
    "is_remote", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["local", "remote"]
)
def test_every_read_is_logged_and_nothing_else(is_remote):
    with Site(is_remote, has_vms=True) as site:
        fill(site.source)
        box = site.create()
        site.sh(
            box,
            """ls -lR >/dev/null; stat left; true <right; mv moved renamed; chmod 600 chmodded
            mv linked relinked; rm gone; echo new >replaced
            tr a-z A-Z </etc/passwd | head -c $(stat -c %s right) >new; touch -r right new; mv new right""",
        )
        for _ in range(2):
            site.cli("sync", box)
        site.cli("diff", box)
        site.sh(box, "true")
        assert reads_of(site.cli, box) == []
        assert site.files()["relinked"] == site.files()["other name"] == "text of linked"

        disks = (
            path.read_bytes()
            for path in site.cli.cache.glob("mounts/*/disk")
            if path.stat().st_size < 1 << 20
        )
        offset = max(disk.find(b"text of raw") for disk in disks)
        mapped = "f = open('mapped'); import mmap; mmap.mmap(f.fileno(), 0, prot=mmap.PROT_READ)[0]"
        script = mapped + READ_RAW.format(offset=offset)
        assert site.cli("exec", box, "python3", "-Sc", script).stdout == "text of raw\n"
        site.sh(box, "cat small renamed/a; echo more >>appended")
        assert reads_of(site.cli, box) == ["appended", "mapped", "moved/a", "raw", "small"]
        site.cli("cp", f"{box}:/w/chmodded", "out")
        certain = ["appended", "chmodded", "mapped", "moved/a", "raw", "small"]
        assert reads_of(site.cli, box) == certain

        (site.source / "refreshed").write_text("the host's\n")
        site.cli("refresh", box)
        site.cli("cp", "p/left", f"{box}:/tmp/given")
        parents = sorted([*certain, "refreshed?", "/tmp/given?"])
        copy = site.cli("fork", box).stdout.strip()
        site.cli("pause", box)
        site.cli("resume", box)
        for one in box, copy:
            site.sh(one, "cat small refreshed later")
        assert reads_of(site.cli, copy) == sorted(["later", *(path + "^" for path in parents)])
        site.cli("rm", "--abandon", box, copy, status=None)
        assert reads_of(site.cli, box) == sorted(["later", *parents])


def test_a_guest_cannot_take_its_reads_with_it(mayfly):
    shell(mayfly, "mkdir p; echo secret >p/key; echo other >p/other; echo one >single")
    mayfly.sh(f"cat /w/key /one; {CRASH}", "-v", "p:/w", "-v", "single:/one", status=125)
    assert reads_of(mayfly, "") == ["/one", "key"]


def test_a_read_after_the_last_command_is_logged_at_the_end():
    with Site(False, has_vms=True) as site:
        fill(site.source)
        box = site.create()
        site.sh(box, f"(until [ -s /tmp/go ]; do sleep 0.1; done; cat later; {CRASH}) >/dev/null 2>&1 &")
        site.cli("cp", "p/left", f"{box}:/tmp/go", status=None)
        wait_until(lambda: site.cli("log", "--json", "--event=end", box).stdout, "the sandbox's end")
        assert reads_of(site.cli, box) == ["/tmp/go?", "later"]


def test_an_index_that_mayfly_rewrote_is_no_certain_read(mayfly):
    shell(mayfly, "git init -q p; cd p; echo a >a; git add a")
    mayfly("run", "-v", "p:/w", "-u", "nobody", "true")
    assert reads_of(mayfly, "") == [".git/index?"]
