"""What the end-to-end tests share. They drive the installed programs as a user would."""

import os
import re
import time
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
PREFIX = Path(os.environ.get("MAYFLY_PREFIX") or CHECKOUT / ".local")
BIN = PREFIX / "bin"
PRIVATE = PREFIX / "lib" / "mayfly"
BUILD = CHECKOUT / "build"

# Only a hang waits this long, so it suits a busy emulated host too.
TIMEOUT = 180


def examples(page, language="sh"):
    """The code blocks of a page of the manual."""
    return re.findall(f"```{language}\n(.*?)```", (CHECKOUT / page).read_text(), re.DOTALL)


def wait_until(condition, what):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + TIMEOUT
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return value
