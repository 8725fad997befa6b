"""`mayfly image import`, `pull`, `ls` and `rm` on good input."""

import bz2
import gzip
import json
import lzma
import os
import pty
import re
import subprocess

import pytest
from support import PRIVATE, TIMEOUT, wait_until
from support.images import (
    Layout,
    awkward_layers,
    digest,
    file,
    hard_link,
    image_config,
    images,  # noqa: F401
    oci_image,
    read_tree,
    registry,  # noqa: F401
    symlink,
    tar,
    umoci_unpack,
)

# ruff: noqa: F811

CONFIG = {"Env": ["A=1\n2"], "Entrypoint": ["/e"], "Cmd": ["c", ""], "WorkingDir": "/w", "User": "u:g"}
HELLO = tar(file("hello", b"world"))


def zstd(data):
    return subprocess.run(["zstd", "-c"], input=data, capture_output=True, check=True).stdout


def in_two_members(data):
    return gzip.compress(data[:700]) + gzip.compress(data[700:]) + bytes(100)


COMPRESSORS = [bytes, gzip.compress, in_two_members, bz2.compress, lzma.compress, zstd]


def test_layers_give_the_same_tree_as_umoci(images, tmp_path):
    layout = oci_image(tmp_path / "app", awkward_layers())
    assert images.ok("import", layout) == ["app"]
    tree = images.tree("app")
    assert tree == read_tree(umoci_unpack(layout, tmp_path / "bundle"))
    assert [path for path in sorted(tree) if path.startswith("opaque/")] == [
        "opaque/after",
        "opaque/before",
        "opaque/old",
    ]
    assert b"doomed" not in images.disk("app").read_bytes()


def test_every_container_of_an_image_gives_one_stored_copy(images, tmp_path):
    layout = oci_image(tmp_path / "layout", awkward_layers(), CONFIG)
    for target in (f"docker-archive:{tmp_path}/docker.tar:team/app:1", f"oci-archive:{tmp_path}/app.tar:2"):
        subprocess.run(["skopeo", "copy", "-q", f"oci:{layout}:latest", target], check=True)
    saved = (tmp_path / "docker.tar").read_bytes()
    dotted = subprocess.run(["tar", "-C", layout, "-cz", "."], capture_output=True, check=True).stdout

    assert images.ok("import", layout) == ["layout"]
    assert images.ok("import", tmp_path / "docker.tar") == ["team/app:1"]
    assert images.ok("import", tmp_path / "app.tar") == ["app:2"]
    images.ok("import", "--name", "piped", "-", stdin=saved)
    images.ok("import", "--name", "dotted", "-", stdin=dotted)

    listed = images.listed()
    assert len({listed[name]["id"] for name in ("layout", "team/app:1", "app:2", "piped", "dotted")}) == 1
    assert len([path for path in images.files() if path.parent.name == "pieces"]) == len(awkward_layers())
    assert listed["piped"]["config"] == {
        "env": ["A=1\n2"],
        "entrypoint": ["/e"],
        "cmd": ["c", ""],
        "working_dir": "/w",
        "user": "u:g",
    }


@pytest.mark.parametrize("compress", COMPRESSORS)
def test_compressed_roots_and_layers(images, tmp_path, compress):
    content = os.urandom(300_000)
    root = tar(file("manifest.json", b'{"name":"a web app"}'), file("data", content))
    (tmp_path / "root.tar.gz").write_bytes(compress(root))
    assert images.ok("import", tmp_path / "root.tar.gz") == ["root"]
    images.ok("import", oci_image(tmp_path / "layered", [root], stored=[compress(root)]))
    assert images.contents("root")["data"] == content
    assert images.disk("root") == images.disk("layered")


def test_docker_save_with_several_images_and_a_shared_layer(images):
    other = tar(file("other"))
    configs = [json.dumps(image_config(layers)).encode() for layers in ([HELLO], [HELLO, other])]
    names = [digest(config)[7:] + ".json" for config in configs]
    manifest = [
        {"Config": names[0], "RepoTags": ["one:latest", "one:1"], "Layers": ["a/layer.tar"]},
        {"Config": names[1], "RepoTags": ["two:latest"], "Layers": ["b/layer.tar", "c/layer.tar"]},
    ]
    saved = tar(
        file("a/layer.tar", HELLO),
        symlink("b/layer.tar", "../a/layer.tar"),
        file("c/layer.tar", other),
        *map(file, names, configs),
        file("manifest.json", json.dumps(manifest).encode()),
    )
    assert "one:1 two:latest" in images.refused("import", "--name", "three", "-", stdin=saved)
    assert images.ok("import", "--name", "two", "-", stdin=saved) == ["two"]
    assert images.ok("import", "-", stdin=saved) == ["one", "one:1", "two"]
    assert images.contents("two") == {"hello": b"world", "other": b""}


def test_picks_plain_amd64_from_an_index(images, tmp_path):
    layout = Layout(tmp_path / "multi")

    def built_for(architecture, **variant):
        image = layout.image([tar(file(architecture + "".join(variant.values())))], None, architecture)
        return image | {"platform": {"os": "linux", "architecture": architecture, **variant}}

    arm = built_for("arm64")
    images.ok(
        "import", layout.tag(latest=layout.index(arm, built_for("amd64", variant="v3"), built_for("amd64")))
    )
    assert images.contents("multi") == {"amd64": b""}
    assert "only for linux/arm64" in images.refused("import", layout.tag(latest=layout.index(arm)))
    del arm["platform"]
    assert "only for linux/arm64" in images.refused("import", layout.tag(latest=arm))


