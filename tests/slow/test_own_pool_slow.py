"""Your own pool, with real guests."""

import os
import socket
import time

from support import wait_until
from support.cli import mayfly_as_user
from support.own_pool import folders, keepers, own_pools

LISTEN = "python3 -m http.server 8000 >/dev/null 2>&1 & until curl -so /dev/null localhost:8000; do :; done"


def test_it_needs_no_root_and_an_open_connection_is_use(mayfly_as_user):
    cli = mayfly_as_user
    with own_pools(cli):
        box = cli("create", "-v", "p:/w:rw", "--idle-timeout=8s").stdout.strip()
        assert os.stat(f"/proc/{keepers(cli)[0]}").st_uid != 0
        cli("exec", box, "sh", "-c", f"echo made >/w/file; {LISTEN}")
        address, port = cli("port", box, "8000").stdout.split(":")
        with socket.create_connection((address, int(port))):
            time.sleep(12)
        assert cli("ls", "-q").stdout.split() == [box] and not (cli.cwd / "p/file").exists()
        wait_until(lambda: not folders(cli), "the sandbox and its pool to end")
    assert (cli.cwd / "p/file").read_text() == "made\n"
    assert cli.records("end")[0]["reason"] == "idle" and cli.leftovers() == []
