"""--setup and the dev image, with real guests. tests/host/test_setup.py has the rest."""

import contextlib

import pytest
from support.cli import mayfly
from support.egress import world
from support.site import MOUNT, Site


@contextlib.contextmanager
def site_in(world):
    site = Site(False, True)
    site.cli.wrapper = [*world.host.enter, "env", f"--chdir={site.cli.cwd}"]
    with site:
        yield site


def test_only_the_set_up_reaches_its_hosts(world):
    setup = "curl -sS http://other.test/ >/fetched; sleep 600 >/dev/null 2>&1 &"
    flags = *MOUNT, "--setup", setup, "--setup-allow-host=other.test", "--entrypoint=nice"
    with site_in(world) as site:
        site.cli("run", *flags, "touch", "/left")
        (site.source / "new").write_text("later\n")
        script = "cat /fetched new; nice; pgrep -c sleep; ls /left; curl -s http://other.test/ || echo >shut"
        done = site.cli.sh(script, *flags)
        assert done.stdout.split() == ["ok", "later", "10", "1"] and "running the set-up" not in done.stderr
        assert site.files() == {"new": "later", "shut": ""}


@pytest.mark.slow
def test_the_dev_image_has_its_tools(mayfly):
    script = """set -e; cd /tmp; cut -d. -f1 /etc/debian_version
        echo 'int main() {}' >a.cpp; make -s a; ./a
        node -p 6*7 | jq . | rg 42; npm --version >/dev/null; sudo -u nobody whoami
        ip -br link show lo >/dev/null
        python -c 'import IPython, pandas; pandas.Series([1, 2]).plot().figure.savefig("a.png")'; ls *.png"""
    assert mayfly.sh(script, "--image=dev", timeout=900).stdout.split() == ["13", "42", "nobody", "a.png"]
