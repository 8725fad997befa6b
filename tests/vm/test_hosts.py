"""The least that must work on every host. `scripts/test --host` runs these on the other emulated ones."""

import functools
import http.server
import shlex
import socketserver
import subprocess
import threading

from support import examples
from support.cli import mayfly
from support.pool import Pool
from support.vmm import private_network


def test_the_readmes_first_command(mayfly):
    # Once it has set Mayfly up, scripts/try is `mayfly run`.
    script, *words = shlex.split(examples("README.md")[0].splitlines()[0], comments=True)
    assert script == "scripts/try"
    assert mayfly("run", *words).stdout == "42\n"
    assert mayfly.records("start")[0]["started_from"] == "template"


def test_a_task_has_kvmclock_and_can_run_x86_64_v2_programs(mayfly):
    script = "cat /sys/devices/system/clocksource/*/current_clocksource; /lib64/ld-linux-x86-64.so.2 --help"
    said = mayfly.sh(script).stdout
    assert said.startswith("kvm-clock\n") and "x86-64-v2 (supported" in said


def test_a_pools_sandbox_fetches_from_an_allowed_host(private_network, mayfly):
    address = "10.9.0.20"
    for words in ("link set lo up", f"address add {address}/32 dev lo"):
        subprocess.run(["/bin/busybox", "ip", *words.split()], check=True)
    (mayfly.cwd / "page").write_text("fetched\n")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=mayfly.cwd)
    with socketserver.TCPServer((address, 8000), handler) as server, Pool(mayfly, warm=1) as pool:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        pool.await_state("warm", 1)
        done = mayfly("run", "--allow-host", f"{address}:8000", "curl", "-sS", f"http://{address}:8000/page")
        server.shutdown()
    assert done.stdout == "fetched\n"
    assert mayfly.records("start")[0]["started_from"] == "pool"
