"""Standard streams, the terminal and signals."""

import hashlib
import os
import random
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest
from support import TIMEOUT, wait_until
from support.cli import mayfly, peak_memory, processes_naming
from support.terminal import Terminal


@pytest.mark.slow
def test_100_mb_on_both_streams_reach_a_slow_reader_whole(mayfly):
    # Its length is odd, so chunks end inside characters.
    block = "".join(f"{n}数据😀" for n in range(70000)).encode() + b"x"
    (mayfly.cwd / "block").write_bytes(block)
    repeats = 100_000_000 // len(block) + 1
    script = f"spill() {{ cat $(yes /block | head -n {repeats}); }}; spill & spill >&2; wait; cat"
    task = mayfly.start("run", "-i", "-v", "block:/block", "--", "sh", "-c", script, stdin=subprocess.PIPE)
    whole = []

    def read_slowly(pipe):
        pipe.peek(1)
        time.sleep(2)
        whole.append(all(pipe.read(len(block)) == block for _ in range(repeats)))

    readers = [threading.Thread(target=read_slowly, args=[pipe]) for pipe in (task.stdout, task.stderr)]
    for reader in readers:
        reader.start()
    for reader in readers:
        reader.join()
    assert whole == [True, True]
    assert peak_memory(task.pid) < 16 << 20
    assert task.communicate(timeout=TIMEOUT) == (b"", b"") and task.returncode == 0


def test_input_arrives_whole(mayfly):
    data = random.Random(1).randbytes(3_000_000)
    done = mayfly("run", "-i", "md5sum", input=data, text=False)
    assert done.stdout.split()[0].decode() == hashlib.md5(data).hexdigest()


@pytest.mark.parametrize("source", ["sleep 1000", "yes"])
def test_input_that_is_never_read_keeps_nothing_waiting(mayfly, source):
    with subprocess.Popen(source.split(), stdout=subprocess.PIPE) as writer:
        done = mayfly.sh("sleep 1000 & echo done", "-i", stdin=writer.stdout)
        writer.kill()
    assert done.stdout == "done\n"


def test_a_reader_that_leaves_ends_the_task(mayfly):
    task = mayfly.start("run", "yes")
    assert task.stdout.readline() == b"y\n"
    task.stdout.close()
    assert task.wait(TIMEOUT) == 128 + signal.SIGPIPE


def test_output_that_cannot_be_saved_is_a_failure(mayfly):
    with open("/dev/full", "w") as full:
        assert "no space left" in mayfly("run", "echo", "lost", stdout=full, status=125).stderr


def test_a_time_out_holds_against_children_and_a_stalled_reader(mayfly):
    task = mayfly.start("run", "--timeout", "3s", "--", "sh", "-c", "setsid sleep 1000 & trap '' TERM; yes")
    assert task.wait(TIMEOUT) == 124
    assert task.stderr.read() == b"mayfly: the task ran out of time (3s); raise --timeout\n"
    assert [(r["limit"], r["reported_by"]) for r in mayfly.records("limit")] == [("timeout", "host")]
    assert mayfly.records("end")[0]["reason"] == "timeout"
    assert mayfly.leftovers() == []


def start_waiting(mayfly, script):
    task = mayfly.start("run", "--", "sh", "-c", f"{script}; echo up; sleep 1000 & wait")
    assert task.stdout.readline() == b"up\n"
    assert mayfly.leftovers() != []
    return task


@pytest.mark.parametrize(
    "number, trap, said",
    [(signal.SIGINT, "trap 'echo bye; exit 0' INT", b"bye\n"), (signal.SIGTERM, "trap '' TERM", b"")],
)
def test_a_signal_reaches_the_task_and_ends_it_either_way(mayfly, number, trap, said):
    task = start_waiting(mayfly, trap)
    task.send_signal(number)
    assert task.communicate(timeout=TIMEOUT) == (said, b"")
    assert task.returncode == 128 + number
    assert mayfly.records("end")[0]["reason"] == "cancelled"
    assert mayfly.leftovers() == []


def test_sigkill_leaves_nothing(mayfly):
    start_waiting(mayfly, "true").kill()
    wait_until(lambda: mayfly.leftovers() == [], "the VM to follow its owner")
    assert [record["event"] for record in mayfly.records()] == ["start", "exec_start"]


def test_the_next_start_sweeps_up_if_the_jailer_was_killed_too(mayfly):
    task = start_waiting(mayfly, "true")
    name = "mayfly-" + mayfly.records()[0]["sandbox"]
    task.send_signal(signal.SIGSTOP)
    os.kill(int(Path(f"/proc/{task.pid}/task/{task.pid}/children").read_text()), signal.SIGKILL)
    task.kill()
    wait_until(lambda: processes_naming(name) == [], "the VM to follow its jailer")
    assert mayfly.leftovers() != []
    mayfly("run", "true")
    assert mayfly.leftovers() == []


def test_a_terminal_resizes_and_takes_ctrl_c(mayfly):
    terminal = Terminal(30, 100)
    modes = terminal.modes()
    script = """trap 'stty size' WINCH; trap 'exit 9' INT; tty; stty size; read line; echo "got $line"
        while :; do sleep 1000 & wait; done"""
    task = terminal.start(mayfly, "run", "-it", "--timeout", "100s", "--", "sh", "-c", script)
    terminal.expect(b"/dev/pts/0\r\n30 100\r\n")
    terminal.type(b"word\r")
    terminal.expect(b"got word\r\n")
    terminal.resize(40, 120)
    terminal.expect(b"40 120\r\n")
    terminal.type(b"\x03")
    assert task.wait(TIMEOUT) == 9
    assert terminal.modes() == modes
