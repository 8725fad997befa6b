"""The real CLI, gateway and pool, with stand-ins for the VMs, against a model of two folders.

MAYFLY_TEST_SEEDS=FIRST-LAST chooses the seeds. Each runs once with a local pool and once through a gateway.
Without it, only a third of them go through a gateway, which takes over twice as long.
"""

import os

import pytest
from support.live_model import run_live_seeds
from support.model_run import run_seeds
from support.site import Site

FIRST, _, LAST = os.environ.get("MAYFLY_TEST_SEEDS", "1-1500").partition("-")
SEEDS = range(int(FIRST), int(LAST or FIRST) + 1)
REMOTE_SEEDS = SEEDS if "MAYFLY_TEST_SEEDS" in os.environ else SEEDS[:500]
# A sequence with --live takes much longer, so only one seed in so many has one.
LIVE_SHARE = 40


@pytest.mark.parametrize("is_remote", [False, True], ids=["local", "remote"])
def test_no_sequence_of_commands_and_faults_loses_work_or_lies(is_remote):
    with Site(is_remote, has_vms=False) as site:
        run_seeds(site, REMOTE_SEEDS if is_remote else SEEDS, length=20)


@pytest.mark.parametrize("is_remote", [False, True], ids=["local", "remote"])
def test_live_mounts_agree_after_each_command_whatever_came_before(is_remote):
    with Site(is_remote, has_vms=False) as site:
        run_live_seeds(site, (REMOTE_SEEDS if is_remote else SEEDS)[::LIVE_SHARE], length=12)
