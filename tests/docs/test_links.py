"""Every relative link in the manual leads to a file, and to a heading if it names one."""

import re
from collections import Counter
from itertools import pairwise
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from samples import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md"]
PAGES += sorted(ROOT.glob("docs/*.md"))


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def links(page):
    """Returns the target of each link and image."""
    targets = []
    for token in tokens(page):
        for child in token.children or []:
            if child.type == "link_open":
                targets.append(child.attrs["href"])
            elif child.type == "image":
                targets.append(child.attrs["src"])
    return targets


def anchors(page):
    """Returns the anchors that GitHub gives to a page's headings."""
    seen = Counter()
    found = set()
    for opening, heading in pairwise(tokens(page)):
        if opening.type == "heading_open":
            title = "".join(child.content for child in heading.children)
            anchor = re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
            found.add(f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor)
            seen[anchor] += 1
    return found


def broken_links(page):
    broken = []
    for link in links(page):
        url = urlsplit(link)
        if url.scheme:
            continue
        target = page.parent / unquote(url.path) if url.path else page
        if not target.exists() or (url.fragment and url.fragment not in anchors(target)):
            broken.append(link)
    return broken


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    assert broken_links(page) == []


def test_the_links_of_the_cases_and_of_the_results_resolve():
    pages = [*ROOT.glob("cases/*/README.md"), ROOT / "reports/results.md"]
    assert {str(page): broken for page in pages if (broken := broken_links(page))} == {}


def test_each_page_that_the_code_names_exists():
    patterns = ("harness/**/*.py", "benchmarks/*.py", "ci/*", "action.yml", "Makefile")
    files = [file for pattern in patterns for file in ROOT.glob(pattern) if file.is_file()]
    named = {name for file in files for name in re.findall(r"docs/[\w-]+\.md", file.read_text())}
    assert named
    assert [name for name in sorted(named) if not (ROOT / name).exists()] == []


def test_a_missing_file_or_heading_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# The `run.json` file\n[a](#the-runjson-file) [b](page.md#no) ![c](no.png)")
    assert broken_links(page) == ["page.md#no", "no.png"]


def test_the_readme_links_to_every_page():
    linked = {ROOT / urlsplit(link).path for link in links(ROOT / "README.md")}
    assert [page.name for page in PAGES[1:] if page not in linked] == []
