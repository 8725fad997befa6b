"""Layers are stored once, and come out again through `mayfly image export` and `push`."""

import json
import os
import random
import shutil
import subprocess
import tarfile

import pytest
from support import CHECKOUT
from support.images import (
    Images,
    awkward_layers,
    file,
    folder,
    hard_link,
    images,  # noqa: F401
    oci_image,
    read_tree,
    registry,  # noqa: F401
    running_registry,
    symlink,
    tar,
    umoci_unpack,
)

# ruff: noqa: F811

MIB = 1 << 20
CONFIG = {"Env": ["A=1"], "Cmd": ["c"], "WorkingDir": "/w", "User": "7", "Labels": {"a": "b"}}


def big_base():
    dice = random.Random(1)
    return tar(*(file(f"usr/{n % 50}/{n}", dice.randbytes(n % 4000)) for n in range(4000)))


def unpack_export(images, name):
    """Returns the layout, and what umoci makes of it."""
    layout = images.scratch / f"{name}-layout"
    shutil.rmtree(layout, ignore_errors=True)
    shutil.rmtree(images.scratch / "bundle", ignore_errors=True)
    images.ok("export", name, "-o", images.scratch / "out.tar")
    shutil.unpack_archive(images.scratch / "out.tar", layout)
    return layout, umoci_unpack(layout, images.scratch / "bundle")


def test_images_share_their_base_and_removing_one_frees_its_own(images, tmp_path):
    base = big_base()
    images.ok("import", oci_image(tmp_path / "base", [base], stored=[base]))
    base_space = images.space()
    for n in range(20):
        layers = [base, tar(file(f"usr/{n}/own", os.urandom(MIB)), file(f"usr/{n}/.wh.{n}"))]
        layout = oci_image(tmp_path / f"app{n}", layers, stored=layers)
        # A layer that is stored is not read again.
        max((layout / "blobs/sha256").iterdir(), key=lambda blob: blob.stat().st_size).write_bytes(b"")
        images.ok("import", layout)
    assert images.space() < 1.2 * base_space + 20 * MIB
    assert len({images.map(name)[2][0] for name in ("base", "app0", "app19")}) == 1

    before = images.space()
    images.ok("rm", "base", "app3")
    assert MIB <= before - images.space() < 2 * MIB
    assert images.contents("app4").keys() ^ images.contents("app5").keys() == {
        "usr/4/own",
        "usr/4/4",
        "usr/5/own",
        "usr/5/5",
    }
    images.ok("rm", *(f"app{n}" for n in range(20) if n != 3))
    assert not images.files()


def test_a_guest_cannot_read_what_a_later_layer_removed(images, tmp_path):
    names = [f"many/name-of-{n}" for n in range(400)]
    lower = tar(
        file("small", b"hush" * 10),
        file("large", b"hush" * 5000),
        symlink("link", "hush"),
        *map(file, names),
        file("d/name-of"),
    )
    upper = tar(
        *(file(f".wh.{name}") for name in ("small", "large", "link")),
        file("many/.wh..wh..opq"),
        file("d/.wh.name-of"),
    )
    images.ok("import", oci_image(tmp_path / "x", [lower, upper]))
    disk = images.disk("x").read_bytes()
    assert b"hush" not in disk and b"name-of" not in disk


def random_layer(dice, present):
    entries = []
    for _ in range(dice.randint(0, 12)):
        parent = dice.choice(["", "a/", "a/b/", "c/"])
        path = parent + dice.choice("fgh") * dice.choice([1, 1, 200])
        kind = dice.randrange(7)
        if kind == 0:
            entries.append(file(f"{parent}.wh.{path[len(parent) :]}"))
            present.discard(path)
        elif kind == 1 and parent:
            value = "v" * dice.choice([1, 3000])
            entries.append(
                folder(parent, mode=dice.choice([0o755, 0o700]), pax_headers={"SCHILY.xattr.user.x": value})
            )
        elif kind == 2 and present - {path}:
            entries.append(hard_link(path, dice.choice(sorted(present - {path}))))
        elif kind == 3:
            entries += [file(f"{parent}crowd-{dice.randrange(300)}", b"c") for _ in range(80)]
        else:
            entries.append(file(path, dice.randbytes(dice.choice([0, 9, 5000]))))
            present.add(path)
    return tar(*entries)


def link_counts(root):
    return {
        str(path.relative_to(root)): path.lstat().st_nlink for path in root.rglob("*") if not path.is_dir()
    }


@pytest.mark.parametrize("seed, height", [(1, 8), (2, 8), (3, 45)])
def test_random_layers_go_in_and_come_out_as_umoci_sees_them(images, tmp_path, seed, height):
    dice, present = random.Random(seed), set()
    layers = [tar(*map(folder, ["a", "a/b", "c"])), *(random_layer(dice, present) for _ in range(height))]
    layout = oci_image(tmp_path / "x", layers)
    images.ok("import", layout)
    expected = umoci_unpack(layout, tmp_path / "expected")
    assert images.tree("x") == read_tree(expected)
    assert len(images.map("x")[2]) <= 32
    exported = unpack_export(images, "x")[1]
    assert read_tree(exported) == read_tree(expected)
    assert link_counts(exported) == link_counts(expected)