def test_old_layers_with_links_to_what_is_not_kept(images, tmp_path):
    layer = tar(
        file(".wh..wh.aufs"),
        file(".wh..wh.plnk/1.2", b"shared"),
        hard_link("linked", ".wh..wh.plnk/1.2"),
        file(".wh.x"),
        hard_link("empty", ".wh.x"),
    )
    images.ok("import", oci_image(tmp_path / "old", [layer]))
    assert images.contents("old") == {"linked": b"shared", "empty": b""}


def test_sparse_files_stay_sparse(images, tmp_path):
    with open(tmp_path / "sparse", "wb") as sparse:
        sparse.seek(5 << 20)
        sparse.write(b"middle")
        sparse.truncate(9 << 20)
    subprocess.run(["tar", "-C", tmp_path, "-cSf", tmp_path / "s.tar", "sparse"], check=True)
    images.ok("import", tmp_path / "s.tar")
    assert images.contents("s") == {"sparse": (tmp_path / "sparse").read_bytes()}
    assert images.listed()["s"]["size"] < 1 << 20


def test_an_image_over_4_gib(images, tmp_path):
    root = tmp_path / "root"
    root.mkdir()
    with open(root / "big", "wb") as big:
        big.seek(4 << 30)
        big.write(b"the big file's end")
    (root / "later").write_bytes(b"z" * 8192)
    subprocess.run(["tar", "-C", root, "-cSf", tmp_path / "big.tar", "big", "later"], check=True)
    images.ok("import", tmp_path / "big.tar")
    subprocess.run(["fsck.erofs", images.disk("big")], check=True)
    with images.disk("big").open("rb") as disk:
        disk.seek(4 << 30)
        assert b"the big file's end".ljust(4096, b"\0") + b"z" * 8192 in disk.read()


def test_names_come_and_go(images):
    installed = json.loads((PRIVATE / "default-image/image.json").read_text())["id"]
    assert images.listed()["default"]["id"] == installed
    assert "--name" in images.refused("import", "-", stdin=HELLO)
    assert images.ok("import", "--name", "docker.io/library/python:latest", "-", stdin=HELLO) == ["python"]
    [old_disk] = images.map("python")[2]
    images.ok("import", "--name", "python", "-", stdin=tar(file("new")))
    assert not old_disk.exists()

    images.ok("import", "--name", "default", "-", stdin=HELLO)
    assert images.contents("default") == {"hello": b"world"}
    assert [line.split()[0] for line in images.ok("ls")] == ["NAME", "default", "dev", "python"]
    assert "the nearest is 'python'" in images.refused("rm", "default", "pyton")
    assert images.ok("rm", "default", images.listed()["python"]["id"][:12]) == ["default", "python"]
    assert images.listed()["default"]["id"] == installed
    for name in "default", "dev":
        assert "installed with Mayfly" in images.refused("rm", name)
    assert not images.files()


def test_importing_again_mends_a_damaged_image(images):
    images.ok("import", "--name", "x", "-", stdin=HELLO)
    images.map("x")[2][0].unlink()
    assert b"import or pull the image again" in images.run("ls").stderr
    images.ok("import", "--name", "x", "-", stdin=HELLO)
    assert images.contents("x") == {"hello": b"world"}


def test_a_live_import_is_left_alone_and_a_killed_one_is_swept(images):
    command = images.command("import", "--name", "slow", "-")
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=images.env) as slow:
        slow.stdin.write(HELLO[:1024])
        slow.stdin.flush()
        [draft] = wait_until(images.files, "the draft")
        images.ok("import", "--name", "x", "-", stdin=HELLO)
        assert draft.exists()
        slow.kill()
    images.ok("rm", "x")
    assert not images.files()


def test_progress(images, tmp_path):
    layout = oci_image(tmp_path / "x", [HELLO, HELLO])
    assert re.fullmatch(rb"layer 1 of 2: .*\nlayer 2 of 2: .*\n", images.run("import", layout).stderr)
    images.ok("rm", "x")
    assert images.run("import", "-q", layout).stderr == b""
    images.ok("rm", "x")
    screen, terminal = pty.openpty()
    subprocess.run(images.command("import", layout), env=images.env, stderr=terminal, check=True)
    assert re.search(rb"\rlayer 1 of 2: (\d+ \w+) of \1", os.read(screen, 4096))
    assert (
        b"terminal"
        in subprocess.run(
            images.command("import", "-"),
            env=images.env,
            stdin=terminal,
            capture_output=True,
            timeout=TIMEOUT,
        ).stderr
    )
    os.close(screen)
    os.close(terminal)


def test_pull(images, tmp_path, registry):
    address, storage = registry, tmp_path / "registry"
    layout = oci_image(tmp_path / "local", awkward_layers(), CONFIG)
    images.ok("import", layout)
    for kind in ("oci", "v2s2"):
        ref = f"{address}/team/app:{kind}"
        push = ["skopeo", "copy", "-q", "--dest-tls-verify=false", f"--format={kind}"]
        push += [f"--digestfile={tmp_path}/digest", f"oci:{layout}:latest", f"docker://{ref}"]
        subprocess.run(push, check=True)
        assert images.ok("pull", ref) == [ref]
        assert images.disk(ref) == images.disk("local")
    pinned = f"{address}/team/app:any@{(tmp_path / 'digest').read_text()}"
    assert images.ok("pull", pinned, "--name", "pinned") == ["pinned"]
    assert images.disk("pinned") == images.disk("local")

    assert "manifest unknown" in images.refused("pull", f"{address}/team/app:missing")
    images.ok("rm", *(name for name in images.listed() if name not in ("default", "dev")))
    assert "--max-bytes" in images.refused("pull", ref, "--max-bytes", "1K")
    layer = max(storage.rglob("data"), key=lambda path: path.stat().st_size)
    layer.write_bytes(layer.read_bytes()[:-1] + b"!")
    assert "digest" in images.refused("pull", ref).lower()
