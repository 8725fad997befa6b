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


@pytest.mark.parametrize("owner", ["cli", "pool"])
def test_a_task_ends_on_time_while_its_owner_is_stopped(mayfly, owner):
    # The shell's own commands would get through in the moment between the VM's waking and a kill.
    script = "echo >/w/early; echo up; read -t 4 _; echo >/w/late"
    with contextlib.ExitStack() as stack:
        pool = stack.enter_context(Pool(mayfly)) if owner == "pool" else None
        flags = ["-i", "--timeout=3s", "-v", "w:/w:rw"]
        silent, held = os.pipe()
        stack.callback(os.close, silent)
        stack.callback(os.close, held)
        task = stack.enter_context(mayfly.start("run", *flags, "bash", "-c", script, stdin=silent))
        assert task.stdout.readline() == b"up\n"
        stopped, began, vmm = pool.process if pool else task, time.monotonic(), mayfly.vmm_pid()
        stopped.send_signal(signal.SIGSTOP)
        try:
            wait_until(lambda: is_stopped(vmm), "the VM to be stopped")
            time.sleep(max(0, began + 4.5 - time.monotonic()))
        finally:
            stopped.send_signal(signal.SIGCONT)
        assert b"ran out of time (3s)" in task.communicate(timeout=TIMEOUT)[1]
    assert (task.returncode, os.listdir(mayfly.cwd / "w")) == (124, ["early"])
    assert [record["limit"] for record in mayfly.records("limit")] == ["timeout"]
