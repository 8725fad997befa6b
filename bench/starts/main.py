"""Runs the measurements for scripts/bench, as root, and writes the results to the current folder."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from measures import GROUPS
from report import Results, chart, markdown
from rig import Rig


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
    parser.add_argument("--only", action="append", choices=GROUPS, help="a group to run (default: all)")
    options = parser.parse_args()

    results: Results = {}
    with tempfile.TemporaryDirectory(prefix="mayfly-bench-", dir="/var/tmp") as folder:
        rig = Rig(options.prefix, Path(folder))
        try:
            for name in options.only or GROUPS:
                print(f"measuring {name}", file=sys.stderr)
                results[name] = GROUPS[name](rig, options.rounds)
                save(results)
        finally:
            subprocess.run(["umount", "--lazy", rig.root], check=True)
    print(Path("report.md").read_text(), end="")


if __name__ == "__main__":
    main()
