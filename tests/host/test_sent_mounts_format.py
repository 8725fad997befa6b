"""What an earlier release's CLI kept of the mounts that it sent to a gateway."""

import http.server
import threading

from support import BIN, CHECKOUT
from support.cli import mayfly
from support.working_set import shell


def test_changes_that_wait_for_a_state_of_format_1_are_fetched_and_applied(mayfly):
    mayfly.home.mkdir()
    shell(
        mayfly,
        f"""umask 022; mkdir source; echo old | tee source/a source/b source/gone
        tar -xf {CHECKOUT}/tests/fixtures/sent-mounts-v1.tar.gz -C {mayfly.home}""",
    )
    (state,) = mayfly.home.glob("sent/*/" + "[0-9a-f]" * 12)

    class Gateway(http.server.BaseHTTPRequestHandler):
        def answer(self):
            has_it = (self.command, self.path) == ("GET", f"/v1/changes/{state.name}/0")
            body = (mayfly.home / "changes").read_bytes() if has_it else b'{"error":"","code":"not_found"}'
            self.send_response(200 if has_it else 404)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST = do_DELETE = answer

    # The sample's paths are under /tmp/sample. The programs move too, since the checkout may be in /tmp.
    place = """set -e; mkdir "$0/prefix"; mount --bind "$1" "$0/prefix"; shift
        mount --rbind "$0" /mnt; mount -t tmpfs none /tmp; mkdir /tmp/sample
        mount --bind /mnt/work /tmp/sample; mkdir /tmp/sample/home
        mount --bind /mnt/mayfly-home /tmp/sample/home; exec "$@" """
    mayfly.wrapper = ["unshare", "-Urm", "sh", "-c", place, mayfly.cwd.parent, BIN.parent]
    mayfly.program = "/mnt/prefix/bin/mayfly"
    with http.server.HTTPServer(("127.0.0.1", 0), Gateway) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = {
            "MAYFLY_POOL": f"http://127.0.0.1:{server.server_port}",
            "MAYFLY_KEY": "k",
            "MAYFLY_HOME": "/tmp/sample/home",
        }
        mayfly("sync", state.name, env=env)
        server.shutdown()
    assert shell(mayfly, "cd source; grep -r . | sort").split() == ["a:task", "b:task", "new:task"]
