"""The measurements, in groups. Each yields samples by name."""

import contextlib
import functools
import json
import re
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from counters import count_to_first_output
from processes import family, memory, wake_ups
from rig import HOST_ADDRESS, MEMORY_MIB, TRANSFER_MIB, Command, Rig

Samples = dict[str, list[float]]

PYTHON = ["python3", "-c", "print(42)"]
PREWARM = "python3 -c 'print(42)'"
EGRESS = ["--allow-host", "example.test", "--secret", "BENCH_TOKEN@example.test"]
IDLE_SECONDS = 30


def output_of(command: Command) -> str:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, f"{command}: status {done.returncode}\n{done.stdout}{done.stderr}"
    return done.stdout


def settle() -> None:
    """Waits for a quiet machine, so that a pool's refill or a teardown is not the next command's cost."""

    def busy_ticks() -> int:
        with open("/proc/stat") as stat:
            user, nice, system = stat.readline().split()[1:4]
        return int(user) + int(nice) + int(system)

    for _ in range(100):
        before = busy_ticks()
        time.sleep(0.15)
        if busy_ticks() - before <= 1:
            return


def milliseconds(command: Command) -> float:
    began = time.perf_counter()
    output = output_of(command)
    took = time.perf_counter() - began
    assert "print(42)" not in " ".join(command) or "42" in output, f"{command} printed {output!r}"
    return took * 1000


def interleave(commands: dict[str, Command], rounds: int, measure: Callable[[Command], float]) -> Samples:
    """A first round fills the caches and is not counted."""
    samples: Samples = defaultdict(list)
    for done in range(rounds + 1):
        print(f"  round {done} of {rounds}", file=sys.stderr, flush=True)
        for name, command in commands.items():
            settle()
            samples[name].append(measure(command))
    return {name: values[1:] for name, values in samples.items()}


@contextlib.contextmanager
def running(command: Command, says: bytes = b"") -> Iterator[int]:
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout and (not says or any(line.strip() == says for line in process.stdout))
            yield process.pid
        finally:
            process.terminate()


@contextlib.contextmanager
def pool(rig: Rig, shapes: list[dict[str, str | int]]) -> Iterator[int]:
    config = rig.folder / "pool.json"
    warm = [{"memory": f"{MEMORY_MIB}M", "count": 1, **shape} for shape in shapes]
    config.write_text(json.dumps({"warm": warm, "max_sandboxes": 200, "max_memory": "100G"}))
    with running([rig.program("mayfly-pool"), f"--socket={rig.pool_socket}", f"--config={config}"]) as pid:
        while not rig.pool_socket.exists():
            time.sleep(0.1)
        settle()
        yield pid


def starts(rig: Rig, rounds: int) -> Samples:
    pooled = f"--pool={rig.pool_socket}"
    commands = {
        "qemu boot": rig.qemu("exit"),
        "mayfly-vmm boot": rig.vmm("exit"),
        "mayfly cold true": rig.run("--cold", "true"),
        "mayfly template true": rig.run("true"),
        "mayfly template true, 4 GiB": rig.run("true", memory="4G"),
        "mayfly template true, egress and a secret": rig.run(*EGRESS, "true"),
        "mayfly pool true": rig.run(pooled, "true"),
        "runsc true": rig.runsc("true"),
        "bubblewrap true": rig.bubblewrap("true"),
        "qemu python": rig.qemu("python"),
        "mayfly template python": rig.run("--prewarm", PREWARM, *PYTHON),
        "mayfly pool python": rig.run(pooled, "--prewarm", PREWARM, *PYTHON),
        "runsc python": rig.runsc(*PYTHON),
        "bubblewrap python": rig.bubblewrap(*PYTHON),
    }
    if firecracker := shutil.which("firecracker"):
        commands["firecracker boot"] = rig.vmm("exit", firecracker)
    with pool(rig, [{}, {"prewarm": PREWARM}]):
        return interleave(commands, rounds, milliseconds)


def session(rig: Rig, rounds: int) -> Samples:
    """One step in a kept sandbox, beside a new bubblewrap sandbox for the same step."""
    commands = {
        "mayfly exec true": rig.client("exec", "kept", "true"),
        "bubblewrap true": rig.bubblewrap("true"),
        "mayfly eval": rig.client("eval", "kept", "print(42)"),
        "bubblewrap python": rig.bubblewrap(*PYTHON),
    }
    with pool(rig, [{"count": 0}]):
        output_of(rig.client("create", "--name=kept", f"--memory={MEMORY_MIB}M", "--timeout=1h"))
        return interleave(commands, rounds, milliseconds)


def counts(rig: Rig, rounds: int) -> Samples:
    commands = {
        "qemu boot": rig.qemu("echo"),
        "mayfly-vmm boot": rig.vmm("echo"),
        "mayfly template": rig.run("echo", "hi"),
        "mayfly pool": rig.run(f"--pool={rig.pool_socket}", "echo", "hi"),
        "runsc": rig.runsc("echo", "hi"),
        "bubblewrap": rig.bubblewrap("echo", "hi"),
    }
    samples: Samples = defaultdict(list)
    output_of(commands["mayfly template"])
    with pool(rig, [{}]):
        for name, command in [*commands.items()] * min(rounds, 3):
            settle()
            for counter, count in count_to_first_output(command).items():
                samples[f"{name}: {counter}"].append(count)
    return samples


