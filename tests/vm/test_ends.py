"""A sandbox's changes are made safe before its VM goes, also when a disk of the host is full."""

import contextlib
import json
import subprocess

import pytest
from support import TIMEOUT, wait_until
from support.model_run import run_seeds
from support.site import Site


@contextlib.contextmanager
def small_disk(folder, size):
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "none", folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=False)


def fill(folder):
    with contextlib.suppress(OSError), open(folder / "filler", "ab", buffering=0) as filler:
        while True:
            filler.write(bytes(1 << 20))


@pytest.fixture(params=[False, True], ids=["local", "remote"])
def site(request):
    """The pool's state folder has a small disk of its own."""
    site = Site(request.param, has_vms=True)
    site.server.env["MAYFLY_RUN_DIR"] = str(site.folder / "run")
    with small_disk(site.server.home, "64m"), site:
        yield site


def test_a_full_state_disk_refuses_rm_and_the_reserve_serves_a_deadline_and_a_stop(site):
    boxes = [site.create() for _ in range(3)]
    for box in boxes:
        site.sh(box, f"head -c 300K /dev/urandom >{box}")
    removed, expired, stopped = boxes
    site.cli("update", expired, "--timeout=5s")
    fill(site.server.home)
    said = site.cli("rm", removed, status=125).stderr
    assert "no space left" in said and "--abandon" in said and removed in site.states()
    wait_until(lambda: expired not in site.states(), "the deadline")

    (site.server.home / "filler").unlink()
    site.sh(removed, f"echo lived on >>{removed}")
    site.cli("rm", removed)
    fill(site.server.home)
    site.process.terminate()
    assert site.process.wait(TIMEOUT) == 0
    (site.server.home / "filler").unlink()
    site.start()
    if site.is_remote:
        site.cli("sync", expired, stopped)
    assert [(site.source / box).stat().st_size - (300 << 10) for box in boxes] == [9, 0, 0]


def test_changes_that_the_reserve_cannot_take_wait_in_the_vm_for_room():
    site = Site(is_remote=True, has_vms=True)
    site.server.env["MAYFLY_RUN_DIR"] = str(site.folder / "run")
    with small_disk(site.server.home, "32m"), site:
        box = site.create()
        site.sh(box, "head -c 6M /dev/urandom >large")
        site.cli("update", box, "--timeout=2s")
        fill(site.server.home)
        wait_until(lambda: "no room for its changes" in site.stderr.read_text(), "the pool to say so")
        assert "no room" in site.cli("rm", box, status=125).stderr
        (site.server.home / "filler").unlink()
        wait_until(lambda: box not in site.states(), "the sandbox to end")
        site.cli("sync", box)
        assert (site.source / "large").stat().st_size == 6 << 20


@pytest.mark.slow
def test_work_from_before_a_servers_run_folder_filled_is_kept_as_doubted():
    # With the default max_disk, the writes would stall before the folder filled.
    site = Site(is_remote=True, has_vms=True, tenant_settings={"max_disk": "10G"})
    with small_disk(site.server.home / "run", "24m"), site:
        box = site.create()
        site.sh(box, "echo early >f")
        site.cli("exec", box, "sh", "-c", "head -c 40M /dev/urandom >/large; sync", status=125)
        done = site.cli("rm", "--json", box, status=125)
        end = json.loads(done.stdout)
        assert (end["writeback"], end["changes"]) == ("lost", "kept") and "may be damaged" in done.stderr
        assert site.files(end["changes_at"]) == {"w/f": "early"} and site.files() == {}
        assert "--force" in site.cli("apply", end["changes_at"], status=125).stderr


@pytest.mark.parametrize("is_remote", [False, True], ids=["local", "remote"])
def test_the_model_holds_with_real_guests(is_remote):
    with Site(is_remote, has_vms=True) as site:
        run_seeds(site, [1, 2], length=14)