def test_an_export_imports_back_to_the_same_image(images, tmp_path):
    images.ok("import", oci_image(tmp_path / "app", awkward_layers(), CONFIG))
    layout, root = unpack_export(images, "app")
    assert read_tree(root) == images.tree("app")
    assert (root / "etc/nanoseconds").stat().st_mtime_ns % 10**9 == 123456789
    assert os.getxattr(root / "etc/xattr", "user.colour") == b"blue"
    said = subprocess.check_output(["skopeo", "inspect", "--config", f"oci-archive:{tmp_path}/out.tar"])
    assert json.loads(said)["config"] == CONFIG
    # A runtime that keeps layers apart needs each hard link's target in the same one.
    for blob in (layout / "blobs/sha256").iterdir():
        if tarfile.is_tarfile(blob):
            with tarfile.open(blob) as layer:
                assert {member.linkname for member in layer if member.islnk()} <= set(layer.getnames())

    other = Images(tmp_path, tmp_path / "other")
    assert other.ok("import", "-", stdin=images.run("export", "app", "-o", "-").stdout) == ["app"]
    assert other.tree("app") == images.tree("app")
    assert other.listed()["app"]["config"] == images.listed()["app"]["config"]


def test_a_failed_export_leaves_the_old_file(images, tmp_path):
    (tmp_path / "old").write_text("old")
    images.ok("import", "--name=x", "-", stdin=tar(file("a", bytes(range(256)) * 9000)))
    assert "no image named" in images.refused("export", "y", "-o", tmp_path / "old")
    assert "no space" in images.refused("export", "x", "-o", "/dev/full")
    assert [path.read_text() for path in tmp_path.glob("old*")] == ["old"]


def test_a_push_is_pulled_back_and_only_new_layers_are_fetched(images, tmp_path, registry):
    other = Images(tmp_path, tmp_path / "other")
    for name in "one", "two":
        images.ok("import", oci_image(tmp_path / name, [*awkward_layers(), tar(file(name))]))
        images.ok("push", name, f"{registry}/{name}:1")
        other.ok("pull", f"{registry}/{name}:1", "--name", name)
        assert other.tree(name) == images.tree(name)
    fetched = [
        line.split()[6]
        for line in (tmp_path / "registry.log").read_text().splitlines()
        if '"GET /v2/two/blobs' in line
    ]
    assert len(set(fetched)) == 2, "the configuration, and the last layer"


def test_a_credential_helper_is_asked(images, tmp_path):
    # The password is "right".
    (tmp_path / "passwords").write_text("ann:$2y$04$abcdefghijklmnopqrstuuFmEfrkTQnczNzw475xE2VhDrK1uwJiC\n")
    helper = tmp_path / "docker-credential-test"
    helper.write_text("""#!/bin/sh\necho '{"Username": "ann", "Secret": "right"}'\n""")
    helper.chmod(0o755)
    images.ok("import", "--name=x", "-", stdin=tar(file("a")))
    with running_registry(
        tmp_path, auth={"htpasswd": {"realm": "r", "path": str(tmp_path / "passwords")}}
    ) as address:
        images.env |= {
            "HOME": str(tmp_path),
            "XDG_RUNTIME_DIR": str(tmp_path),
            "PATH": f"{tmp_path}:{os.defpath}",
        }
        assert "authentication required" in images.refused("push", "x", f"{address}/x")
        (tmp_path / ".docker").mkdir()
        (tmp_path / ".docker/config.json").write_text(json.dumps({"credHelpers": {address: "test"}}))
        images.ok("push", "x", f"{address}/x")
        assert images.ok("pull", f"{address}/x") == [f"{address}/x"]


def test_importing_again_mends_a_piece_whose_bytes_changed(images, tmp_path):
    layout = oci_image(tmp_path / "x", [tar(file("a", b"right")), tar(file("b"))])
    images.ok("import", layout)
    piece = images.map("x")[2][0]
    piece.chmod(0o644)
    piece.write_bytes(piece.read_bytes().replace(b"right", b"wrong"))
    images.ok("import", layout)
    assert images.contents("x") == {"a": b"right", "b": b""}


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_image_opens_and_is_built_on(images, tmp_path, version):
    shutil.unpack_archive(CHECKOUT / f"tests/fixtures/image-store-v{version}.tar.gz", images.home)
    assert images.listed()["old"]["id"] == (images.home / "images/names/old").read_text().strip()
    assert (unpack_export(images, "old")[1] / "etc/link").read_text() == f"from format {version}\n"
    (tmp_path / "Dockerfile").write_text("FROM old\nCOPY Dockerfile /\n")
    images.ok("build", "-t", "new", tmp_path)
    images.ok("rm", "old")
    assert f"from format {version}\n".encode() in images.contents("new").values()
