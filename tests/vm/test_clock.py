"""A long-lived sandbox follows its host's clock."""

import os
import subprocess

from support import BIN, TIMEOUT
from support.cli import mayfly

# The guest answers each line with its time of day.
SCRIPT = """
import subprocess, sys, time
task = subprocess.Popen(
    [sys.argv[1], "run", "-i", "--", "sh", "-c", "while read _; do date +%s.%N; done"],
    stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)

def guest_time():
    task.stdin.write(b"\\n")
    return float(task.stdout.readline())

def move_clock(seconds):
    time.clock_settime(time.CLOCK_REALTIME, time.time() + seconds)

guest_time()
for jump in (86400, -86400):
    move_clock(jump)
    for _ in range(300):
        if abs((error := guest_time() - time.time())) < 60:
            break
        time.sleep(0.2)
    print(round(error / 3600))

# The guest runs a little fast, as far as it can tell, and must not step back for that.
readings = [guest_time()]
move_clock(-0.9)
while readings[-1] < readings[0] + 3:
    readings.append(guest_time())
move_clock(0.9)
print(readings == sorted(readings))
task.stdin.close()
sys.exit(task.wait())
"""


def test_the_guest_follows_jumps_of_the_hosts_clock_but_never_steps_back_for_drift(mayfly):
    # Only an emulated host's clock may be set.
    own_host = [] if os.environ.get("MAYFLY_EMULATED") else [BIN / "mayfly", "emulate", "--"]
    command = [*own_host, "/usr/bin/python3", "-c", SCRIPT, BIN / "mayfly"]
    env = {"PATH": mayfly.env["PATH"], "MAYFLY_HOME": "/tmp/home"} if own_host else mayfly.env
    done = subprocess.run(
        command, cwd=mayfly.cwd, env=env, input=b"", capture_output=True, timeout=2 * TIMEOUT
    )
    assert (done.returncode, done.stdout.split()) == (0, [b"0", b"0", b"True"]), done.stderr
