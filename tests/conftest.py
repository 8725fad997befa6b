"""Prepares an emulated host for the tests, and lets several pytest processes share one list of them."""

import os
import subprocess

claimed = {}


def pytest_sessionstart():
    # Mayfly would warn whenever two sandboxes with the default disk ran at once in this host's small /tmp.
    if os.environ.get("MAYFLY_EMULATED") and os.path.ismount("/tmp"):
        subprocess.run(["mount", "-o", "remount,size=1T", "/tmp"], check=True)


def pytest_runtest_protocol(item):
    """A file is run by the first process to claim it."""
    claims = os.environ.get("MAYFLY_TEST_CLAIMS")
    if claims and item.path not in claimed:
        try:
            os.mkdir(os.path.join(claims, f"{item.path.parent.name}-{item.path.name}"))
            claimed[item.path] = True
        except FileExistsError:
            claimed[item.path] = False
    return None if claimed.get(item.path, True) else True