def footprint(rig: Rig, _: int) -> Samples:
    idle = ["sh", "-c", "echo up; exec sleep 1000"]
    with running(rig.qemu("rest"), b"up") as qemu, running(rig.run(*idle), b"up") as cli:
        time.sleep(2 * IDLE_SECONDS)  # by then the guest has reported the memory that was free from the start
        pids = family(cli)
        before = wake_ups(pids)
        time.sleep(IDLE_SECONDS)
        after = wake_ups(pids)
        return {
            "qemu resident": [memory(qemu, MEMORY_MIB).beside_guest],
            "mayfly-vmm resident": [memory(pids[-1], MEMORY_MIB).beside_guest],
            "idle clone private": [sum(memory(pid, MEMORY_MIB).private for pid in pids)],
            **{f"idle wake-ups: {kind}": [after[kind] - before[kind]] for kind in before},
        }


def mib_per_second(command: Command) -> float:
    output = output_of(command)
    took = re.search(r"took ([\d.]+) ([\d.]+) (\d+)", output)
    assert took and took[3] == "0", output
    return TRANSFER_MIB / (float(took[2]) - float(took[1]))


@functools.cache
def add_tap() -> str:
    links = f"""link set lo up
        tuntap add bench0 mode tap
        addr add {HOST_ADDRESS}/24 dev bench0
        link set bench0 up
"""
    subprocess.run(["ip", "-batch", "-"], input=links, text=True, check=True)
    return "bench0"


def throughput(rig: Rig, rounds: int) -> Samples:
    commands = {}
    for job, tap in [("block", None), ("net", add_tap())]:
        commands[f"qemu {job}"] = rig.qemu(job, tap=tap)
        commands[f"mayfly-vmm {job}"] = rig.vmm(job, tap=tap)
    zeroes = f"OPEN:/dev/zero,readbytes={TRANSFER_MIB << 20}"
    with running(["socat", "-U", "-b1048576", "TCP-LISTEN:5001,fork,reuseaddr", zeroes]):
        return interleave(commands, min(rounds, 5), mib_per_second)


def rates(rig: Rig, _: int) -> Samples:
    """Each transfer as a percentage of its limit, in each kind of start."""
    # They are low, so that the limiter sets the pace even on an emulated host.
    disk, net, seconds = 1 << 20, 64 << 10, 6
    address = "192.0.2.9"
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    subprocess.run(["ip", "addr", "add", address, "dev", "lo"], check=True)
    servers = [f"{address}:5002", f"{address}:5003"]
    flags = [f"--disk-rate={disk}", f"--net-rate={net}", *(f"--allow-host={server}" for server in servers)]
    script = Path(__file__).with_name("transfers.py").read_text()
    task = ["python3", "-Sc", script, str(disk * seconds), str(net * seconds), *servers]
    samples: Samples = defaultdict(list)
    with (
        running(["socat", "-t60", "TCP-LISTEN:5002,fork,reuseaddr", "SYSTEM:wc -c"]),
        running(["socat", "-lf/dev/null", "-U", "TCP-LISTEN:5003,fork,reuseaddr", "OPEN:/dev/zero"]),
        pool(rig, [{}]),
    ):
        starts: list[list[str]] = [["--cold"], [], [f"--pool={rig.pool_socket}"]]
        for start in starts:
            settle()
            for name, rate in json.loads(output_of(rig.run(*start, *flags, *task))).items():
                percent = 100 * rate / (disk if name.startswith("disk") else net)
                samples[name].append(percent)
    return {**samples, "worst error": [max(abs(value - 100) for each in samples.values() for value in each)]}


def crowd(rig: Rig, rounds: int) -> Samples:
    """The two cannot be interleaved, so half of the lone starts come before the crowd and half after."""

    def start_times() -> list[float]:
        return interleave({"": rig.run("true")}, rounds, milliseconds)[""]

    def available_mib() -> float:
        return int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0]) / 1024

    idle = rig.run("--timeout=1h", "--disk=16M", "sh", "-c", "echo up; exec sleep 10000")
    alone = start_times()
    before = available_mib()
    with contextlib.ExitStack() as others:
        owners = [others.enter_context(running(idle, b"up")) for _ in range(100)]
        crowded = start_times()
        owners += [others.enter_context(running(idle, b"up")) for _ in range(100)]
        time.sleep(IDLE_SECONDS)
        whole = (before - available_mib()) / len(owners)
        private = [sum(memory(pid, MEMORY_MIB).private for pid in family(owner)) for owner in owners[::10]]
    return {
        "start alone": alone + start_times(),
        "start among 100": crowded,
        "each of 200, private": private,
        "each of 200, with the host kernel's share": [whole],
    }
