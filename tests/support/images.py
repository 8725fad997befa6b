"""Makes container images in the shapes that other tools save them, and drives `mayfly image`."""

import contextlib
import gzip
import hashlib
import io
import json
import os
import re
import stat
import subprocess
import tarfile
import tempfile
from pathlib import Path

import pytest

from support import BIN, TIMEOUT, wait_until

OCI = "application/vnd.oci.image"
MTIME = 1_700_000_000
ZEROS = bytes(1 << 20)


def entry(name, kind, data=b"", **fields):
    info = tarfile.TarInfo(name)
    info.type, info.size, info.mtime = kind, len(data), MTIME
    info.mode = 0o755 if kind == tarfile.DIRTYPE else 0o644
    for field, value in fields.items():
        setattr(info, field, value)
    return info, data


def file(name, data=b"", **fields):
    return entry(name, tarfile.REGTYPE, data, **fields)


def folder(name, **fields):
    return entry(name, tarfile.DIRTYPE, **fields)


def symlink(name, target):
    return entry(name, tarfile.SYMTYPE, linkname=target)


def hard_link(name, target):
    return entry(name, tarfile.LNKTYPE, linkname=target)


def tar(*entries):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for info, data in entries:
            archive.addfile(info, io.BytesIO(data))
    return out.getvalue()


