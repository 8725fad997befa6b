"""Live mounts with real guests: what depends on the guest's overlay and on its inotify."""

import pytest
from support import examples, wait_until
from support.site import Site
from support.working_set import shell

LINES = "".join(f"line {number}\n" for number in range(20))
MAPPED_WRITE = """import mmap
file = open("src/mapped", "r+b")
memory = mmap.mmap(file.fileno(), 0)
file.close()
memory[:3] = b"new"
"""


@pytest.fixture(scope="module")
def site():
    with Site(False, has_vms=True) as site:
        yield site


def test_every_kind_of_change_in_a_guest_is_noticed(site):
    shell(
        site.cli,
        "cd p; mkdir -p src/deep old; for f in a b c mapped deep/d; do echo old >src/$f; done; touch old/e",
    )
    sandbox = site.create("--live", "--user=nobody")
    site.sh(sandbox, "true")
    # Each is a command of its own, so that no other change can bring it along.
    for script, check in [
        ("echo more >>src/a", "grep -q more src/a"),
        ("echo again >>src/a", "grep -q again src/a"),
        ("chmod +x src/b", "test -x src/b"),
        ("rm src/c", "test ! -e src/c"),
        ("mv old moved", "test -e moved/e -a ! -e old"),
        ("echo later >moved/e", "grep -q later moved/e"),
        (f"python3 -c '{MAPPED_WRITE}'", "grep -q new src/mapped"),
        (f"python3 -c '{MAPPED_WRITE.replace('new', 'two')}'", "grep -q two src/mapped"),
        ("rm -r src/deep; mkdir src/deep", "test -d src/deep -a ! -e src/deep/d"),
    ]:
        site.sh(sandbox, script)
        shell(site.cli, f"cd p; {check}")
    site.cli("rm", sandbox)


def test_a_watcher_in_the_guest_sees_the_hosts_edit_and_an_open_file_is_not_replaced(site):
    (site.source / "text").write_text(LINES)
    sandbox = site.create("--live")
    script = """exec 3>>text; touch ready
        python3 -c 'import ctypes, os
libc = ctypes.CDLL(None); fd = libc.inotify_init(); libc.inotify_add_watch(fd, b".", 0x80)
open("watching", "w").close()
while b"signal" not in os.read(fd, 4096): pass'
        echo guest >&3"""
    with site.cli.start("exec", sandbox, "--", "sh", "-ec", script) as command:
        wait_until((site.source / "watching").exists, "the guest's file")
        shell(site.cli, "sed 's/line 0/host/' p/text >draft; mv draft p/text; touch p/signal")
        assert command.wait() == 0
    merged = LINES.replace("line 0", "host") + "guest\n"
    assert site.sh(sandbox, "cat text") == (site.source / "text").read_text() == merged
    site.cli("rm", sandbox)


def test_the_manuals_example(site):
    script = f"PATH=$PATH:{site.cli.program.parent}; mkdir project\n" + examples("docs/live-mounts.md")[0]
    assert shell(site.cli, script).endswith("from the host\nfrom the guest\n")
