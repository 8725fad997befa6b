"""What tests/host does with stand-ins for the VMs, with real guests."""

import os
import subprocess
import sys

import pytest
from support import CHECKOUT
from support.model_run import run_seeds
from support.site import Site


def test_no_work_is_lost_where_features_meet():
    env = {key: value for key, value in os.environ.items() if key != "MAYFLY_TEST_CLAIMS"}
    pytest_again = [sys.executable, "-B", "-m", "pytest", "-q", "--tb=short", "tests/host/test_lost_work.py"]
    subprocess.run(pytest_again, cwd=CHECKOUT, env=env | {"MAYFLY_TEST_VMS": "1"}, check=True)


@pytest.mark.parametrize("is_remote", [False, True], ids=["local", "remote"])
def test_the_model_holds_for_more_seeds(is_remote):
    with Site(is_remote, has_vms=True) as site:
        run_seeds(site, range(3, 23), length=20)
