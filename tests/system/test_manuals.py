"""The installed man pages keep up with the programs."""

import re

import pytest

from tests.system.tools import run

PAGES = ["man1/kiln.1", "man5/kilnd.conf.5", "man8/kilnd.8"]


def text_of(prefix, page):
    return (prefix / "share/man" / page).read_text().replace("\\-", "-")


def flags_in(text):
    return set(re.findall(r"--[a-z][a-z-]*", text))


@pytest.mark.parametrize("page", PAGES)
def test_it_renders_without_a_warning(prefix, page):
    assert run("groff", "-man", "-Tutf8", "-ww", "-z", prefix / "share/man" / page) == ""


def test_kilnd_has_the_flags_of_its_help(prefix):
    assert flags_in(text_of(prefix, "man8/kilnd.8")) == flags_in(run(prefix / "bin/kilnd", "--help"))


def test_kilnd_conf_has_every_setting(prefix):
    settings = set(re.findall(r"^([\w-]+) =", run(prefix / "bin/kilnd", "--check-config"), re.M))
    assert "max-connections" in settings
    assert settings - set(re.findall(r"[\w-]+", text_of(prefix, "man5/kilnd.conf.5"))) == set()


def test_kiln_has_every_command_and_flag(prefix):
    page, helps = text_of(prefix, "man1/kiln.1"), run(prefix / "bin/kiln", "--help")
    commands = re.findall(r"^  (\w+)  ", helps, re.M)
    assert "nms" in commands
    for command in commands:
        assert re.search(rf"^\.BI? \"?{command}\b", page, re.M)
        helps += run(prefix / "bin/kiln", command, "--help")
    assert flags_in(helps) - flags_in(page) == set()
