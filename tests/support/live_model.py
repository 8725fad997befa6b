"""A plain model of one live mount, and sequences of edits, commits and faults that are held to it.

A file is None, or a tuple with a text for each of its slots. The slots are lines far enough apart to merge.
Between two steps both sides are at rest, so the timer's rounds cannot change the outcome.
"""

import random
import shutil
import subprocess
from dataclasses import dataclass

from support import TIMEOUT
from support.working_set import shell

FILES = ["a", "d/b", "d/e/c"]
SLOTS, WIDTH, GAP = 3, 8, "1\n2\n3\n4\n"
FIRST = ("first",) * SLOTS
GIT = "git -c user.name=n -c user.email=e"
STEPS = {"edit": 10, "remove": 2, "resolve": 2, "commit": 2, "pause": 1, "fork": 1, "start_over": 1}


def text_of(file):
    return file and "".join(f"{text:{WIDTH}}\n{GAP}" for text in file)


@dataclass
class Path:
    agreed: tuple | None = FIRST
    host: tuple | None = FIRST
    guest: tuple | None = FIRST

    def settle(self):
        """Merges the two sides, unless they are in conflict."""
        base, sides = self.agreed, (self.host, self.guest)
        if self.host == self.guest or base in sides:
            merged = self.guest if self.host == base else self.host
        elif None in (base, *sides) or any(len(set(slot)) == 3 for slot in zip(base, *sides, strict=True)):
            return
        else:
            merged = tuple(
                mine if theirs == old else theirs for old, theirs, mine in zip(base, *sides, strict=True)
            )
        self.agreed = self.host = self.guest = merged


