"""--disk-rate and --net-rate are not exceeded. bench/ measures how nearly they are reached."""

import json

from support import CHECKOUT
from support.cli import mayfly
from support.egress import world
from support.egress_runs import online
from support.pool import Pool

TRANSFERS = (CHECKOUT / "bench/starts/transfers.py").read_text()
# Low enough that an emulated guest with no limit goes past them.
LIMITS = {"disk": 1 << 20, "net": 64 << 10}


def test_no_transfer_in_a_warm_vm_is_faster_than_its_rate(online, world):
    disk, net = LIMITS.values()
    (world.www / "large").write_bytes(bytes(2 * net))
    servers = ["api.test:7000", "files.test:80"]
    flags = [f"--disk-rate={disk}", *(f"--allow-host={server}" for server in servers)]
    with Pool(online, warm=1, config={"ceilings": {"net_rate": net}}) as pool:
        pool.await_state("warm", 1)
        done = online("run", *flags, "python3", "-Sc", TRANSFERS, str(2 * disk), str(2 * net), *servers)
    rates = json.loads(done.stdout)
    assert len(rates) == 4
    for name, rate in rates.items():
        assert rate < 1.1 * LIMITS[name.split()[0]], rates
    start = online.records("start")[0]
    assert (start["started_from"], start["limits"]["disk_rate"]) == ("pool", disk)
    assert start["limits"]["net_rate"] == net
