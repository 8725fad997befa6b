"""Seeded moments at which to kill a process."""

import os
import random

KILLS = int(os.environ.get("MAYFLY_TEST_KILLS") or 5)


def kill_moments(seed, length, has_hit):
    """Yields times that are spread over `length` seconds.

    A kill that comes before the work or after it tests nothing, so this goes on until `has_hit()` is true.
    """
    draw = random.Random(seed)
    for _ in range(5):
        for step in range(KILLS):
            yield length * (step + draw.random()) / KILLS
        if has_hit():
            return
    raise AssertionError("no kill came while the work was under way")
