"""What a user's host must have to build and run Mayfly, and the files that help it to."""

import hashlib
import os
import re
import shutil
import subprocess

import pytest
import yaml
from support import BIN, CHECKOUT, PREFIX, PRIVATE

PROGRAMS = [*sorted(BIN.iterdir()), *sorted(PRIVATE.glob("mayfly-*"))]


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, **options)


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.name)
def test_a_program_needs_no_library_but_glibc(program):
    needed = re.findall(r"\(NEEDED\).*\[(.*)\]", run("readelf", "-d", program, check=True).stdout)
    assert set(needed) <= {"libc.so.6", "libm.so.6", "ld-linux-x86-64.so.2"}


def on_release(tmp_path, version, *command):
    """Runs the command where /etc/debian_version says this, and where apt would only complain."""
    (tmp_path / "version").write_text(version)
    (tmp_path / "apt-get").write_text("#!/bin/sh\necho apt ran >&2; exit 100\n")
    (tmp_path / "apt-get").chmod(0o755)
    script = 'mount --bind "$0/version" /etc/debian_version && PATH=$0:$PATH exec "$@"'
    return run("unshare", "-rm", "sh", "-c", script, tmp_path, *command)


@pytest.mark.parametrize("version", ["trixie/sid\n", "11.11\n", ""], ids=["Ubuntu", "Debian 11", "Fedora"])
def test_set_up_elsewhere_says_in_one_line_how_to_build(tmp_path, version):
    done = on_release(tmp_path, version, CHECKOUT / "scripts/setup", tmp_path / "prefix")
    assert done.returncode == 125 and done.stderr.count("\n") == 1
    assert "needs Debian 12 or 13" in done.stderr and "debian:12 /src/scripts/package" in done.stderr


@pytest.mark.parametrize("version, wanted", [("12.11\n", "old"), ("13.1\n", "new")])
def test_each_debian_gets_its_own_packages(tmp_path, version, wanted):
    (tmp_path / "list").write_text("# a comment\n\nboth 12:old 13:new  # another\n")
    script = f'. "$0/scripts/lib/common.sh"; listed_packages {tmp_path}/list'
    assert on_release(tmp_path, version, "bash", "-c", script, CHECKOUT).stdout == f"both\n{wanted}\n"


@pytest.mark.parametrize(
    "asked, complaint",
    [
        ("# A comment.\nCONFIG_ON=y\n# CONFIG_OFF is not set\nCONFIG_SIZE=16", None),
        ("CONFIG_OFF=y", "# CONFIG_OFF is not set"),
        ("# CONFIG_ON is not set", "CONFIG_ON=y"),
        ("CONFIG_SIZE=1", "CONFIG_SIZE=16"),
        ("CONFIG_MISSPELT=y", "no such option"),
        ("# CONFIG_OF is not set", "no such option"),
    ],
)
def test_the_kernel_is_not_built_unless_each_option_is_as_asked(tmp_path, asked, complaint):
    (tmp_path / "config").write_text("CONFIG_ON=y\n# CONFIG_OFF is not set\nCONFIG_SIZE=16\n")
    (tmp_path / "fragment").write_text(asked)
    done = run(CHECKOUT / "guest-kernel-config/check", "config", "fragment", cwd=tmp_path)
    said = f"mayfly: the kernel was asked for '{asked}', but has: {complaint}\n"
    assert (done.returncode, done.stderr) == ((125, said) if complaint else (0, ""))


def test_the_apparmor_profile_covers_every_program(tmp_path):
    profile = (PREFIX / "share/mayfly/apparmor-profile").read_text()
    pattern = re.search(r'^profile mayfly "/usr/(.*)" flags=\(unconfined\) {\n  userns,$', profile, re.M)[1]
    covered = run("bash", "-c", f"ls -d {pattern}", cwd=PREFIX).stdout.split()
    assert {PREFIX / path for path in covered} == set(PROGRAMS)


@pytest.mark.parametrize("filled_in", ["right", "wrong", "not"])
def test_the_actions_example_installs_in_a_pull_request_from_a_fork(tmp_path, filled_in):
    text = (CHECKOUT / "examples/github-actions.yml").read_text()
    # A fork's run has no variables and no secrets.
    workflow = yaml.safe_load(re.sub(r"\$\{\{ *(vars|secrets)\..*?\}\}", '""', text))
    step = workflow["jobs"]["test"]["steps"][0]
    (tmp_path / "release.deb").write_text("package")
    (tmp_path / "sudo").write_text('#!/bin/sh\necho "$@"\n')
    (tmp_path / "sudo").chmod(0o755)
    env = workflow["env"]
    assert env.keys() == {"MAYFLY_DEB_URL", "MAYFLY_DEB_SHA256"}
    if filled_in != "not":
        digest = hashlib.sha256(b"package" if filled_in == "right" else b"other").hexdigest()
        env = {"MAYFLY_DEB_URL": f"file://{tmp_path}/release.deb", "MAYFLY_DEB_SHA256": digest}
    env |= step.get("env", {}) | {"PATH": f"{tmp_path}:{os.defpath}", "RUNNER_TEMP": str(tmp_path)}
    done = run("bash", "-ec", step["run"], env=env)
    installed = f"apt-get install --yes {tmp_path}/mayfly.deb" in done.stdout
    assert installed == (done.returncode == 0) == (filled_in == "right")
    assert ("fill it in" in done.stderr) == (filled_in == "not")


@pytest.mark.parametrize(
    "words, missing",
    [
        (["serve", "--listen=127.0.0.1:0"], "mayfly-gateway"),
        (["ls", "--pool=https://127.0.0.1:1"], "mayfly-dial"),
    ],
)
def test_a_command_that_needs_more_than_the_runtime_says_how_to_get_it(tmp_path, words, missing):
    (tmp_path / "bin").mkdir()
    mayfly = shutil.copy(BIN / "mayfly", tmp_path / "bin")
    done = run(mayfly, *words, env={"MAYFLY_HOME": tmp_path / "home", "MAYFLY_KEY": "key"})
    assert done.returncode == 125
    assert f"{missing} is not installed" in done.stderr and f"scripts/setup {tmp_path}" in done.stderr
