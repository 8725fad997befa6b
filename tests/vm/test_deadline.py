"""The deadline holds while its owner is stopped. test_containment.py has a guest that ignores it."""

import contextlib
import os
import signal
import time

import pytest
from support import TIMEOUT, wait_until
from support.cli import mayfly
from support.jailer import is_stopped
from support.pool import Pool


def run_with_stopped_owner(mayfly, pool, seconds):
    """Returns the status and stderr, or None if the time was up before the owner could be stopped."""
    # The shell's own commands would get through in the moment between the VM's waking and a kill.
    script = f"echo >/w/early; echo up; read -t {2 * seconds} _; echo >/w/late"
    flags = ["-i", f"--timeout={seconds}s", "-v", "w:/w:rw"]
    silent, held = os.pipe()
    with (
        open(silent) as stdin,
        open(held, "w"),
        mayfly.start("run", *flags, "bash", "-c", script, stdin=stdin) as task,
    ):
        is_up = task.stdout.readline() == b"up\n"
        owner, began = pool.process if pool else task, time.monotonic()
        owner.send_signal(signal.SIGSTOP)
        try:
            is_in_time = is_up and not mayfly.records("limit")
            if is_in_time:
                vmm = mayfly.vmm_pid()
                wait_until(lambda: is_stopped(vmm), "the VM to be stopped")
                time.sleep(max(0, began + 2 * seconds + 0.5 - time.monotonic()))
        finally:
            owner.send_signal(signal.SIGCONT)
        stderr = task.communicate(timeout=TIMEOUT)[1]
    return (task.returncode, stderr) if is_in_time else None


@pytest.mark.parametrize("owner", ["cli", "pool"])
def test_a_task_ends_on_time_while_its_owner_is_stopped(mayfly, owner):
    with Pool(mayfly) if owner == "pool" else contextlib.nullcontext() as pool:
        # A busy host may need longer to start the task.
        attempts = (run_with_stopped_owner(mayfly, pool, seconds) for seconds in (3, 10, 30))
        status, stderr = next(filter(None, attempts))
    assert b"ran out of time" in stderr
    assert (status, os.listdir(mayfly.cwd / "w")) == (124, ["early"])
    assert [record["limit"] for record in mayfly.records("limit")] == ["timeout"]
