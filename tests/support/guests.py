"""The images that tests/fixtures/guests builds."""

import subprocess

from support import CHECKOUT


def use_images(mayfly, script):
    """Gives this test's state folder the images of a script there. scripts/test has run it before."""
    folder = subprocess.check_output([CHECKOUT / "tests/fixtures/guests" / script], text=True).strip()
    mayfly.home.mkdir(mode=0o700)
    (mayfly.home / "images").symlink_to(folder + "/images")
