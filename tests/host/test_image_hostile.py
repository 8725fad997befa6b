"""Damaged and hostile images, and hostile guests' root streams, are refused and store nothing."""

import gzip
import json
import lzma
import os
import random
import struct
import tarfile

import pytest
from support.images import (
    Layout,
    awkward_layers,
    entry,
    file,
    folder,
    hard_link,
    images,  # noqa: F401
    oci_image,
    symlink,
    tar,
)

# ruff: noqa: F811

GOOD = tar(file("a", b"a" * 2000), file("b", b"b"))


def flip(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def sparse_file(size, extents):
    """In GNU tar's format 1.0, where the data starts with the map."""
    headers = {"GNU.sparse.major": "1", "GNU.sparse.minor": "0", "GNU.sparse.realsize": str(size)}
    return file("sparse", (b"%d\n" % extents + b"0\n0\n" * extents).ljust(512, b"\0"), pax_headers=headers)


BAD_ROOTS = {
    "holds no files": b"",
    "not a tar archive": b"just some text\n" * 100,
    "the tar is cut short": GOOD[:2560],
    "the tar is damaged": GOOD[:1000],
    "gzip data is damaged: it is cut short": gzip.compress(GOOD)[:-10],
    "gzip data is damaged: incorrect data check": flip(gzip.compress(GOOD, 0), 600),
    "compressed data is damaged": lzma.compress(GOOD)[:-30],
    "not a tar": lzma.compress(lzma.compress(GOOD)),
    "more than 40 symlinks": tar(symlink("loop", "loop"), file("loop/x")),
    "deeper than 256 levels": tar(file("d/" * 256 + "x")),
    "longer than 255 bytes": tar(file("n" * 256)),
    "longer than 4095 bytes": tar(symlink("x", "t" * 4096)),
    "'a' is not a folder": tar(file("a"), file("a/b")),
    "'etc/passwd' does not exist": tar(symlink("up", "/etc"), hard_link("x", "up/passwd")),
    "is a folder": tar(folder("d"), hard_link("d/x", "d")),
    "the root must be a folder": tar(symlink(".", "/etc")),
    "whiteout names no file": tar(file("d/.wh...")),
    "owner 4294967296:0 is out of range": tar(file("x", uid=1 << 32)),
    "no device is 5000:1": tar(entry("x", tarfile.CHRTYPE, devmajor=5000, devminor=1)),
    "more than 6144 bytes": tar(file("x", pax_headers={"SCHILY.xattr.user.x": "v" * 70_000})),
    "more than 64 GiB": tar(sparse_file(1 << 50, 1)),
    "header is larger than 8 MiB": gzip.compress(tar(sparse_file(1, 3_000_000)), 1),
    "\\x1b[2J": tar(hard_link("\x1b[2J", "missing")),
}


@pytest.mark.parametrize("reason", BAD_ROOTS)
def test_bad_root(images, reason):
    images.ok("import", "--name", "x", "-", stdin=GOOD)
    assert reason in images.refused("import", "--name", "x", "-", stdin=BAD_ROOTS[reason])


def test_bombs(images, tmp_path):
    padding = GOOD + bytes(8 << 20)
    for name, layer in {"file": tar(file("zeros", bytes(8 << 20))), "padding": padding}.items():
        assert "more than 1 MiB" in images.refused(
            "import", "--max-bytes=1M", oci_image(tmp_path / name, [layer])
        )
    error = images.refused("import", "--max-bytes=1M", "--name=x", "-", stdin=gzip.compress(padding))
    assert "raise --max-bytes" in error
    assert "more than 256 layers" in images.refused("import", oci_image(tmp_path / "tall", [GOOD] * 257))
    # This tar is small, so only the limit on its files can stop it.
    sparse = tar(sparse_file(8 << 20, 1))
    assert "more than 1 MiB" in images.refused("import", "--max-bytes=1M", "--name=x", "-", stdin=sparse)


def test_floods(images, tmp_path):
    whiteouts = gzip.compress(tar(file(".wh.x"))[:512] * 10_000) * 201
    assert "more than 2000000 entries" in images.refused(
        "import", oci_image(tmp_path / "x", [b""], stored=[whiteouts])
    )
    blobs = tar(file("blobs/sha256/x"))[:512] * 10_001 + tar()
    assert "more than 10000 files" in images.refused("import", "--name=x", "-", stdin=blobs)


def test_every_blob_is_checked(images, tmp_path):
    layout = oci_image(tmp_path / "x", [GOOD])
    blobs = list((layout / "blobs/sha256").iterdir())
    assert len(blobs) == 3
    for blob in blobs:
        good = blob.read_bytes()
        blob.write_bytes(flip(good, 30))
        assert f"should have the digest sha256:{blob.name}" in images.refused("import", layout)
        blob.unlink()
        assert blob.name in images.refused("import", layout)
        blob.write_bytes(good)
    swapped = oci_image(tmp_path / "swapped", [GOOD], stored=[tar(file("other"))])
    assert "its tar should have the digest" in images.refused("import", swapped)
    short = oci_image(tmp_path / "short", [GOOD, GOOD], stored=[GOOD])
    assert "configuration lists 2" in images.refused("import", short)


def test_a_layout_reads_nothing_outside_itself(images, tmp_path):
    layout = Layout(tmp_path / "x")
    image = layout.image([GOOD])
    assert "not a SHA-256 digest" in images.refused(
        "import", layout.tag(a=image | {"digest": "sha256:../../y"})
    )
    blob = layout.file_of(image)
    blob.symlink_to(blob.rename(tmp_path / "outside"))
    assert "leads out of the folder" in images.refused("import", layout.tag(a=image))
    blob.unlink()
    os.mkfifo(blob)
    assert "not a regular file" in images.refused("import", layout.path)


def test_bad_documents(images, tmp_path):
    layout = Layout(tmp_path / "x")
    deep, wide = layout.image([GOOD]), layout.image([GOOD], architecture="arm64")
    for _ in range(9):
        deep = layout.index(deep)
    for _ in range(5):
        wide = layout.index(*[wide] * 30)
    for reason, descriptor in {
        "indexes nest deeper than 8": deep,
        "more than 1024 manifests": wide,
        "JSON nests deeper": layout.blob("index.v1+json", b"[" * 100_000),
        "larger than 4 MiB": layout.blob("index.v1+json", b" " * (5 << 20)),
        "expected a JSON object": layout.blob("manifest.v1+json", []),
        "config.Env: expected an array": layout.image([GOOD], {"Env": "A=1"}),
        "without NUL": layout.image([GOOD], {"Cmd": ["a\0b"]}),
    }.items():
        assert reason in images.refused("import", layout.tag(latest=descriptor))


@pytest.mark.parametrize(
    "name, reason", [("default:latest", "calls itself 'default'"), ("../../x", "not an image name")]
)
def test_an_archive_cannot_take_any_name(images, tmp_path, name, reason):
    layout = Layout(tmp_path / "x")
    assert reason in images.refused("import", layout.tag(**{name: layout.image([GOOD])}))


def test_one_bad_image_stops_all_of_an_archive(images, tmp_path):
    layout = Layout(tmp_path / "x")
    path = layout.tag(good=layout.image([GOOD]), bad=layout.image([tar(file("b"))], stored=[tar()]))
    assert "digest" in images.refused("import", path)


def test_shuffled_layers_never_crash_or_make_a_bad_disk(images):
    chance = random.Random(1)
    kinds = [file, folder, folder, symlink, hard_link]

    def path():
        return "/".join(
            chance.choices(["a", "b", "c", "..", ".wh.a", ".wh..wh..opq"], k=chance.randint(1, 3))
        )

    outcomes = set()
    for _ in range(60):
        entries = [k(path(), path()) if k in kinds[3:] else k(path()) for k in chance.choices(kinds, k=6)]
        status = images.run("import", "--name", "x", "-", stdin=tar(*entries)).returncode
        outcomes.add(status)
        if status == 0:
            assert images.tree("x")
    assert outcomes == {0, 125}


FOLDER, BASE_FOLDER, END, BASE_FILE, FILE, ALIAS, HARD_LINK = range(1, 8)


def record(kind, name=b"", text=b"", data=b"", mode=0o100644, number=0, size=None):
    sizes = (len(name), len(text), 0, len(data) if size is None else size)
    return struct.pack("<4Iq6IQ", kind, mode, 0, 0, 0, 0, 0, number, *sizes) + name + text + data


def within(kind, name, *records, redirect=b""):
    return record(kind, name, redirect, mode=0o755) + b"".join(records) + record(END)


def root_stream(*records):
    return b"mayfly-root-1\n" + within(FOLDER, b"", *records)


COMMIT = ("commit", "--from", "base", "--name", "new")
CHANGES = root_stream(
    record(FILE, b"added", data=b"new data"),
    record(HARD_LINK, b"added-too", b"/added"),
    within(
        BASE_FOLDER,
        b"etc",
        record(ALIAS, b"hosts", data=b"sandbox"),
        record(ALIAS, b"xattr", data=b"sandbox"),
    ),
    record(BASE_FILE, b"lib"),
    within(BASE_FOLDER, b"mount-point", within(BASE_FOLDER, b"inner")),
    within(FOLDER, b"moved", record(BASE_FILE, b"relative"), redirect=b"/usr/lib"),
    within(FOLDER, b"renamed", record(BASE_FILE, b"back"), redirect=b"gone"),
)


@pytest.fixture
def base(images, tmp_path):
    images.ok("import", oci_image(tmp_path / "base", awkward_layers(), {"User": "app"}))


def test_commit_takes_what_is_unchanged_from_the_base(images, base):
    assert images.ok(*COMMIT, "--max-bytes=1K", stdin=CHANGES) == []
    assert images.contents("new") == {
        "added": b"new data",
        "added-too": b"new data",
        "etc/xattr": b"x",
        "lib": "usr/lib",
        "moved/relative": b"1",
        "renamed/back": b"again",
    }
    assert "mount-point" not in images.tree("new")
    assert images.listed()["new"]["config"]["user"] == "app"


def test_commit_cannot_multiply_the_base(images, base):
    copy = record(BASE_FILE, b"setuid")
    images.ok(
        *COMMIT, stdin=root_stream(*(within(FOLDER, b"%d" % i, copy, redirect=b"etc") for i in range(500)))
    )
    assert images.disk("new").read_bytes().count(b"s" * 5000) == 1


def test_bad_root_streams(images, base):
    for reason, stream in {
        "no root stream": b"x" * 100,
        "bad name": root_stream(record(FILE, b"..")),
        "a/b: the guest sent a bad name": root_stream(record(BASE_FILE, b"a/b")),
        "NUL": root_stream(record(FILE, b"a\0")),
        "255 is the most": root_stream(record(FILE, b"n" * 256)),
        "unknown kind": root_stream(record(99, b"x")),
        "unknown file type": root_stream(record(FILE, b"x", mode=0o040755)),
        "data for what is not a file": root_stream(record(BASE_FILE, b"x", data=b"x")),
        "does not exist": root_stream(record(HARD_LINK, b"x", b"/../../etc/passwd")),
        "deeper than 256": root_stream(record(BASE_FOLDER, b"d") * 300),
        "more than 1 MiB": root_stream(record(FILE, b"x", size=(1 << 64) - 1)),
        "raise --disk": root_stream(*(record(FILE, b"%d" % i) for i in range(20_000))),
    }.items():
        assert reason in images.refused(*COMMIT, "--max-bytes=1M", stdin=stream)
    for length in [*range(0, len(CHANGES), 37), len(CHANGES) - 56, len(CHANGES) - 1]:
        assert "ended early" in images.refused(*COMMIT, stdin=CHANGES[:length])


def test_damaged_root_streams_never_crash_or_make_a_bad_disk(images, base):
    outcomes = set()
    for at in random.Random(2).sample(range(len(CHANGES)), 60):
        status = images.run(*COMMIT, "--max-bytes=1M", stdin=flip(CHANGES, at)).returncode
        outcomes.add(status)
        if status == 0:
            assert images.tree("new")
    assert outcomes == {0, 125}


def test_a_later_format_is_refused_by_name(images, base):
    stored = images.record("base")
    later = json.loads(stored.read_text()) | {"format": 3}
    stored.unlink()
    stored.write_text(json.dumps(later))
    assert "it has format 3" in images.refused(*COMMIT, stdin=CHANGES)


def test_bad_command_lines(images, tmp_path):
    for reason, args in {
        "a command is needed": [],
        "the nearest is 'import'": ["imprt"],
        "`mayfly image import --help`": ["import"],
        "no such file": ["import", tmp_path / "missing"],
        "not an OCI layout": ["import", tmp_path],
        "not an image name": ["import", "--name", "a b", "-"],
        "--max-bytes": ["import", "--max-bytes", "lots", "-"],
        "`mayfly image pull base`": COMMIT,
    }.items():
        assert reason in images.refused(*args)
