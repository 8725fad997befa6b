#!/usr/bin/python3
"""manuals.py PREFIX: writes man pages and bash completion under PREFIX/share, from each program's --help."""

import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

# Two spaces, or a sentence's capital, part an entry from its description.
OPTION = re.compile(r" {2,6}(-.*?)(?:(?: {2,}| (?=[A-Z][a-z]))(\S.*))?")
SUBCOMMAND = re.compile(r"  ([a-z][a-z-]*)(?:, [a-z]+)? +([A-Z].*)")
OPERAND = re.compile(r"  ([A-Z]+) TEXT( \.\.\.)? REQUIRED +(.*)")
HEADING = re.compile(r"([A-Z][a-z]+):")


@dataclass
class Help:
    words: list[str]
    usage: list[str] = field(default_factory=list)
    description: list[str] = field(default_factory=list)
    commands: dict[str, str] = field(default_factory=dict)
    options: dict[str, str] = field(default_factory=dict)
    examples: list[str] = field(default_factory=list)

    def flags(self) -> list[str]:
        return sorted({"--help", *re.findall(r"(?<![\w-])--?[a-zA-Z][\w-]*", " ".join(self.options))})


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def parse(words: list[str], text: str) -> Help:
    page = Help(words)
    section = ""
    for line in text.splitlines():
        if heading := HEADING.fullmatch(line):
            section = heading[1]
        elif section == "Examples":
            page.examples.append(line.removeprefix("  "))
        elif section == "Positionals" and (operand := OPERAND.fullmatch(line)):
            page.options[operand[1] + (operand[2] or "")] = operand[3]
        elif re.match(rf"(Usage:| ) +{words[0]}\b", line):
            page.usage.append(line.removeprefix("Usage:").strip())
        elif option := OPTION.fullmatch(line.rstrip()):
            page.options[option[1]] = option[2] or ""
        elif command := SUBCOMMAND.fullmatch(line):
            page.commands[command[1]] = command[2]
        elif line.startswith(" " * 8) and page.options:
            page.options[list(page.options)[-1]] += " " + line.strip()
        else:
            page.description.append(line)
    if not (page.usage and any(page.description) and page.examples):
        sys.exit(f"`{' '.join(words)} --help` lacks a usage line, a description or examples")
    return page


def walk(folder: Path, words: list[str]) -> Iterator[Help]:
    page = parse(words, output_of(folder / words[0], *words[1:], "--help"))
    yield page
    for name in page.commands:
        yield from walk(folder, [*words, name])


def roff(text: str) -> str:
    for plain, escaped in ("\\", r"\e"), ("-", r"\-"), ("'", r"\(aq"), ("`", r"\(ga"), ("~", r"\(ti"):
        text = text.replace(plain, escaped)
    return r"\&" + text


def man_page(page: Help, version: str) -> str:
    name = "-".join(page.words)
    description = re.sub("\n\n+", "\n\n", "\n".join(page.description).strip())
    summary = re.split(r"[.:;](?:\s|$)", description)[0].replace("\n", " ")
    lines = [f'.TH {name.upper()} 1 "" "{version}"', ".nh", ".ad l"]
    lines += [".SH NAME", rf"{name} \- {roff(summary)}", ".SH SYNOPSIS"]
    lines += [f"{roff(usage)}\n.br" for usage in page.usage]
    lines += [".SH DESCRIPTION", *(roff(line) if line else ".PP" for line in description.split("\n"))]
    for title, entries in ("COMMANDS", page.commands), ("OPTIONS", page.options):
        lines += [f".SH {title}"] if entries else []
        lines += [f".TP\n\\fB{roff(entry)}\\fR\n{roff(text.strip())}" for entry, text in entries.items()]
    lines += [".SH EXAMPLES", ".EX", *map(roff, "\n".join(page.examples).strip().splitlines()), ".EE"]
    related = [f"{name}-{command}" for command in page.commands] + ["mayfly"] * (name != "mayfly")
    lines += [".SH SEE ALSO", roff(", ".join(f"{other}(1)" for other in related))]
    return "\n".join(lines) + "\n"


def completion(pages: list[Help]) -> str:
    """Offers a command's subcommands or flags. Anything else, and all after `--`, is a file."""
    program = pages[0].words[0]
    function = "_" + program.replace("-", "_")
    cases = "".join(
        f'  "{"".join(word + " " for word in page.words[1:])}"*) '
        f"commands='{' '.join(page.commands)}' flags='{' '.join(page.flags())}' ;;\n"
        for page in sorted(pages, key=lambda page: -len(page.words))
    )
    return f"""{function}() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} before="${{COMP_WORDS[*]:1:COMP_CWORD-1}} " commands flags
  COMPREPLY=()
  [[ " $before" != *" -- "* ]] || return 0
  case $before in
{cases}  esac
  [[ $word != -* ]] || commands=$flags
  mapfile -t COMPREPLY < <(compgen -W "$commands" -- "$word")
}}
complete -o default -F {function} {program}
"""


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def main(prefix: Path) -> None:
    for program in sorted((prefix / "bin").glob("mayfly*")):
        version = output_of(program, "--version").strip()
        pages = list(walk(program.parent, [program.name]))
        for page in pages:
            write(prefix / f"share/man/man1/{'-'.join(page.words)}.1", man_page(page, version))
        write(prefix / "share/bash-completion/completions" / program.name, completion(pages))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
