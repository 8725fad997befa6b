"""Compares the JUnit reports that scripts/compare-guest made. Fails if a test passes only on the host."""

import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree


def passed_tests(report: Path) -> Counter[str]:
    """Tests can share a name. A suite that crashed or hung leaves no report, and so has passed nothing."""
    if not report.exists():
        return Counter()
    cases = ElementTree.parse(report).iter("testcase")
    return Counter(
        f"{case.get('classname', '')} {case.get('name')}".strip()
        for case in cases
        if not any(child.tag in ("failure", "error", "skipped") for child in case)
    )


def main(folder: Path, suites: list[str]) -> int:
    status = 0
    print("| Suite | Pass on the host | In the guest | Only on the host |\n| --- | --- | --- | --- |")
    for suite in suites:
        host, guest = (passed_tests(folder / side / f"{suite}.xml") for side in ("host", "guest"))
        print(f"| {suite} | {host.total()} | {guest.total()} | {', '.join(sorted(host - guest))} |")
        if not host or host - guest:
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
