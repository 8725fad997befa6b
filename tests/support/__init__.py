"""What the end-to-end tests share. They drive the installed programs as a user would."""

import os
import time
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
PREFIX = Path(os.environ.get("MAYFLY_PREFIX") or CHECKOUT / ".local")
BIN = PREFIX / "bin"
PRIVATE = PREFIX / "lib" / "mayfly"
BUILD = CHECKOUT / "build"

# Only a hang waits this long, so it suits a busy emulated host too.
PATIENCE = 180


def wait_until(condition, what):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return value
