"""Draws a sequence of commands and faults from a seed, and holds Mayfly to support/model.py at each step."""

import contextlib
import copy
import fcntl
import json
import os
import random
import re
import shutil
import signal
import subprocess
from pathlib import Path

from support import TIMEOUT
from support.model import World, outcomes, text_of, written
from support.site import soon, state_of
from support.working_set import shell

FILES = ["a", "b", "d/c"]
# A commit is one more file: the id that the branch has.
BRANCH = ".git/refs/heads/main"
COMMIT = "git -c user.name=n -c user.email=e commit -q --allow-empty -m"
STEPS = {
    **{
        "edit_guest": 10,
        "edit_host": 5,
        "commit": 2,
        "cp": 2,
        "gc": 1,
        "fork": 2,
        "checkpoint": 1,
        "restore": 1,
    },
    **{"sync": 6, "refresh": 3, "diff": 1, "pause": 2, "resume": 3, "expire": 1, "rm": 1},
}
MOST_SANDBOXES = 4


class Run:
    def __init__(self, site, seed):
        self.site, self.cli, self.seed = site, site.cli, seed
        self.random = random.Random(seed)
        self.has_git = self.random.random() < 0.1
        self.paths = FILES + [BRANCH] * self.has_git
        self.ids, self.checkpoints, self.story = [], [], []
        # After a fault the source may be half changed, until the next command that looks at it.
        self.is_settled = True

    def run(self, length):
        shutil.rmtree(self.site.source)
        (self.site.source / "d").mkdir(parents=True)
        for path in FILES[1:]:
            (self.site.source / path).write_text("first\n")
        if self.has_git:
            shell(self.cli, f"cd p; git init -q -b main --template=; {COMMIT} first")
        self.ids.append(self.site.create())
        # The real world is one of these. Only a fault can leave more than one.
        self.worlds = [World(self.site.is_remote, self.read_host())]
        self.worlds[0].add()
        try:
            for _ in range(length):
                (name,) = self.random.choices(list(STEPS), STEPS.values())
                # Each step has its own generator, so that a sequence is the same locally and remotely.
                self.step(name, random.Random(self.random.random()))
            self.finish()
        except AssertionError as error:
            raise AssertionError("\n".join([f"seed {self.seed}:", *self.story, str(error)])) from error

    def step(self, name, draw):
        states = [box.state for box in self.worlds[0].sandboxes]
        wanted = {"resume": ["paused"], "sync": ["live", "paused", "ended", "dead"]}
        wanted["rm"] = wanted["sync"]
        fitting = [number for number, state in enumerate(states) if state in wanted.get(name, ["live"])]
        if not {"live", "paused"} & set(states) and name not in ("sync", "rm"):
            name = "restore"
        if name not in ("edit_host", "gc", "restore") and not fitting:
            return
        number = draw.choice(fitting or [0])
        if hasattr(self, name):
            getattr(self, name)(number, draw)
        else:
            self.command(name, number, self.draw_fault(draw) if draw.random() < 0.35 else None)

    def finish(self):
        for number in range(len(self.ids)):
            if self.worlds[0].sandboxes[number].state != "gone":
                self.command("rm", number, None)
        self.gc()
        if self.checkpoints:
            self.cli("checkpoint", "rm", *self.checkpoints)
        assert not list(self.site.source.glob(".mayfly-writeback-*"))
        for side in self.cli, self.site.server:
            for stale in (
                *side.home.glob("kept/*"),
                *side.home.glob("sent/*"),
                *side.home.parent.glob("guests/saved-*"),
            ):
                shutil.rmtree(stale)

    def read_host(self):
        found = {path: self.site.source / path for path in self.paths}
        return {path: file.read_text().strip() if file.exists() else None for path, file in found.items()}

    def read_guest(self, number):
        script = (
            f"for f in {' '.join(self.paths)}; do if [ -e $f ]; then read t <$f; echo $t; else echo; fi; done"
        )
        lines = self.site.sh(self.ids[number], script).split("\n")
        return {path: line or None for path, line in zip(self.paths, lines, strict=False)}

    def draw_edit(self, draw):
        """Few enough texts that edits often revert a file, or make both sides alike."""
        path, text = draw.choice(FILES), draw.choice([None, "first", "second", f"new{len(self.story)}"])
        return path, text, f"rm -f {path}" if text is None else f"echo {text} >{path}"

    def edit_guest(self, number, draw):
        path, text, script = self.draw_edit(draw)
        self.story.append(f"in {number}: {script}")
        self.site.sh(self.ids[number], script)
        self.set_guest(number, path, text)

    def set_guest(self, number, path, text):
        version = written(text)
        for world in self.worlds:
            world.sandboxes[number].guest.files[path] = version

    def edit_host(self, _, draw):
        self.settle()
        path, text, script = self.draw_edit(draw)
        self.story.append(f"on the host: {script}")
        file = self.site.source / path
        file.unlink(missing_ok=True) if text is None else file.write_text(text + "\n")
        for world in self.worlds:
            world.host[path] = text

    def commit(self, number, draw):
        if not self.has_git:
            return
        script = f"{COMMIT} {len(self.story)}; cat {BRANCH}"
        if draw.random() < 0.6:
            self.story.append(f"in {number}: commit")
            self.set_guest(number, BRANCH, self.site.sh(self.ids[number], script).strip())
            return
        self.settle()
        self.story.append("on the host: commit")
        commit = shell(self.cli, f"cd p; {script}").strip()
        for world in self.worlds:
            world.host[BRANCH] = commit

    def cp(self, number, draw):
        self.settle()
        path = draw.choice(FILES)
        if text := self.read_host()[path]:
            self.story.append(f"cp {path} into {number}")
            self.cli("cp", f"p/{path}", f"{self.ids[number]}:/w/{path}")
            self.set_guest(number, path, text)
            for world in self.worlds:
                world.sandboxes[number].guest.uploads.add((path, text))

    def gc(self, *_):
        self.story.append("gc")
        for side in {self.cli, self.site.server}:
            side("gc", "--older-than=1ms")
        self.is_settled = True
        for world in list(self.worlds):
            # The server forgets a dead sandbox of which it has no changes.
            for box in world.sandboxes:
                if (
                    box.state == "dead"
                    and self.site.call("GET", f"/v1/changes/{self.id_of(world, box)}")[0] == 404
                ):
                    assert not world.unapplied(box) or len(self.worlds) > 1
                    box.state = "gone"
        self.observe(self.worlds)

    def id_of(self, world, box):
        return next(id for id, other in zip(self.ids, world.sandboxes, strict=True) if other is box)

    def settle(self):
        if not self.is_settled:
            self.gc()

    def fork(self, number, _):
        if len(self.ids) < MOST_SANDBOXES:
            self.story.append(f"fork {number}")
            # Through the API, so that the client with the mounts has no part in it.
            status, answer = self.site.call("POST", f"/v1/sandboxes/{self.ids[number]}/fork", {})
            assert status == 201, answer
            self.ids.append(answer["sandboxes"][0]["id"])
            for world in self.worlds:
                world.add(world.sandboxes[number])

    def checkpoint(self, number, _):
        self.story.append(f"checkpoint {number}")
        self.checkpoints.append(self.cli("checkpoint", self.ids[number]).stdout.strip())
        for world in self.worlds:
            world.checkpoint = copy.deepcopy(world.sandboxes[number])

    def restore(self, *_):
        """Starts a copy of the last checkpoint, or else a new sandbox."""
        if len(self.ids) < MOST_SANDBOXES:
            self.settle()
            self.story.append("create")
            self.ids.append(self.site.create(*(f"--from={id}" for id in self.checkpoints[-1:])))
            for world in self.worlds:
                world.add(world.checkpoint)

    def draw_fault(self, draw):
        """Returns who is hurt, and the plan of failpoints that says how and where."""
        victim = draw.choice(["writer", "writer", "client", "client", "pool", "gateway"])
        action, count = draw.choice(["kill", "full"]), draw.randint(1, 12)
        if victim == "writer":
            return victim, f"{action}@{count}"
        # The client of a local pool, and a gateway, have no steps. They are killed at one of the pool's.
        if victim == "gateway" or (victim == "client" and not self.site.is_remote):
            return "gateway" if self.site.is_remote else "local client", f"stop@owner:{count // 2 + 1}"
        return victim, f"{action}@owner:{count}"

    def run_with_fault(self, words, fault, until):
        """Returns the status, the output, and whether the pool has died."""
        site, (victim, plan) = self.site, fault
        is_clients = site.is_remote and victim in ("writer", "client")
        plan += f",{self.seed}.{len(self.story)}"
        file = site.folder / "client-failpoints" if is_clients else site.failpoints
        file.write_text(plan)
        env = {"MAYFLY_FAILPOINTS": str(file)} if is_clients else {}
        with self.cli.start(*words, env=env, text=True, stderr=subprocess.DEVNULL) as process:
            soon(lambda: site.pool_state() in "TZ" or (process.poll() is not None and until()), "the command")
            file.write_text("")
            if site.pool_state() == "T":
                site.kill_gateway() if victim == "gateway" else process.kill()
                os.kill(site.pool_pid, signal.SIGCONT)
            output = process.communicate(timeout=TIMEOUT)[0]
        has_died = soon(self.find_pool_at_rest, "the pool to rest") == "dead"
        soon(self.are_writers_gone, "mayfly-writeback to end")
        if has_died:
            site.kill_pool()
            site.start()
        return process.returncode, output, has_died

    def find_pool_at_rest(self):
        site = self.site
        if site.pool_state() == "T":
            os.kill(site.pool_pid, signal.SIGCONT)
        with contextlib.suppress(OSError):
            threads = Path(f"/proc/{site.pool_pid}/task").iterdir()
            is_asleep = all(state_of(thread) in "SZ" for thread in threads)
            if is_asleep and not site.is_busy():
                return "alive"
        return "dead" if site.pool_state() == "Z" else None

    def are_writers_gone(self):
        for ticket in self.cli.home.glob("staging/*"):
            with contextlib.suppress(FileNotFoundError), contextlib.ExitStack() as opened:
                folder = os.open(ticket, os.O_RDONLY)
                opened.callback(os.close, folder)
                try:
                    fcntl.flock(folder, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    return False
        return True

    def command(self, name, number, fault):
        id = self.ids[number]
        words = {"expire": ["update", "--timeout=1ms", id], "diff": ["diff", id]}.get(
            name, [name, "--json", id]
        )
        self.story.append(f"{name} {number}" + (f", with the {fault[0]} at {fault[1]}" if fault else ""))

        def has_ended():
            # The log is looked at, since a request would pass the pool's failpoints.
            return name != "expire" or not (self.site.server.home / "run/live" / id).exists()

        if name == "expire":
            self.settle()
        has_died = False
        if fault and (name != "expire" or fault[0] in ("writer", "pool")):
            status, output, has_died = self.run_with_fault(words, fault, has_ended)
        else:
            fault, done = None, self.cli(*words, status=None)
            status, output = done.returncode, done.stdout
            self.story.append("  " + done.stderr.strip()) if done.stderr else None
            soon(has_ended, "the sandbox to end")
            # The pool lists it for a moment after its mark has gone.
            soon(lambda: name != "expire" or not self.site.is_busy(), "the pool to forget it")
        shown = self.read_output(name, output)
        self.story.append(f"  status {status}, {shown}" + ", and the pool died" * has_died)

        possible = []
        for world in self.worlds:
            for after, expected in outcomes(world, name, number, bool(fault)):
                # Status 0 is a promise that all of the work is done. An expiry is only asked for.
                is_exact = not fault or (status == 0 and name != "expire")
                if after.shown and name == "diff":
                    after.shown.discard(BRANCH)
                if is_exact and (
                    status != expected
                    or (after.shown or shown) != shown
                    or (name == "diff" and after.shown != shown)
                ):
                    continue
                if has_died:
                    after.lose_pool()
                possible.append(after)
                # The pool may die before it has dropped the changes that were fetched, which is no failure.
                if has_died and self.site.is_remote and after.sandboxes[number].state == "gone":
                    possible.append(copy.deepcopy(after))
                    possible[-1].sandboxes[number].state = "ended"
        assert possible, "the model allows no such status"
        looked_at_source = name in ("sync", "refresh", "diff") and status == 0
        self.is_settled = not fault and (self.is_settled or looked_at_source)
        self.observe(possible, number if name == "refresh" else None)

    def read_output(self, name, output):
        if name == "diff":
            return {
                path
                for pair in re.findall(r"^diff --git a/(\S+) b/(\S+)$", output, re.MULTILINE)
                for path in pair
            }
        return json.loads(output or "{}").get("writeback")

    def read_states(self):
        states = {id: "paused" if state == "paused" else "live" for id, state in self.site.states().items()}
        waiting = self.site.call("GET", "/v1/changes")[1]["changes"] if self.site.is_remote else []
        on_server = {one["sandbox"]: "ended" if one["last"] else "dead" for one in waiting}
        return [(on_server | states).get(id, "gone") for id in self.ids]

    def has_kept(self, id, box):
        """It has all that was not applied, and nothing out of date but after a conflict."""
        folder = self.cli.home / "kept" / id
        found = {path: text for path in self.paths if (text := self.site.files(folder / "w").get(path))}
        deleted = (folder / "deleted.txt").read_text().split() if (folder / "deleted.txt").exists() else []
        found |= {path[len("/w/") :]: None for path in deleted}
        is_exact = box.state == "gone" and box.is_copy and box.must_be_kept
        others = found.keys() - box.must_be_kept.keys() - box.conflicts if is_exact else set()
        is_stale = any(found[path] != text_of(box.guest.files[path]) for path in others)
        return box.must_be_kept.items() <= found.items() and not is_stale

    def observe(self, possible, refreshed=None):
        """Keeps the worlds that look like the real one."""
        states = self.read_states()
        checks = {f"the states {states}": lambda world: [box.state for box in world.sandboxes] == states}
        if self.is_settled:
            host = self.read_host()
            checks[f"the source {host}"] = lambda world: world.host == host
            checks["kept/"] = lambda world: all(
                self.has_kept(id, box)
                for id, box in zip(self.ids, world.sandboxes, strict=True)
                if box.state == "gone"
            )
        if refreshed is not None and states[refreshed] == "live":
            guest = self.read_guest(refreshed)
            checks[f"the guest {guest}"] = lambda world: (
                guest
                == {
                    path: text_of(version) for path, version in world.sandboxes[refreshed].guest.files.items()
                }
            )
        for what, holds in checks.items():
            assert any(map(holds, possible)), f"the model does not allow {what}, but only {possible[-3:]}"
            possible = list(filter(holds, possible))
        self.worlds = []
        for world in possible:
            world.shown = None
            if world not in self.worlds:
                self.worlds.append(world)


def run_seeds(site, seeds, length):
    for seed in seeds:
        Run(site, seed).run(length)
