"""Writes the list of settings into the manual, the man page and the sample file.

The list comes from server/config/table.c, by way of `kilnd --help`. Run this after changing a setting:

    python3 scripts/settings_docs.py build/bin/kilnd
"""

import argparse
import re
import subprocess
import sys
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

HELP_ENTRY = re.compile(
    r"^(?:(?P<heading>\w.*):\n)?  --(?P<name>\S+) (?P<placeholder>[A-Z]+) +(?P<help>.*)\n"
    r" +\((?:(?P<range>.*); )?default (?P<default>[^:\n]*)(?:: (?P<automatic>.*))?\)$",
    re.MULTILINE,
)

# A file's generated lines lie between two comments that hold these words.
START, END = "scripts/settings_docs.py writes the settings below", "End of the settings"


@dataclass(frozen=True)
class Setting:
    heading: str
    name: str
    placeholder: str
    help: str
    range: str
    default: str
    automatic: str

    @property
    def meaning(self) -> str:
        automatic = f" Auto is {self.automatic}." if self.automatic else ""
        return f"{self.help[0].upper()}{self.help[1:]}.{automatic}"


def table_lines(settings: list[Setting]) -> Iterator[str]:
    yield from ("", "| Setting | Default | Range | Meaning |", "|---|---|---|---|")
    for each in settings:
        meaning = re.sub(r"(?<= )[$/~][\w/.-]*\w", r"`\g<0>`", each.meaning)
        yield f"| `{each.name}` | `{each.default}` | {each.range} | {meaning} |"
    yield ""


def man_lines(settings: list[Setting]) -> Iterator[str]:
    for each in settings:
        if each.heading:
            yield f".SS {each.heading}"
        entry = [".TP", f'.BI "{each.name} = " {each.placeholder.lower()}', each.meaning]
        entry.append(f"The default is {each.default}{each.range and f', and the range {each.range}'}.")
        yield from (line.replace("-", r"\-").replace("~", r"\(ti") for line in entry)


def sample_lines(settings: list[Setting]) -> Iterator[str]:
    for each in settings:
        if each.heading:
            yield from ("", f"## {each.heading}")
        yield ""
        yield from textwrap.wrap(each.meaning, 100, initial_indent="# ", subsequent_indent="# ")
        yield f"#{each.name} = {each.default}"
    yield ""


FILES: dict[str, Callable[[list[Setting]], Iterator[str]]] = {
    "docs/daemon/configuration.md": table_lines,
    "man/kilnd.conf.5": man_lines,
    "systemd/kilnd.conf": sample_lines,
}


def with_generated(text: str, generated: Iterator[str]) -> str:
    lines = text.splitlines()
    (start,), (end,) = ([i for i, line in enumerate(lines) if mark in line] for mark in (START, END))
    return "\n".join([*lines[: start + 1], *generated, *lines[end:], ""])


def main() -> None:
    parser = argparse.ArgumentParser(description="Writes kilnd's settings into the files that list them.")
    parser.add_argument("kilnd", help="the daemon, built from this tree")
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a file is stale")
    arguments = parser.parse_args()
    usage = subprocess.run([arguments.kilnd, "--help"], capture_output=True, text=True, check=True).stdout
    settings = [Setting(**entry.groupdict("")) for entry in HELP_ENTRY.finditer(usage)]
    for name, lines_of in FILES.items():
        old = (ROOT / name).read_text(encoding="utf-8")
        new = with_generated(old, lines_of(settings))
        if not arguments.check:
            (ROOT / name).write_text(new, encoding="utf-8")
        elif new != old:
            sys.exit(f"{name} is stale; run python3 scripts/settings_docs.py {arguments.kilnd}")


if __name__ == "__main__":
    main()
