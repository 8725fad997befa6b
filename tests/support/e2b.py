"""E2B's JavaScript SDKs against `mayfly serve`, both in a network namespace that has only its loopback."""

import contextlib
import shutil
import subprocess
from pathlib import Path

from support import CHECKOUT, TIMEOUT, examples, wait_until
from support.egress import Namespace
from support.gateway import CEILINGS, Service, key_of, tenant

WIDE = CEILINGS | {"timeout": "1h", "allow_hosts": ["other.test"]}
TENANTS = [tenant("ann", ceilings=WIDE, allow_hosts=["usual.test"]), tenant("bob")]


class Sdks:
    def __init__(self, folder, wrapper, env):
        self.folder, self.wrapper, self.env = folder, wrapper, env
        self.installed = Path(
            subprocess.check_output(CHECKOUT / "tests/fixtures/e2b/install", text=True).strip()
        )

    def run(self, version, source):
        folder = self.folder / version
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        (folder / "node_modules").symlink_to(self.installed / version / "node_modules")
        (folder / "main.mjs").write_text(source)
        # The SDK leaves a timer behind after a refusal.
        argv = [*self.wrapper, self.installed / "node", "--test-force-exit", folder / "main.mjs"]
        done = subprocess.run(argv, env=self.env, capture_output=True, text=True, timeout=5 * TIMEOUT)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def run_readme(self):
        return self.run("newest", examples("README.md", "js")[0])

    def run_suite(self, version):
        return self.run(version, (CHECKOUT / "tests/fixtures/e2b/suite.mjs").read_text())


@contextlib.contextmanager
def served_sdks(mayfly, *words):
    with contextlib.ExitStack() as stack:
        namespace = Namespace(stack, {})
        namespace.must("ip", "link", "set", "lo", "up")
        mayfly.wrapper = namespace.enter
        service = stack.enter_context(Service(mayfly, *words, config={"tenants": TENANTS}))
        wait_until(service.env_file.exists, "the variables")
        keys = {"E2B_API_KEY": key_of("ann"), "OTHER_KEY": key_of("bob")}
        yield Sdks(mayfly.cwd, namespace.enter, service.variables() | keys)