def digest(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


def image_config(layers, config=None, architecture="amd64"):
    rootfs = {"type": "layers", "diff_ids": [digest(layer) for layer in layers]}
    return {"architecture": architecture, "os": "linux", "config": config, "rootfs": rootfs}


class Layout:
    """An OCI layout in a folder."""

    def __init__(self, path):
        self.path = path
        (path / "blobs/sha256").mkdir(parents=True)
        (path / "oci-layout").write_text('{"imageLayoutVersion":"1.0.0"}')

    def file_of(self, descriptor):
        return self.path / "blobs" / descriptor["digest"].replace(":", "/")

    def blob(self, kind, data):
        data = data if isinstance(data, bytes) else json.dumps(data).encode()
        descriptor = {"mediaType": f"{OCI}.{kind}", "digest": digest(data), "size": len(data)}
        self.file_of(descriptor).write_bytes(data)
        return descriptor

    def image(self, layers, config=None, architecture="amd64", stored=None):
        """`stored` is what the layers' blobs hold, if not the layers gzipped."""
        stored = stored or [gzip.compress(layer, 1, mtime=0) for layer in layers]
        manifest = {
            "schemaVersion": 2,
            "config": self.blob("config.v1+json", image_config(layers, config, architecture)),
            "layers": [self.blob("layer.v1.tar+gzip", layer) for layer in stored],
        }
        return self.blob("manifest.v1+json", manifest)

    def index(self, *descriptors):
        return self.blob("index.v1+json", {"schemaVersion": 2, "manifests": descriptors})

    def tag(self, **tags):
        manifests = [
            descriptor | {"annotations": {"org.opencontainers.image.ref.name": tag}}
            for tag, descriptor in tags.items()
        ]
        (self.path / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": manifests}))
        return self.path


def oci_image(path, layers, config=None, **options):
    layout = Layout(path)
    return layout.tag(latest=layout.image(layers, config, **options))


def awkward_layers():
    """Every rule for layers, at once."""
    first = tar(
        folder("./"),
        *(folder(name) for name in ("usr", "usr/lib", "etc", "gone", "opaque", "opaque/old", "was-folder")),
        folder("tmp", mode=0o1777),
        symlink("lib", "usr/lib"),
        symlink("absolute", "/usr/lib"),
        symlink("above", "../../../etc"),
        symlink("dangling", "/made/later"),
        symlink("was-link", "etc"),
        file("etc/setuid", b"s" * 5000, mode=0o4755, uid=70_000, gid=42),
        file("etc/nanoseconds", b"n", pax_headers={"mtime": f"{MTIME}.123456789"}),
        file("etc/xattr", b"x", pax_headers={"SCHILY.xattr.user.colour": "blue"}),
        file("etc/中文", b"chinese"),
        file("etc/cafe\u0301", b"decomposed"),
        file("etc/-before the dot", b"sorts first"),
        file("etc/" + "n" * 255, b"long"),
        *(file(f"etc/many-{i}", bytes([i % 256]) * i * 17) for i in range(300)),
        *(
            file(name, b"lower")
            for name in ("gone/a", "opaque/a", "opaque/old/a", "was-folder/a", "was-file")
        ),
        *(file(name, b"doomed") for name in ("plain", "linked-1", "linked-2", "usr/lib/through", "readded")),
        file("three", b"three names"),
        hard_link("three-b", "three"),
        hard_link("three-c", "./three"),
        entry("fifo", tarfile.FIFOTYPE),
    )
    second = tar(
        file(".wh.plain"),
        file(".wh.gone"),
        file(".wh.never-there"),
        file(".wh.linked-1"),
        hard_link(".wh.linked-2", ".wh.linked-1"),
        file("lib/.wh.through"),
        file("readded", b"a whiteout spares its own layer"),
        file(".wh.readded"),
        folder("opaque", mode=0o750),
        file("opaque/before", b"upper"),
        folder("opaque/old"),
        file("opaque/.wh..wh..opq"),
        file("opaque/after", b"upper"),
        file("was-folder", b"now a file"),
        folder("was-file"),
        folder("was-link"),
        file("lib/relative", b"1"),
        file("absolute/absolute", b"2"),
        file("above/above", b"3"),
        file("dangling/dangling", b"4"),
        file("../../escape", b"5"),
        file("implicit/parents/file", b"6"),
        file("three", b"replaced, so the other two keep the old"),
        hard_link("across-layers", "etc/setuid"),
        hard_link("through-symlink", "lib/relative"),
    )
    return [first, second, tar(), tar(folder("gone"), file("gone/back", b"again"))]


def umoci_unpack(layout, bundle):
    rootless = ["--rootless"] if os.getuid() else []
    subprocess.run(["umoci", "unpack", *rootless, "--image", f"{layout}:latest", bundle], check=True)
    return bundle / "rootfs"


def read_tree(root):
    """Each path's mode, and its content or target."""
    tree = {}
    for parent, folders, files in os.walk(root):
        for path in (Path(parent, name) for name in folders + files):
            mode = path.lstat().st_mode
            content = path.read_bytes() if stat.S_ISREG(mode) else path.is_symlink() and os.readlink(path)
            tree[str(path.relative_to(root))] = (stat.filemode(mode), content)
    return tree


class Images:
    """`mayfly image` on a state folder of its own."""

    def __init__(self, scratch, home=None):
        self.scratch = scratch
        self.home = home or scratch / "state: with a colon"
        self.env = os.environ | {"MAYFLY_HOME": str(self.home)}

    def command(self, *args):
        return [BIN / "mayfly", "image", *args]

    def run(self, *args, stdin=b""):
        return subprocess.run(
            self.command(*args), input=stdin, env=self.env, capture_output=True, timeout=TIMEOUT
        )

    def ok(self, *args, stdin=b""):
        done = self.run(*args, stdin=stdin)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode().splitlines()

    def refused(self, *args, stdin=b""):
        """The error, having checked that the store is as it was."""
        before = self.files()
        done = self.run(*args, stdin=stdin)
        assert (done.returncode, done.stdout) == (125, b""), done.stderr.decode()
        assert self.files() == before, self.files() ^ before
        assert re.search(rb"^mayfly( image)?: ", done.stderr, re.MULTILINE)
        return done.stderr.decode()

    def files(self):
        return {path for path in self.home.rglob("*") if path.is_file()}

    def listed(self):
        return {image["name"]: image for image in json.loads(self.ok("ls", "--json")[0])}

    def record(self, name):
        return self.home / "images/content" / self.listed()[name]["id"] / "image.json"

    def map(self, name):
        """The disk's id, its size, its pieces' paths and its extents."""
        disk = json.loads(self.record(name).read_text())["disk"]
        with open(self.home / "images/disks" / disk, "rb") as record:
            assert record.readline() == b"mayfly-disk 2\n"

            def number():
                return int.from_bytes(record.read(8), "little")

            record.read(number())
            size = number()
            pieces = [self.home / "images/pieces" / record.read(number()).decode() for _ in range(number())]
            return disk, size, pieces, [[number() for _ in range(4)] for _ in range(number())]

    def disk(self, name):
        """A file with the bytes that a guest would read."""
        disk, size, pieces, extents = self.map(name)
        with open(self.scratch / f"{disk}.erofs", "wb") as whole:
            whole.truncate(size)
            for start, length, piece, offset in extents:
                with open(pieces[piece], "rb") as source:
                    for at in range(0, length, len(ZEROS)):
                        chunk = os.pread(source.fileno(), min(len(ZEROS), length - at), offset + at)
                        if chunk != ZEROS:
                            os.pwrite(whole.fileno(), chunk, start + at)
        return Path(whole.name)

    def space(self):
        return sum(path.stat().st_blocks * 512 for path in self.files())

    def tree(self, name):
        """The disk, as erofs-utils checks and reads it."""
        root = Path(tempfile.mkdtemp(dir=self.scratch), "root")
        # Setting owners would clear the setuid bits.
        options = [f"--extract={root}", "--preserve-perms", "--no-preserve-owner"]
        subprocess.run(["fsck.erofs", *options, self.disk(name)], check=True)
        return read_tree(root)

    def contents(self, name):
        return {path: content for path, (_, content) in self.tree(name).items() if content is not False}


@pytest.fixture
def images(tmp_path):
    return Images(tmp_path)


@contextlib.contextmanager
def running_registry(folder, wrapper=(), **more):
    """Debian's registry on loopback. Gives its address. It writes `registry` and `registry.log`."""
    log = folder / "registry.log"
    storage = {"filesystem": {"rootdirectory": str(folder / "registry")}}
    config = {"version": 0.1, "storage": storage, "http": {"addr": "127.0.0.1:0"}} | more
    (folder / "registry.yml").write_text(json.dumps(config))
    with log.open("w") as out:
        server = subprocess.Popen(
            [*wrapper, "docker-registry", "serve", folder / "registry.yml"], stdout=out, stderr=out
        )
    try:
        yield wait_until(lambda: re.search(r"listening on ([\d.:]+)", log.read_text()), "the registry")[1]
    finally:
        server.kill()
        server.wait()


@pytest.fixture
def registry(tmp_path):
    with running_registry(tmp_path) as address:
        yield address
