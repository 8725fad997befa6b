"""Imported and built images, as a guest sees them."""

import os
import shutil
import subprocess
from pathlib import Path

from support import CHECKOUT
from support.cli import mayfly
from support.images import (
    Images,
    awkward_layers,
    file,
    folder,
    hard_link,
    oci_image,
    symlink,
    tar,
    umoci_unpack,
)
from support.pool import Pool

BUSYBOX = file("busybox", Path("/bin/busybox").read_bytes(), mode=0o755)

# All but what a sandbox adds to its root. Folders' sizes, link counts and times depend on the filesystem.
DESCRIBE_TREE = """
walk() {
  find . -xdev \\( -path ./dev -o -path ./proc -o -path ./sys -o -path ./mnt -o -path './etc/host*' \\
    -o -path ./etc/resolv.conf -o -path ./etc/machine-id -o -path ./etc/mtab \\) -prune -o "$@"
}
walk -type d -exec stat -c '%n %A %u %g' {} +
walk ! -type d -exec stat -c '%N %A %u %g %h %s %Y' {} +
walk -type f -exec md5sum {} +
"""


def add_image(mayfly, layers, config=None):
    """Imports the layers as "app", and returns their layout."""
    layout = oci_image(mayfly.cwd / "app", layers, config)
    mayfly("image", "import", layout)
    return layout


def shell(script):
    return ["--cold", "--", "/busybox", "sh", "-ec", script]


def lines(done):
    return sorted(done.stdout.splitlines())


def test_an_image_of_one_static_program_runs(mayfly):
    mayfly("image", "import", "--name", "bare", "-", input=tar(BUSYBOX), text=False)
    assert mayfly("run", "--image", "bare", "--cold", "--", "/busybox", "echo", "hi").stdout == "hi\n"
    assert "no command" in mayfly("run", "--image", "bare", "--cold", status=125).stderr
    assert "the nearest is 'bare'" in mayfly("run", "--image", "bear", "--", "true", status=125).stderr


def test_the_configuration_is_honoured_as_by_docker(mayfly):
    accounts = tar(
        file("etc/passwd", b"root:x:0:0::/root:/bin/sh\napp:x:1000:1001::/home/app:/bin/sh\n"),
        file("etc/group", b"app:x:1001:\nextra:x:2000:app\n"),
        symlink("opt/bin/sh", "/busybox"),
    )
    report = 'echo "$*|$(id -u) $(id -G)|$PWD|$HOME|$A $B"'
    config = {
        "Env": ["PATH=/opt/bin", "A=image", "B=image"],
        "Entrypoint": ["sh", "-c", report, "sh"],
        "Cmd": ["from", "cmd"],
        "WorkingDir": "/not/there/yet",
        "User": "app",
    }
    add_image(mayfly, [tar(BUSYBOX), accounts], config)

    def run(*words):
        return mayfly("run", "--image", "app", "--cold", *words).stdout

    assert run() == "from cmd|1000 1001 2000|/not/there/yet|/home/app|image image\n"
    assert run("-u", "0", "-w", "/opt", "-e", "B=flag", "--", "mine") == "mine|0 0|/opt|/root|image flag\n"
    # Replacing the entrypoint drops Cmd too: busybox would not know "from".
    assert "multi-call binary" in run("--entrypoint", "/busybox")


def test_an_image_stored_in_format_1_runs(mayfly):
    shutil.unpack_archive(CHECKOUT / "tests/fixtures/image-store-v1.tar.gz", mayfly.home)
    done = mayfly("run", "--image", "old", "-v", "/bin/busybox:/busybox", *shell("/busybox cat /etc/link"))
    assert done.stdout == "from format 1\n"


def test_a_disk_of_many_pieces_is_restored_and_outlives_its_image_in_a_checkpoint(mayfly):
    add_image(mayfly, [tar(BUSYBOX), *(tar(file(f"n/{n}", b"%d\n" % n * 3000)) for n in range(40))])
    script = ["/busybox", "sh", "-c", "cat /n/* | sort -u | wc -l"]
    with Pool(mayfly) as pool:
        box = pool.create(image="app")
        mayfly("image", "rm", "app")
        saved = box("POST", "/checkpoints", status=201)
        box("DELETE")
        assert pool("POST", "/v1/run", {"from": saved["id"], "command": script})["stdout"] == "40\n"


def test_the_guest_sees_the_tree_that_umoci_unpacks(mayfly):
    layout = add_image(mayfly, [*awkward_layers(), tar(BUSYBOX)])
    unpacked = subprocess.run(
        ["/bin/busybox", "sh", "-ec", DESCRIBE_TREE],
        cwd=umoci_unpack(layout, mayfly.cwd / "bundle"),
        env={"PATH": os.defpath},
        capture_output=True,
        text=True,
        check=True,
    )
    assert len(lines(unpacked)) > 600
    assert lines(mayfly("run", "--image", "app", "-w", "/", *shell(DESCRIBE_TREE))) == lines(unpacked)


CHANGES = """
mv usr usr2; mv usr2/lib kept/lib; mv kept/deep kept/deeper; mv kept/file kept/renamed
rm -r gone doomed; mkdir gone; echo new >gone/new
echo more >>a1; echo more >>b1; rm b1; ln c1 c3
cp mnt/input copied; ln copied copied-too; ln -s nowhere link; mkfifo fifo
head -c 700000 /dev/urandom >big; chown 5:6 big kept; chmod 4700 big
echo '192.0.2.1 x' >>etc/hosts; echo new >etc/new
"""


def test_build_saves_what_the_task_made_of_the_root(mayfly):
    base = tar(
        BUSYBOX,
        folder("tmp", mode=0o1777),
        *(
            file(name, name.encode())
            for name in ("usr/lib/x", "kept/file", "kept/deep/x", "gone/old", "doomed")
        ),
        *(item for n in "abc" for item in (file(f"{n}1", b"old\n"), hard_link(f"{n}2", f"{n}1"))),
        file("etc/hosts", b"the base's\n"),
    )
    add_image(mayfly, [base], {"Env": ["KEPT=yes"], "WorkingDir": "/"})
    (mayfly.cwd / "data").mkdir()
    (mayfly.cwd / "data/input").write_text("mounted")
    build = ["image", "build", "--from", "app", "--name", "built", "-v", "./data:/mnt"]

    assert "not saved" in mayfly(*build, "-e", "A=1", *shell("echo x >x; exit 3"), status=3).stderr
    assert "built" not in mayfly("image", "ls").stdout
    made = mayfly(*build, *shell(CHANGES + DESCRIBE_TREE + "echo yes"))
    mayfly("image", "rm", "app")
    assert lines(mayfly("run", "--image", "built", *shell(DESCRIBE_TREE + "echo $KEPT"))) == lines(made)

    disk = Images(mayfly.cwd, mayfly.home).disk("built")
    root = mayfly.cwd / "root"
    subprocess.run(["fsck.erofs", f"--extract={root}", disk], check=True)
    assert (root / "a2").read_text() == (root / "b2").read_text() == "old\nmore\n"
    assert (root / "etc/hosts").read_text() == "the base's\n"
    assert sorted(os.listdir(root / "etc")) == ["hosts", "new"]
    assert not {"mnt", "proc", "sys", "dev", "doomed"} & set(os.listdir(root))
