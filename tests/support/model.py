"""A plain model of a source and its sandboxes. Each is a folder, with a note of what both last agreed on.

A file is a Version or None. Each command is a generator that changes a World one step at a time, and returns
its exit status. A fault may stop it after any step.
"""

import copy
import itertools
from dataclasses import dataclass, field
from typing import NamedTuple

FAILED = 125
writes = itertools.count()


class Version(NamedTuple):
    """Each write has its own number, as it has its own time."""

    text: str
    write: int

    def __deepcopy__(self, _):
        return self


def written(text):
    return None if text is None else Version(text, next(writes))


def text_of(version):
    return version and version.text


@dataclass
class Changes:
    """A guest's files at one moment, and the host's versions that were copied into it."""

    files: dict
    uploads: set


@dataclass
class Sandbox:
    guest: Changes
    agreed: dict
    is_copy: bool = False
    # A remote sandbox that is `ended` or `dead` is on the server, with its last changes or without.
    state: str = "live"
    on_server: Changes | None = None
    agreed_then: dict | None = None  # if the client has not learnt of a refresh since `on_server` was taken
    is_fetched: bool = False
    status_at_pause: int = 0
    conflicts: set = field(default_factory=set)
    must_be_kept: dict = field(default_factory=dict)


@dataclass
class World:
    is_remote: bool
    host: dict
    sandboxes: list = field(default_factory=list)
    checkpoint: Sandbox | None = None
    # What the last command should have shown: the paths of a diff, or the `writeback` of an answer.
    shown: object = None

    def add(self, parent=None):
        if parent is None:
            files = {path: written(text) for path, text in self.host.items()}
            self.sandboxes.append(Sandbox(Changes(files, set()), dict(files)))
        else:
            self.sandboxes.append(Sandbox(copy.deepcopy(parent.guest), dict(parent.agreed), is_copy=True))

    def compare(self, box, changes):
        """Returns the changes that go ahead, and the paths that are in conflict."""
        ahead, conflicts = {}, set()
        for path, mine in changes.files.items():
            agreed, theirs = box.agreed[path], self.host[path]
            if mine == agreed:
                continue
            is_free = theirs in (text_of(agreed), text_of(mine)) or (path, theirs) in changes.uploads
            if is_free or (mine is None and theirs is None):
                ahead[path] = mine
            elif text_of(mine) != text_of(agreed):
                conflicts.add(path)
        return ahead, conflicts

    def take(self, box):
        box.on_server, box.agreed_then, box.is_fetched = copy.deepcopy(box.guest), None, False

    def unapplied(self, box):
        files = box.on_server.files if box.on_server else {}
        return {path: text_of(mine) for path, mine in files.items() if mine != box.agreed[path]}

    def deliver(self, box, is_asked):
        """Applies the changes that were last taken, or keeps them if it is a copy that was not asked to."""
        self.shown = "complete"
        if box.on_server is None:
            return 0
        if box.is_copy and not is_asked:
            box.must_be_kept = self.unapplied(box)
            self.shown = "waiting" if box.must_be_kept else "complete"
            return 0
        ahead, conflicts = self.compare(box, box.on_server)
        box.agreed |= ahead
        self.host |= {path: text_of(mine) for path, mine in ahead.items()}
        box.conflicts |= conflicts
        box.must_be_kept = {path: text_of(box.on_server.files[path]) for path in conflicts}
        if conflicts:
            self.shown = "conflict"
            return FAILED
        box.guest.uploads -= box.on_server.uploads
        box.on_server.uploads = set()
        return 0

    def keep_instead(self, box):
        """What a write-back does with changes that a full disk does not let it apply."""
        texts = {path: text_of(version) for path, version in box.agreed.items()}
        box.must_be_kept = {path: text for path, text in self.unapplied(box).items() if text != texts[path]}
        self.shown = "lost"
        return FAILED

    def fetch(self, box, deliver):
        """For a sandbox that has ended while its client was away."""
        if box.state == "dead":
            box.agreed = box.agreed_then or box.agreed
        status = deliver(box)
        yield
        if box.state == "dead":
            status, self.shown = FAILED, "lost"
        box.state = "gone"
        return status

    def sync(self, box, deliver):
        if box.state in ("ended", "dead"):
            return (yield from self.fetch(box, deliver))
        if box.state == "live":
            self.take(box)
            yield
        elif box.state == "gone" or box.is_fetched or not self.is_remote:
            return FAILED
        status = deliver(box)
        yield
        box.is_fetched = box.state == "paused"
        return status

    def rm(self, box, deliver):
        if box.state == "gone":
            return FAILED
        if box.state == "paused" and not self.is_remote:
            box.state = "gone"
            return box.status_at_pause
        if box.state == "live":
            self.take(box)
            yield
            status = deliver(box)
            yield
            box.state = "ended" if self.is_remote else "gone"
            yield
            box.state = "gone"
            return status
        if box.state == "paused":
            box.state = "ended"
            yield
        return (yield from self.fetch(box, deliver))

    def expire(self, box, deliver):
        self.take(box)
        yield
        if not self.is_remote:
            deliver(box)
            yield
        box.state, self.shown = "ended" if self.is_remote else "gone", None
        return 0

    def pause(self, box, deliver):
        if box.state != "live":
            return FAILED
        self.take(box)
        yield
        if self.is_remote:
            # Its last changes are stored, and its checkpoint is not. Only a killed pool stops here.
            box.state = "frozen"
            yield
            box.state = "paused"
            yield
        box.status_at_pause = deliver(box)
        yield
        box.state, box.is_fetched = "paused", True
        return box.status_at_pause

    def resume(self, box, _):
        if box.state != "paused":
            return FAILED
        yield
        box.state = "live"
        return 0

    def diff(self, box, _):
        self.take(box)
        yield
        ahead, _ = self.compare(box, box.on_server)
        self.shown = {path for path, mine in ahead.items() if text_of(mine) != self.host[path]}
        return 0

    def refresh(self, box, _):
        self.take(box)
        yield
        before, status, is_updated = dict(box.agreed), 0, False
        for path, theirs in self.host.items():
            mine, agreed = text_of(box.guest.files[path]), text_of(box.agreed[path])
            if theirs == agreed:
                continue
            if mine == agreed:
                box.guest.files[path], is_updated = written(theirs), True
            if mine in (agreed, theirs):
                box.agreed[path] = box.guest.files[path]
            else:
                status = FAILED
        if is_updated:
            box.agreed_then = before
            yield
            box.on_server = box.agreed_then = None
        return status

    def lose_pool(self):
        for box in self.sandboxes:
            if box.state == "live":
                box.state = "dead" if self.is_remote else "gone"
            if box.state == "frozen":
                box.state = "ended"


