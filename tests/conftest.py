"""Lets several pytest processes share one list of tests: a file is run by the first to claim it."""

import os

claimed = {}


def pytest_runtest_protocol(item):
    claims = os.environ.get("MAYFLY_TEST_CLAIMS")
    if claims and item.path not in claimed:
        try:
            os.mkdir(os.path.join(claims, f"{item.path.parent.name}-{item.path.name}"))
            claimed[item.path] = True
        except FileExistsError:
            claimed[item.path] = False
    return None if claimed.get(item.path, True) else True
