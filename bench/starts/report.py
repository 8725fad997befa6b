"""Samples as Markdown tables and as a chart."""

import statistics
from dataclasses import dataclass
from html import escape

Results = dict[str, dict[str, list[float]]]

LEFT, LONGEST_BAR, GREEN = 400, 390, "#1b7f79"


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
BUBBLEWRAP = "bubblewrap true"
EDITED = "mayfly after an edit"
NO_MOUNT = "exec with no mount"
LARGE_EDIT = "an edit each way, 100,000 files"

TARGETS = [
    Target(
        "`run -- true` through the pool, to bubblewrap's", "starts", "mayfly pool true", "ms", 1, BUBBLEWRAP
    ),
    Target("the same from a template", "starts", TEMPLATE, "ms", 2.5, BUBBLEWRAP),
    Target(
        "VM exits from a pooled request to its first output", "counts", "mayfly pool: vm_exits", "exits", 150
    ),
    Target(
        "host system calls for a start from a template",
        "counts",
        "mayfly template: system_calls",
        "calls",
        1000,
    ),
    Target(
        "a start after one edit in 10,000 files, to an unchanged one",
        "edits",
        "after an edit",
        "ms",
        1.3,
        "unchanged",
    ),
    Target("the same with `:rw`", "edits", "after an edit:rw", "ms", 1.3, "unchanged:rw"),
    Target(
        "the host's CPU after one edit in 200,000 files, to `git status`",
        "large_tree",
        EDITED,
        "ms",
        2,
        "git status",
    ),
    Target("the same with `:rw` and its write-back", "large_tree", f"{EDITED}, :rw", "ms", 2, "git status"),
    Target("log of an unchanged mount of those", "large_tree", "log of the mount, KiB", "KiB", 64),
    Target("read by a `sync` with nothing new, after 32 MiB", "syncs", "sync with nothing new", "KiB", 64),
    Target(
        "touching fresh memory in a clone, to a booted guest", "fresh_memory", "clone", "ms", 1.1, "booted"
    ),
    Target("memory held 30 s after a task frees 128 MiB", "freed", "memory later", "MiB", 24),
    Target("disk likewise", "freed", "disk later", "MiB", 12.8),
    Target("compiling bzip2, to QEMU microvm", "jobs", "mayfly compile", "ms", 1, "qemu compile"),
    Target("`npm ci`, likewise", "jobs", "mayfly npm", "ms", 1, "qemu npm"),
    Target("Python tests, likewise", "jobs", "mayfly python", "ms", 1, "qemu python"),
    Target("`git status`, likewise", "jobs", "mayfly git", "ms", 1, "qemu git"),
    Target(
        "`mayfly-sh -c true`, to `exec` with no mount", "shell", "true, 100,000 files", "ms", 1.5, NO_MOUNT
    ),
    Target("the same with one edit each way", "shell", LARGE_EDIT, "ms", 3, NO_MOUNT),
    Target("that, to the same in 1,000 files", "shell", LARGE_EDIT, "ms", 1, "an edit each way, 1,000 files"),
    Target(
        "a first command after the sandbox's end, to a template's start",
        "shell",
        "first command, 100,000 files",
        "ms",
        3,
        "start from a template",
    ),
    *(
        Target(
            f"{job} in `mayfly shell`, to QEMU with 9p",
            "shell_jobs",
            f"mayfly {job}",
            "ms",
            0.5,
            f"qemu {job}",
        )
        for job in ["npm ci", "git status", "test run"]
    ),
    Target("200 idle sandboxes, each", "crowd", "each of 200, private", "MiB", 8),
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


def svg(parts: list[str], rows: int, caption: str) -> str:
    size = f'width="870" height="{44 + 22 * rows}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    title = f'<text x="10" y="20" font-weight="bold">{escape(caption)}</text>'
    return "\n".join([head, f'<rect {size} fill="#fff"/>', title, *parts, "</svg>\n"])


def bar(row: int, name: str, length: float, colour: str, label: str, label_at: float) -> list[str]:
    y = 34 + 22 * row
    return [
        f'<text x="{LEFT - 8}" y="{y + 12}" text-anchor="end">{escape(name)}</text>',
        f'<rect x="{LEFT}" y="{y}" width="{length:.1f}" height="16" fill="{colour}"/>',
        f'<text x="{LEFT + label_at + 6:.1f}" y="{y + 12}">{label}</text>',
    ]


def chart(samples: dict[str, list[float]], caption: str) -> str:
    """A bar for each median, with a line over the range."""
    scale = LONGEST_BAR / max(max(values) for values in samples.values())
    parts = []
    for row, (name, values) in enumerate(samples.items()):
        median, low, high = statistics.median(values), min(values) * scale, max(values) * scale
        colour = GREEN if name.startswith("mayfly") else "#aaa"
        parts += bar(row, name, median * scale, colour, f"{number(median)} ms", high)
        parts.append(f'<path d="M{LEFT + low:.1f} {42 + 22 * row}H{LEFT + high:.1f}" stroke="#000"/>')
    return svg(parts, len(samples), caption)