def with_heirs(world, before, now):
    """A dead sandbox's changes may be older than its copies. Those then need not bring them back again."""
    worlds = [world]
    for number, box in enumerate([*world.sandboxes, world.checkpoint]):
        if box and box.agreed == before != now:
            for other in copy.deepcopy(worlds):
                [*other.sandboxes, other.checkpoint][number].agreed = dict(now)
                worlds.append(other)
    return worlds


def outcomes(world, command, number, is_faulty):
    box = world.sandboxes[number]
    for after, status in own_outcomes(world, command, number, is_faulty):
        now = after.sandboxes[number].agreed if box.state == "dead" else box.agreed
        for possible in with_heirs(after, box.agreed, now):
            yield possible, status


def own_outcomes(world, command, number, is_faulty):
    """Each world that the command may lead to, with its status. A faulty one that stopped early has none."""
    for keeps in (False, True) if is_faulty else (False,):
        after = copy.deepcopy(world)
        after.shown = None

        def deliver(box, after=after, keeps=keeps):
            return after.keep_instead(box) if keeps else after.deliver(box, is_asked=command == "sync")

        steps = getattr(after, command)(after.sandboxes[number], deliver)
        try:
            while True:
                if is_faulty:
                    yield copy.deepcopy(after), None
                next(steps)
        except StopIteration as end:
            yield after, end.value
