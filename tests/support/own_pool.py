"""The pools that a test's commands start on demand."""

import contextlib
import os
import signal

from support import wait_until
from support.cli import processes_naming


def folders(cli):
    return list(cli.home.glob("run/pools/*"))


def keepers(cli):
    return [pid for folder in folders(cli) for pid in processes_naming(str(folder))]


@contextlib.contextmanager
def own_pools(cli):
    """Empty pools end quickly inside this, and none is left after it."""
    cli.env["MAYFLY_POOL_LINGER"] = "200ms"
    try:
        yield
    finally:
        for pid in keepers(cli):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
        wait_until(lambda: not keepers(cli), "the pools to end")
