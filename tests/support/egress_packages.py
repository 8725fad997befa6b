"""Small real packages for the test world's nginx to offer to pip, apt and npm."""

import base64
import hashlib
import io
import json
import shutil
import subprocess
import tarfile
import zipfile

from support import CHECKOUT


def built_fixture(script):
    """The folder that a script in tests/fixtures/egress fills. scripts/test has run it before."""
    return subprocess.check_output([CHECKOUT / "tests/fixtures/egress" / script], text=True).strip()


def make_wheel(folder, name):
    """A module and a command of that name, which both say that they are installed."""
    folder.mkdir(exist_ok=True)
    wheel = folder / f"{name}-1.0-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr(f"{name}.py", f"print('{name} is installed')\ndef main(): pass\n")
        info = f"{name}-1.0.dist-info"
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/entry_points.txt", f"[console_scripts]\n{name} = {name}:main\n")
        archive.writestr(f"{info}/RECORD", "")
    return wheel


def publish_wheel(world, name):
    """As on PyPI, the index and the file are on different hosts."""
    wheel = make_wheel(world.www / "packages", name)
    digest = hashlib.sha256(wheel.read_bytes()).hexdigest()
    link = f"https://files.pythonhosted.org/packages/{wheel.name}#sha256={digest}"
    world.write(f"www/simple/{name}/index.html", f'<!DOCTYPE html><a href="{link}">{wheel.name}</a>')


def publish_deb(world, folder, name):
    """A flat repository with one package, which holds a program of the same name."""
    control = f"Package: {name}\nVersion: 1\nArchitecture: all\nMaintainer: Mayfly\nDescription: a test\n"
    tree = world.write(f"{name}/DEBIAN/control", control).parent.parent
    world.write(f"{name}/usr/bin/{name}", f"#!/bin/sh\necho {name} is installed\n").chmod(0o755)
    deb = world.write(f"www/{folder}/{name}.deb", "")
    subprocess.run(
        ["dpkg-deb", "--root-owner-group", "-Zgzip", "-b", tree, deb], check=True, capture_output=True
    )
    content = deb.read_bytes()
    place = f"Filename: {deb.name}\nSize: {len(content)}\nSHA256: {hashlib.sha256(content).hexdigest()}\n"
    world.write(f"www/{folder}/Packages", control + place)


def publish_npm(world, folder, name, project):
    """Also writes the manifest and the lock file of a project that needs the package."""
    files = {
        "package.json": json.dumps({"name": name, "version": "1.0.0"}),
        "index.js": f"console.log('{name} is installed')",
    }
    tarball = world.write(f"www/{folder}/{name}-1.0.0.tgz", "")
    with tarfile.open(tarball, "w:gz") as archive:
        for path, text in files.items():
            entry = tarfile.TarInfo(f"package/{path}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    locked = {
        "version": "1.0.0",
        "resolved": f"https://registry.npmjs.org/{folder}/{tarball.name}",
        "integrity": "sha512-" + base64.b64encode(hashlib.sha512(tarball.read_bytes()).digest()).decode(),
    }
    manifest = {"name": "project", "dependencies": {name: "1.0.0"}}
    lock = {"lockfileVersion": 3, "packages": {"": manifest, f"node_modules/{name}": locked}}
    (project / "package.json").write_text(json.dumps(manifest))
    (project / "package-lock.json").write_text(json.dumps(lock))


def publish_express(world, project):
    """Also makes a project that needs it."""
    built = subprocess.check_output([CHECKOUT / "tests/fixtures/express/build-slow"], text=True).strip()
    shutil.copytree(f"{built}/registry", world.www / "express")
    shutil.copytree(f"{built}/project", project)
    lock = json.loads((project / "package-lock.json").read_text())
    for path, package in lock["packages"].items():
        if path:
            name = path.rpartition("/")[2]
            package["resolved"] = f"https://registry.npmjs.org/express/{name}-{package['version']}.tgz"
    (project / "package-lock.json").write_text(json.dumps(lock))
