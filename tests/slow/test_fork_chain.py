"""Each link is a fork of the last, made while a program rewrites and checks its memory and its disk."""

from support import CHECKOUT, wait_until
from support.checkpoints import detach, entries, fork, say, store
from support.cli import mayfly
from support.pool import Pool


def check_all(box, churn):
    """Returns the number of rounds so far."""
    script = """rm -f /answer; : >/ask
        until [ -s /answer ] || ! pgrep python3 >/dev/null; do sleep 0.2; done; cat /answer"""
    done = box.sh(script)
    assert done["exit_code"] == 0, box.pool.mayfly("attach", box.id, churn, status=None).stderr
    return int(done["stdout"])


def run_chain(mayfly, links, **policy):
    with Pool(mayfly) as pool:
        box = pool.create(disk="64M", timeout="1h", **policy)
        churn = detach(box, "python3", "-c", (CHECKOUT / "tests/fixtures/churn.py").read_text())
        rounds = check_all(box, churn)
        for link in range(links):
            # Every fifth parent is saved twice, so that KVM's log alone says what changed.
            if link % 5 == 1:
                fork(box)[0]("DELETE")
            parent, (box,) = box, fork(box)
            parent("DELETE")
            before, rounds = rounds, check_all(box, churn)
            assert rounds > before
        assert say(box, "dmesg --level=err,crit,alert,emerg | grep -E 'EXT4|I/O|BUG' || :") == ""
        wait_until(lambda: len(entries(mayfly)) == 1, "the ancestors' folders to go")
        (folder,) = store(mayfly).iterdir()
        assert len(list(folder.glob("memory-*"))) <= 8 and len(list(folder.glob("disk-*"))) <= 8
    assert entries(mayfly) == []


def test_a_short_chain(mayfly):
    run_chain(mayfly, 3, memory="128M")


def test_a_chain_of_fifty(mayfly):
    run_chain(mayfly, 50, memory="128M", cpus=2)


def test_a_chain_from_a_guest_that_booted(mayfly):
    run_chain(mayfly, 2, memory="128M", cold=True)
