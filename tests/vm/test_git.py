"""Git in a real guest, on the host's repositories."""

import pytest
from support.cli import mayfly
from support.working_set import differences, logged_changes, logged_inputs, shell, snapshot, withheld

UPSTREAM = """
git config --global user.name 'Cal Ler'; git config --global user.email caller@example.com
git config --global protocol.file.allow always
git init -q -b main upstream; cd upstream
mkdir calc; echo 'def add(a, b): return a - b' > calc/__init__.py
echo build > .gitignore; echo old > NOTES; echo TOKEN=SECRET > .env
git add .; git commit -qm 'Start'; git gc -q
"""


@pytest.fixture(autouse=True)
def upstream(mayfly):
    shell(mayfly, UPSTREAM)


def last_commit(mayfly, checkout):
    """Also checks that the repository is sound and the checkout clean."""
    script = "git fsck --no-dangling; git status --porcelain; git show --format='%an <%ae> %s' --name-status"
    return shell(mayfly, f"cd {checkout}; {script}")


def test_clone_edit_build_and_commit(mayfly):
    shell(mayfly, "git clone -q upstream repo; git -C repo remote add hub https://me:SECRET@example.com/r")
    repo = mayfly.cwd / "repo"
    before = snapshot(repo, "/repo")
    script = """
        set -e; git status --porcelain; grep -rl SECRET . || true
        sed -i 's/a - b/a + b/' calc/__init__.py; git mv NOTES README
        mkdir build; python3 -m zipfile -c build/calc.zip calc
        git add -A; git commit -qm 'Add, not subtract'
        echo 'touch pwned' > .git/hooks/post-commit; git config core.fsmonitor 'touch pwned'
    """
    done = mayfly.sh(script, "-v", "repo:/repo:rw", "-w", "/repo")
    assert done.stdout == ""

    changes = differences(before, snapshot(repo, "/repo"))
    assert logged_changes(mayfly) == changes
    assert {path: change for path, (change, _) in changes.items() if "/.git/" not in path} == {
        "/repo/calc/__init__.py": "modified",
        "/repo/NOTES": "deleted",
        "/repo/README": "added",
        "/repo/build/calc.zip": "added",
    }
    inputs = logged_inputs(mayfly)
    assert {path for path, facts in before.items() if inputs.get(path) != facts[2]} == {
        *("/repo/.env", "/repo/.git/config", "/repo/.git/index")
    }
    assert withheld(mayfly, "in") == {"/repo/.env": "credential", "/repo/.git/config": "git_credentials"}
    assert withheld(mayfly, "out") == {
        "/repo/.git/config": "git_config",
        "/repo/.git/hooks/post-commit": "git_hook",
    }
    assert last_commit(mayfly, "repo") == (
        "Cal Ler <caller@example.com> Add, not subtract\n\nR100\tNOTES\tREADME\nM\tcalc/__init__.py\n"
    )
    built = "import sys; sys.path.insert(0, 'repo/build/calc.zip'); import calc; print(calc.add(2, 3))"
    assert shell(mayfly, f'python3 -c "{built}"') == "5\n"


def test_commits_in_worktrees_submodules_and_a_new_repository(mayfly):
    shell(
        mayfly,
        """
        for name in main alone whole; do git clone -q upstream $name; done
        git -C main worktree add -q ../linked; git -C main worktree add -q ../unseen
        for name in alone whole; do git -C $name submodule -q add ../upstream lib; done
        git -C whole worktree add -q inner
        """,
    )
    script = """
        set -e
        for checkout in /linked /module /whole/lib /whole/inner; do
          cd $checkout; echo new > NOTES; git commit -qam Edit
        done
        git -C /linked worktree prune
        cd /fresh; git init -q; echo new > NOTES; git add .; git config core.fsmonitor 'touch pwned'
        git -c core.fsmonitor= -c user.name=Guest -c user.email=guest@example.com commit -qm Start
    """
    mounts = ["linked:/linked", "alone/lib:/module", "whole:/whole", "fresh:/fresh"]
    mayfly.sh(script, "-u", "1000", *(f"--volume={mount}:rw" for mount in mounts))
    for checkout in ("linked", "alone/lib", "whole/lib", "whole/inner"):
        assert last_commit(mayfly, checkout) == "Cal Ler <caller@example.com> Edit\n\nM\tNOTES\n"
    assert "Start" in last_commit(mayfly, "unseen")
    assert last_commit(mayfly, "fresh") == "Guest <guest@example.com> Start\n\nA\tNOTES\n"
    assert not (mayfly.cwd / "fresh/pwned").exists()


def test_lfs_and_the_callers_settings_decide_a_commit_and_git_crypt_refuses_one(mayfly):
    shell(
        mayfly,
        """
        git lfs install --skip-repo; git config --global core.autocrlf input
        git clone -q upstream large; cd large; echo '*.bin filter=lfs -text' > .gitattributes
        seq 1000 > big.bin; git add .; git commit -qm Big; cp -a . ../copy; cd ..
        git clone -q upstream locked; cd locked; git-crypt init; echo 'plan filter=git-crypt' > .gitattributes
        echo clear > plan; git add .; git commit -qm Plan
        """,
    )
    edit = "printf 'new\\r\\n' > NOTES; seq 2000 > more.bin; git add .; git commit -qam Edit"
    script = f"""
        set -e; cd /large; {edit}
        cd /locked; test ! -e .git/git-crypt; echo changed > plan; git commit -qam Edit || echo refused
    """
    assert mayfly.sh(script, "-v", "large:/large:rw", "-v", "locked:/locked:rw").stdout == "refused\n"
    tree = "git rev-parse HEAD^{tree}"
    assert shell(mayfly, f"cd large; {tree}") == shell(mayfly, f"cd copy; {edit}; {tree}")
    restored = "cd large; git lfs fsck; rm *.bin; git checkout -q .; cat *.bin | wc -l"
    assert shell(mayfly, restored) == "Git LFS fsck OK\n3000\n"
    assert shell(mayfly, "git -C locked log -1 --format=%s") == "Plan\n"


@pytest.mark.parametrize(("user", "mode"), [("root", "rw"), ("1234:99", "rw"), ("nobody", "ro")])
def test_git_finds_a_clean_tree_clean_without_reading_it_and_misses_no_edit(mayfly, user, mode):
    shell(
        mayfly,
        """git init -q w; cd w; mkdir d; for name in a b d/c; do echo old >$name; done; ln -s a link
        touch -hd 2020-01-01 a b d/c link; git add .; git -c user.name=n -c user.email=e commit -qm first""",
    )
    flags = ("-u", user, "-v", f"w:/w:{mode}", "-w/w")
    clean = "git diff-index --quiet HEAD && GIT_TRACE2_PERF=1 git status -s 2>&1 | grep -o 'sum_scan:.*'"
    assert mayfly.sh(clean, *flags).stdout == "sum_scan:0\n"
    assert mayfly.records("file_out") == [] and mayfly.records("end")[0]["changes"] == "none"
    # Neither edit changes the size or the time.
    shell(mayfly, "echo new >w/a; touch -d 2020-01-01 w/a")
    edit = "echo new >b; touch -d 2020-01-01 b;" * (mode == "rw")
    assert mayfly.sh(f"{edit} git status -s", *flags).stdout == " M a\n" + " M b\n" * (mode == "rw")
