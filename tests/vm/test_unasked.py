"""What a task leaves in a mount must not run on the host, or set the terms of the next run."""

from support.cli import mayfly
from support.working_set import shell, withheld


def test_a_task_cannot_change_its_own_settings(mayfly):
    shell(
        mayfly,
        """
        mkdir w; cd w; echo A=1 > variables; echo '{"version": 1}' > real.json; ln -s real.json policy.json
        echo old | tee lint.sh plain
        """,
    )
    script = """
        cd /w; echo TOKEN >> variables; echo '{"version": 1, "allow_hosts": ["a.test"]}' > real.json
        ln -sf plain policy.json; echo new | tee lint.sh plain
    """
    flags = ["--env-file=w/variables", "--policy=w/policy.json", "--protect=w/lint.sh", "-v", "w:/w:rw"]
    done = mayfly.sh(script, *flags)
    names = ("variables", "real.json", "policy.json", "lint.sh")
    assert withheld(mayfly, "out") == {f"/w/{name}": "run_settings" for name in names}
    assert "/w/lint.sh" in done.stderr
    assert shell(mayfly, "cd w; cat variables policy.json lint.sh plain") == 'A=1\n{"version": 1}\nold\nnew\n'
    assert shell(mayfly, f"cat {mayfly.home}/kept/*-withheld/w/variables") == "A=1\nTOKEN\n"


def test_files_that_run_by_themselves_are_withheld_kept_and_named(mayfly):
    shell(
        mayfly,
        """
        git init -q repo; cd repo; git config core.hooksPath web/.husky; mkdir -p web/.husky
        echo true > web/.husky/pre-commit
        """,
    )
    script = "cd /w; mkdir .vscode; echo planted | tee .vscode/tasks.json .mcp.json .husky/pre-commit"
    done = mayfly.sh(script, "-v", "repo/web:/w:rw", "--include=.mcp.json")
    assert withheld(mayfly, "out").keys() == {"/w/.vscode/tasks.json", "/w/.husky/pre-commit"}
    assert "/w/.vscode/tasks.json" in done.stderr and "/w/.husky/pre-commit" in done.stderr
    assert shell(mayfly, "grep -rl planted repo") == "repo/web/.mcp.json\n"
    assert shell(mayfly, f"cat {mayfly.home}/kept/*-withheld/w/.vscode/tasks.json") == "planted\n"


def test_a_virtualenv_runs_in_the_next_sandbox(mayfly):
    flags = ["-v", "w:/w:rw", "-w", "/w"]
    mayfly.sh("python3 -m venv --without-pip .venv; ln -s /etc/shadow .venv/bin/python9", *flags)
    assert withheld(mayfly, "out") == {"/w/.venv/bin/python9": "symlink_outside"}
    done = mayfly("run", *flags, ".venv/bin/python", "-c", "import sys; print(sys.prefix)")
    assert done.stdout == "/w/.venv\n"
