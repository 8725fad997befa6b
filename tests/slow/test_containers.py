"""Podman and Docker inside a sandbox, with a published port, and the way out through the proxy."""

import pytest
from support import examples
from support.cli import mayfly
from support.egress import find, world
from support.egress_runs import online
from support.guests import use_images

SCRIPT = """
mkdir -p /tmp/root/bin; cp /bin/busybox /tmp/root/bin; echo served >/tmp/root/page
tar -C /tmp/root -c . | $ENGINE import - localhost/small >&2
$ENGINE info | grep -ioE '(graphDriverName|Storage Driver): .*' | sed 's/.* //'
$ENGINE run -d -p 8080:80 --memory 32m --cpus 0.9 localhost/small busybox httpd -f >&2
curl -sS --retry 20 --retry-all-errors --retry-delay 1 "http://$(hostname -I | cut -d' ' -f1):8080/page"
$ENGINE run --rm localhost/small busybox sh -c '
    busybox wget -qO- http://deb.debian.org/outside
    busybox wget -qO- http://files.test/outside || echo denied'
"""


@pytest.mark.parametrize("engine", ["podman", "docker"])
def test_a_container_serves_a_port_and_reaches_only_allowed_hosts(online, world, engine):
    use_images(online, "build-slow")
    world.write("www/outside", "fetched\n")
    set_up = dict(zip(["podman", "docker"], examples("docs/guests.md"), strict=True))[engine]
    flags = ["--image=suites", "--allow-host=@debian", "-m", "1G", "--timeout=20m", "-e", f"ENGINE={engine}"]
    done = online.sh("set -e\n" + set_up + SCRIPT, *flags, timeout=1300)
    driver, *said = done.stdout.split()
    assert driver.startswith("overlay") and said == ["served", "fetched", "denied"]
    assert find(online.records(), "connect", host="deb.debian.org", decision="allow")
    assert online.records("limit") == []
