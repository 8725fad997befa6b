"""--version, --help, and the man pages and completion that are made from them."""

import re
import subprocess

import pytest
from support import BIN, CHECKOUT, PRIVATE


def output_of(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.fixture(scope="module")
def share(tmp_path_factory):
    """Making them fails if any --help lacks a usage line, a description or examples."""
    prefix = tmp_path_factory.mktemp("prefix")
    (prefix / "bin").symlink_to(BIN)
    output_of(CHECKOUT / "scripts/manuals.py", prefix)
    return prefix / "share"


def test_every_program_tells_the_version():
    version = re.search(r"version: '(.*)'", (CHECKOUT / "meson.build").read_text())[1]
    for program in [*BIN.iterdir(), *PRIVATE.glob("mayfly-*")]:
        assert output_of(program, "--version") == f"{program.name} {version}\n"


def test_a_man_page_has_every_word_of_the_help(share):
    pages = {page.stem: page for page in share.glob("man/man1/*.1")}
    assert {"mayfly", "mayfly-run", "mayfly-image-pull", "mayfly-image-build", "mayfly-vmm"} <= pages.keys()
    for name, page in pages.items():
        program, *words = [name] if (BIN / name).exists() else name.split("-")
        shown = output_of("groff", "-k", "-man", "-ww", "-Tutf8", "-P-cbou", "-rLL=999n", page).split()
        said = re.sub(
            r"(?m)^[A-Z][a-z]+:|(?<=ls), list| TEXT|REQUIRED", "", output_of(BIN / program, *words, "--help")
        ).split()
        assert set(said) <= set(shown), name


@pytest.mark.parametrize(
    "line, offered",
    [
        ("mayfly do", ["doctor"]),
        ("mayfly run --cpus 2 --allow-h", ["--allow-host"]),
        ("mayfly image pu", ["pull", "push"]),
        ("mayfly image pull --ins", ["--insecure"]),
        ("mayfly run -v do", []),
        ("mayfly run -- ls --allow-h", []),
        ("mayfly-vmm --no-", ["--no-api", "--no-seccomp"]),
        ("mayfly-jailer --exec", ["--exec-file"]),
    ],
)
def test_completion(share, line, offered):
    script = (
        """. "$1"; shift; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); "_${1//-/_}"; echo "${COMPREPLY[@]}" """
    )
    completions = share / "bash-completion/completions" / line.split()[0]
    assert output_of("bash", "-c", script, "bash", completions, *line.split()).split() == offered
