"""Runs measurements for scripts/bench, and adds the results to those in the current folder."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from costs import edits, freed, fresh_memory, syncs
from jobs import jobs
from large_tree import large_tree
from measures import counts, crowd, footprint, rates, session, starts, throughput
from report import Results, chart, markdown
from rig import Rig
from shell import shell, shell_jobs

MEASURES = [
    starts,
    session,
    shell,
    shell_jobs,
    counts,
    edits,
    syncs,
    fresh_memory,
    freed,
    jobs,
    footprint,
    throughput,
    rates,
    crowd,
]
GROUPS = {group.__name__: group for group in MEASURES}


def save(results: Results) -> None:
    kvm = "emulated" if os.environ.get("MAYFLY_EMULATED") else "hardware"
    machine = {"kvm": kvm, "kernel": os.uname().release, "cpus": os.cpu_count()}
    Path("results.json").write_text(json.dumps({**machine, "samples": results}, indent=1) + "\n")
    report = f"On {kvm} KVM, Linux {machine['kernel']}, {machine['cpus']} CPU(s).\n\n{markdown(results)}"
    Path("report.md").write_text(report)
    if "starts" in results:
        Path("starts.svg").write_text(chart(results["starts"], f"Whole-process time on {kvm} KVM"))


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench")
    parser.add_argument("prefix", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--rounds", type=int, default=9, help="runs of each command (default: 9)")
    parser.add_argument(
        "--only", action="append", choices=[*GROUPS, "large_tree"], help="a group to run (default: all)"
    )
    parser.add_argument("--without-vms", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    chosen = options.only or [*GROUPS, "large_tree"]

    earlier = Path("results.json")
    results: Results = json.loads(earlier.read_text())["samples"] if earlier.exists() else {}
    with tempfile.TemporaryDirectory(prefix="mayfly-bench-", dir="/var/tmp") as folder:
        if options.without_vms:
            if "large_tree" in chosen:
                results["large_tree"] = large_tree(options.prefix, Path(folder), options.rounds)
            return save(results)
        rig = Rig(options.prefix, Path(folder))
        try:
            for name in filter(GROUPS.__contains__, chosen):
                print(f"measuring {name}", file=sys.stderr)
                results[name] = GROUPS[name](rig, options.rounds)
                save(results)
        finally:
            subprocess.run(["umount", "--lazy", rig.root], check=True)
    save(results)
    print(Path("report.md").read_text(), end="")


if __name__ == "__main__":
    main()
