"""The long forms of tests/vm/test_egress.py."""

import struct

from support.cli import mayfly
from support.egress import TOKEN, find, world
from support.egress_packages import built_fixture
from support.egress_runs import kill_proxies, online, with_secret

PLOT = """
import matplotlib.pyplot, pandas
releases = pandas.read_csv("/data/debian.csv", parse_dates=["release"]).dropna(subset=["release"])
matplotlib.pyplot.plot(releases["release"], releases["version"])
matplotlib.pyplot.savefig("/out/releases.png")
print(releases["codename"][0])
"""


def test_an_image_built_with_pandas_and_matplotlib_plots_with_no_network(online, world):
    (world.www / "plotting").symlink_to(built_fixture("build-slow"))
    script = """echo 'deb [trusted=yes] http://deb.debian.org/plotting ./' >/etc/apt/sources.list
        apt-get update -qq && apt-get install -qq --no-install-recommends python3-pandas python3-matplotlib"""
    flags = ["--allow-host=@debian", "--timeout=40m", "-e", "DEBIAN_FRONTEND=noninteractive"]
    online("image", "build", "--name=plotting", *flags, "sh", "-c", script, timeout=2400)
    assert sum(record["bytes_in"] for record in find(online.records(), "connect")) > 50 << 20

    mounts = ["-v", "/usr/share/distro-info/debian.csv:/data/debian.csv", "-v", "out:/out:rw"]
    done = online("run", "--image=plotting", *mounts, "python3", "-c", PLOT, timeout=900)
    assert done.stdout == "Buzz\n"
    png = (online.cwd / "out/releases.png").read_bytes()
    assert png.startswith(b"\x89PNG") and struct.unpack(">II", png[16:24]) == (640, 480) and len(png) > 5000
    records = online.records()
    assert records[0]["allow_hosts"] == [] and find(
        records, "file_out", path="/out/releases.png", size=len(png)
    )


def test_java_trusts_the_sandboxs_ca_and_the_other_roots(online, world):
    flags = [
        "-v",
        built_fixture("build-slow-java") + ":/java",
        *with_secret(world, "api.test"),
        "--allow-host=other.test",
    ]
    java = ["/java/runtime/bin/java", "-XX:TieredStopAtLevel=1", "-cp", "/java", "Fetch"]
    done = online("run", *flags, *java, "https://api.test/", "https://other.test/", timeout=900)
    assert done.stdout == "ok\nok\n"
    assert world.seen("http")[0]["headers"]["Authorization"] == TOKEN


def test_many_killed_proxies(online, world):
    kill_proxies(online, world, seed=2, count=30)
