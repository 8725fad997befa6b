"""The long form of the chain in tests/vm/test_vmm_snapshots.py."""

from support.restore_chain import run_chain
from support.vmm import spawn, work


def test_a_busy_guest_survives_a_hundred_restores(spawn, work):
    run_chain(spawn, work, 100)
