"""What depends on the host's CPU and kernel: a guest's features, and its registers and time in a restore."""

import re
from pathlib import Path

import pytest
from support import wait_until
from support.snapshots import State
from support.vmm import Vmm, spawn, work

CLOCK = "/sys/devices/system/clocksource/clocksource0/current_clocksource"
HOST_FLAGS = set(re.search(r"^flags\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)[1].split())
ON_QEMU = "QEMU" in Path("/proc/cpuinfo").read_text()


@pytest.fixture(scope="module")
def snapshots(tmp_path_factory):
    """Of one guest: with the clock source that it chose, and with the raw TSC, as older snapshots have."""
    (folder := tmp_path_factory.mktemp("vmm") / "first").mkdir()
    vmm = Vmm(folder)
    vmm.boot("tsc=reliable", vcpus=2)
    assert vmm.run(f"cat {CLOCK}") == "kvm-clock"
    saved = {"kvm-clock": vmm.save("chosen")}
    vmm.patch("/vm", state="Resumed")
    assert vmm.run(f"echo tsc >{CLOCK}; cat {CLOCK}") == "tsc"
    saved["tsc"] = vmm.save("raw")
    vmm.stop()
    return saved


def uptime(vmm):
    return float(vmm.run("cat /proc/uptime").split()[0])


def test_a_guest_has_only_features_that_a_snapshot_keeps(snapshots, spawn):
    vmm = spawn()
    vmm.load(snapshots["kvm-clock"])
    flags = set(vmm.run("grep -m1 ^flags /proc/cpuinfo").split())
    assert not flags & {"vmx", "svm", "waitpkg", "monitor", "mpx", "rtm", "amx_tile", "nonstop_tsc"}
    assert {"sse4_2", "x2apic", "tsc_deadline_timer"} <= flags
    # Neither kernel may use QEMU's CMPXCHG16B.
    assert ("cx16" in flags, "cx16" in HOST_FLAGS) == (not ON_QEMU, not ON_QEMU)
    assert vmm.complaints() == []


def test_vector_registers_survive_restores(snapshots, spawn):
    vmm = spawn()
    vmm.load(snapshots["kvm-clock"])
    vmm.run("taskset 2 /guest vectors /held >/dev/null 2>&1 &")
    width = wait_until(lambda: vmm.run("cat /held 2>&-"), "the registers to be filled")
    usable = set() if ON_QEMU else HOST_FLAGS
    assert width == ("zmm" if "avx512f" in usable else "ymm" if "avx2" in usable else "xmm")
    for link in range(2):
        snapshot = vmm.save(f"link{link}")
        vmm.stop()
        vmm = spawn(jailed=True)
        vmm.load(snapshot)
        assert vmm.run("sleep 0.1; cat /held") == width


@pytest.mark.parametrize("source", ["kvm-clock", "tsc"])
def test_time_goes_on_from_a_snapshot_and_catches_up_only_if_asked(snapshots, spawn, work, source):
    vmm = spawn()
    vmm.load(snapshots[source])
    before = uptime(vmm)
    state = State(vmm.save("again"))
    vmm.stop()
    saved_at = state[state.saved_at]
    for age, catches_up, days in [(1, False, 0), (1, True, 1), (-1, True, 0)]:
        state[state.saved_at] = saved_at - age * 86400 * 10**9
        vmm = spawn()
        vmm.load(state.save(work / "aged"), clock_realtime=catches_up)
        first = uptime(vmm)
        assert (first - before) // 86400 == days
        assert float(vmm.run("sleep 0.1; cat /proc/uptime").split()[0]) >= first + 0.09
        vmm.stop()


def test_the_tsc_of_a_guest_under_a_second_old_does_not_go_back(snapshots, spawn, work):
    # An emulated guest takes longer than that to boot, so the age is forged.
    young = State(snapshots["kvm-clock"])
    cycles = int(0.95 * young.tsc_hz)
    for counter in young.counters:
        young[counter] = cycles
    vmm = spawn()
    vmm.load(young.save(work / "young"), resume_vm=False)
    restored = State(vmm.save("restored"))
    assert [cycles <= restored[counter] < 600 * cycles for counter in restored.counters] == [True, True]
