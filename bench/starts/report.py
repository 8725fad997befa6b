"""Samples as Markdown tables and as a chart."""

import statistics
from dataclasses import dataclass
from html import escape

Results = dict[str, dict[str, list[float]]]


@dataclass
class Target:
    title: str
    group: str
    ours: str
    unit: str
    bound: float
    peer: str = ""  # if named, the bound is on the ratio to it
    at_least: bool = False


TEMPLATE = "mayfly template true"
TARGETS = [
    Target("`mayfly-vmm` cold boot, to QEMU's", "starts", "mayfly-vmm boot", "ms", 0.5, "qemu boot"),
    Target("`run -- true` from a template, to QEMU's boot", "starts", TEMPLATE, "ms", 0.25, "qemu boot"),
    Target("the same through a warm pool", "starts", "mayfly pool true", "ms", 0.1, "qemu boot"),
    Target(
        "prewarmed Python in the pool, to `runsc`'s",
        "starts",
        "mayfly pool python",
        "ms",
        0.5,
        "runsc python",
    ),
    Target("egress and a secret, to none", "starts", f"{TEMPLATE}, egress and a secret", "ms", 1.3, TEMPLATE),
    Target("a 4 GiB guest, to a 256 MiB one", "starts", f"{TEMPLATE}, 4 GiB", "ms", 1.3, TEMPLATE),
    Target("the VMM's resident memory beside guest RAM", "footprint", "mayfly-vmm resident", "MiB", 3),
    Target("an idle clone's private memory", "footprint", "idle clone private", "MiB", 8),
    Target("an idle sandbox's host threads, in 30 s", "footprint", "idle wake-ups: host", "wake-ups", 0),
    Target("its vCPU thread, in 30 s", "footprint", "idle wake-ups: vcpu", "wake-ups", 0),
    Target("block reads, to QEMU's", "throughput", "mayfly-vmm block", "MiB/s", 1, "qemu block", True),
    Target("TCP into the guest, to QEMU's", "throughput", "mayfly-vmm net", "MiB/s", 1, "qemu net", True),
    Target("the worst error of `--disk-rate` and `--net-rate`", "rates", "worst error", "%", 10),
    Target("a start among 100 sandboxes, to one alone", "crowd", "start among 100", "ms", 1.2, "start alone"),
]


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.1f}"


def table(heads: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [heads, ["---"] * len(heads), *rows])


def judge(target: Target, samples: dict[str, list[float]]) -> list[str]:
    value = statistics.median(samples[target.ours])
    measured, unit = f"{number(value)} {target.unit}", target.unit
    if target.peer:
        peer = statistics.median(samples[target.peer])
        measured, unit = f"{value / peer:.2f} × ({number(value)} to {number(peer)} {unit})", "×"
        value /= peer
    met = value >= target.bound if target.at_least else value <= target.bound
    bound = f"{'≥' if target.at_least else '≤'} {target.bound} {unit}"
    return [target.title, bound, measured, "met" if met else "**missed**"]


def markdown(results: Results) -> str:
    verdicts = [judge(target, results[target.group]) for target in TARGETS if target.group in results]
    tables = [table(["Measure", "Target", "Measured", "Verdict"], verdicts)]
    for group, samples in results.items():
        rows = [
            [name, number(statistics.median(values)), f"{number(min(values))} to {number(max(values))}"]
            for name, values in samples.items()
        ]
        tables.append(table([group, "Median", "Range"], rows))
    return "\n".join(tables)


def chart(samples: dict[str, list[float]], caption: str) -> str:
    """A bar for each median, with a line over the range."""
    left, scale = 290, 400 / max(max(values) for values in samples.values())
    parts = [f'<text x="10" y="20" font-weight="bold">{escape(caption)}</text>']
    for row, (name, values) in enumerate(samples.items()):
        y, median = 34 + 22 * row, statistics.median(values)
        low, high = left + min(values) * scale, left + max(values) * scale
        colour = "#1b7f79" if name.startswith("mayfly") else "#aaa"
        parts += [
            f'<text x="{left - 8}" y="{y + 12}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{left}" y="{y}" width="{median * scale:.1f}" height="16" fill="{colour}"/>',
            f'<path d="M{low:.1f} {y + 8}H{high:.1f}" stroke="#000"/>',
            f'<text x="{high + 6:.1f}" y="{y + 12}">{number(median)} ms</text>',
        ]
    size = f'width="770" height="{44 + 22 * len(samples)}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([head, f'<rect {size} fill="#fff"/>', *parts, "</svg>\n"])