class LiveRun:
    def __init__(self, site, seed):
        self.site, self.cli, self.seed = site, site.cli, seed
        self.random = random.Random(seed)
        self.paths = {path: Path() for path in FILES}
        self.commits, self.story = [], []

    def run(self, length):
        shutil.rmtree(self.site.source)
        (self.site.source / "d/e").mkdir(parents=True)
        for path in FILES:
            (self.site.source / path).write_text(text_of(FIRST))
        shell(self.cli, f"cd p; git init -q -b main --template=; {GIT} commit -q --allow-empty -m first")
        self.id = self.site.create("--live")
        try:
            for _ in range(length):
                (name,) = self.random.choices(list(STEPS), STEPS.values())
                getattr(self, name)()
                self.check()
            self.end()
        except AssertionError as error:
            raise AssertionError("\n".join([f"seed {self.seed}:", *self.story, str(error)])) from error
        for side in self.cli, self.site.server:
            for stale in (*side.home.glob("kept/*"), *side.home.parent.glob("guests/saved-*")):
                shutil.rmtree(stale)

    def exec(self, *command, **options):
        return self.cli("exec", self.id, "--", *command, **options)

    def with_fault(self, *command):
        """Now and then the writer is killed, or finds the disk full. The next round must make up for it."""
        if self.random.random() > 0.25:
            self.exec(*command)
            return
        plan = f"{self.random.choice(['kill', 'full'])}@{self.random.randint(1, 10)}"
        self.story.append(f"  with the writer at {plan}")
        self.site.failpoints.write_text(f"{plan},{self.seed}.{len(self.story)}")
        env = {"MAYFLY_FAILPOINTS": str(self.site.failpoints)} if self.site.is_remote else {}
        # The command says that it has run, since a fault in the round before it keeps it from running.
        marked = ["sh", "-c", '"$@" && echo ran', "sh", *command]
        done = self.exec(*marked, env=env, status=None)
        self.site.failpoints.write_text("")
        assert done.returncode in (0, 125), done.stderr
        if not done.stdout:
            self.exec(*command)

    def edit(self):
        """A stand-in's commands run on the host, so one command can change both sides at the same moment."""
        path = self.random.choice(FILES)
        now, writes = self.paths[path], []
        for side in self.random.choice([["host"], ["guest"], ["host", "guest"], ["host", "guest"]]):
            file = list(getattr(now, side) or FIRST)
            file[self.random.randrange(SLOTS)] = f"{side[0]}{len(self.story)}"
            setattr(now, side, tuple(file))
            writes += [str(self.site.source / path) if side == "host" else path, text_of(file)]
            self.story.append(f"{side}: {path} = {file}")
        # No round replaces a file that is open for writing, so both are opened before either is written.
        both = 'exec 3<>"$1" 4<>"${3:-$1}"; printf %s "$2" >&3; printf %s "$4" >&4'
        if now.agreed is None and len(writes) == 4:
            # A new file would cross while it is still empty, so each side has its own before that can happen.
            new = self.site.folder / "new"
            both = f'printf %s "$2" >{new}; printf %s "$4" >../new; mv ../new "$3"; mv {new} "$1"'
        self.with_fault("sh", "-ec", both, "sh", *writes)
        now.settle()

    def remove(self):
        path, side = self.random.choice(FILES), self.random.choice(["host", "guest"])
        self.story.append(f"{side}: rm {path}")
        self.with_fault("rm", "-f", str(self.site.source / path) if side == "host" else path)
        setattr(self.paths[path], side, None)
        self.paths[path].settle()

    def resolve(self):
        for path, now in self.paths.items():
            if now.host != now.guest and now.guest:
                self.story.append(f"host: take the guest's {path}")
                (self.site.folder / "new").write_text(text_of(now.guest))
                (self.site.folder / "new").rename(self.site.source / path)
                now.host = now.guest
                now.settle()

    def commit(self):
        side = self.random.choice(["host", "guest"])
        self.story.append(f"{side}: commit")
        script = f"{GIT} commit -q --allow-empty -m {len(self.story)}; git rev-parse HEAD"
        commit = (
            shell(self.cli, f"cd p; {script}") if side == "host" else self.exec("sh", "-ec", script).stdout
        )
        self.commits.append(commit.strip())

    def has_conflicts(self):
        return any(now.host != now.guest for now in self.paths.values())

    def pause(self):
        self.story.append("pause and resume")
        self.cli("pause", self.id, status=125 if self.has_conflicts() else 0)
        self.cli("resume", self.id)

    def fork(self):
        self.story.append("a copy, which is not live, edits")
        copy = self.cli("fork", "--discard", self.id).stdout.strip()
        self.cli("exec", copy, "--", "sh", "-c", "echo copy >a")
        self.cli("rm", copy)

    def end(self):
        self.story.append("rm")
        self.cli("rm", self.id, status=125 if self.has_conflicts() else 0)
        kept = self.cli.home / "kept" / self.id / "w"
        for path, now in self.paths.items():
            assert self.read(self.site.source / path) == text_of(now.host), path
            if now.guest and now.guest != now.host:
                assert self.read(kept / path) == text_of(now.guest), f"kept/ lacks {path}"
        assert not list(self.site.source.glob(".mayfly-writeback-*"))

    def start_over(self):
        self.end()
        self.paths = {path: Path(now.host, now.host, now.host) for path, now in self.paths.items()}
        self.id = self.site.create("--live")

    @staticmethod
    def read(file):
        return file.read_text() if file.exists() else None

    def check(self):
        script = "".join(f"cat {path} 2>/dev/null; printf '|'; " for path in FILES) + "git rev-list HEAD"
        *texts, history = self.exec("sh", "-c", script).stdout.split("|")
        for (path, now), text in zip(self.paths.items(), texts, strict=True):
            assert (text or None) == text_of(now.guest), f"the guest's {path} is {text!r}, not {now}"
            assert self.read(self.site.source / path) == text_of(now.host), f"the host's {path} is not {now}"
        on_host = subprocess.check_output(
            ["git", "rev-list", "HEAD"], cwd=self.site.source, text=True, timeout=TIMEOUT
        )
        assert on_host == history and on_host.split()[:-1] == self.commits[::-1]


def run_live_seeds(site, seeds, length):
    for seed in seeds:
        LiveRun(site, seed).run(length)
