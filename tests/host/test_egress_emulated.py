"""`run --emulate` with egress, against a server on the loopback of a namespace that has nothing else."""

import contextlib
import subprocess
import sys

from support.cli import mayfly
from support.egress import TOKEN, Namespace, find, make_certificates, start_and_await

SERVER = """
import http.server, ssl, sys, threading
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(b"HTTP/1.0 200 OK\\r\\n\\r\\n%r\\n" % (self.headers["Authorization"] == sys.argv[1]))
server = http.server.HTTPServer(("127.0.0.1", 443), Handler)
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("server.pem", "server.key")
server.socket = tls.wrap_socket(server.socket, server_side=True)
threading.Thread(target=server.serve_forever, daemon=True).start()
print("ready", flush=True)
sys.stdin.read()
"""


def test_an_emulated_run_uses_a_secret_at_the_real_hosts_loopback(mayfly, tmp_path):
    hosts = tmp_path / "hosts"
    hosts.write_text("127.0.0.1 localhost api.test\n203.0.113.1 own.test\n10.0.2.2 disguised.test\n")
    make_certificates(tmp_path)
    with contextlib.ExitStack() as stack:
        host = Namespace(stack, {"/etc/hosts": hosts})
        host.must("ip", "-batch", "-", input="link set lo up\naddr add 203.0.113.1/32 dev lo\n")
        start_and_await(stack, [*host.enter, sys.executable, "-c", SERVER, TOKEN], cwd=tmp_path)
        mayfly.wrapper = [*host.enter, "env", f"--chdir={mayfly.cwd}"]
        flags = ["--emulate", "--cold", "--allow-host=*.test", "--secret=TOKEN@api.test"]
        flags += ["--allow-private=127.0.0.1", "--allow-private=10.0.0.0/8", "--ca-file", tmp_path / "ca.pem"]
        script = (
            'curl -s -H "Authorization: $TOKEN" https://own.test/ https://disguised.test/ https://api.test/'
        )
        done = mayfly.sh(script, *flags, env={"TOKEN": TOKEN})

    assert done.stdout == "True\n"
    assert "203.0.113.1, is this machine's own" in done.stderr
    assert "10.0.2.2, is the real host's loopback" in done.stderr
    assert find(mayfly.records(), "connect", host="api.test", address="127.0.0.1", decision="allow")
    assert subprocess.run(["grep", "-rqF", TOKEN, tmp_path]).returncode == 1
