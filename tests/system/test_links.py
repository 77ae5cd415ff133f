"""The links in the Markdown pages lead somewhere, and the files and functions that they name exist."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")])


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors_of(page):
    """The names that GitHub gives to the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+://)([^)]+)\)", prose_of(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(link)
    return broken


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_its_links_resolve(page):
    assert broken_links(page) == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `Title`\n[a](#a-title) [b](page.md#other) [c](gone.md) [d](https://example.org)\n")
    assert broken_links(page) == ["page.md#other", "gone.md"]


def test_the_pages_that_comments_name_exist():
    folders = ["proto", "kernels", "engine", "server", "client"]
    sources = [path for folder in folders for path in (ROOT / folder).rglob("*.[ch]")]
    named = {page for path in sources for page in re.findall(r"docs/[\w/-]+\.md", path.read_text())}
    assert named
    assert {page for page in named if not (ROOT / page).exists()} == set()


def test_the_files_that_the_pages_name_exist():
    pages = [ROOT / "CONTRIBUTING.md", *ROOT.glob("docs/internals/*.md")]
    named = {path for page in pages for path in re.findall(r"`(\w+/[\w./-]*)`", prose_of(page))}
    ours = {path for path in named if (ROOT / path.split("/")[0]).is_dir() and not path.startswith("build/")}
    assert ours
    assert {path for path in ours if not (ROOT / path).exists() and "/area/" not in path} == set()


def test_each_step_of_a_requests_way_is_a_function_of_its_file():
    page = (ROOT / "docs/internals/architecture.md").read_text()
    steps = re.findall(r"^ +(\w+) +(\S+\.c) ", page, re.M)
    assert steps
    for function, path in steps:
        assert re.search(rf"^\w.*\b{function}\(", (ROOT / path).read_text(), re.M), f"{function} in {path}"
