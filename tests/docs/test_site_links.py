"""The site's build is strict, and its links lead where those of the repository's pages do."""

import pytest

from website.build import build
from website.catalogue import built_in_bugs
from website.pages import Manual

SOURCE = "https://example.org/blob/abc"


def checkout(folder, text):
    for name in (
        "docs/guide.md",
        "CONTRIBUTING.md",
        "CHANGELOG.md",
        "cases/bug/case.toml",
        "a b.py",
    ):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("# Title\n")
    (folder / "README.md").write_text("# Home\n\n| [Guide](docs/guide.md) |\n")
    (folder / "docs/guide.md").write_text(f"# Guide\n\n{text}\n")
    return folder


@pytest.mark.parametrize(
    ("written", "source_url", "on_the_site"),
    [
        ("[a](../README.md#home)", None, "[a](index.md#home)"),
        ("[`a`](../cases/bug)", None, "[`a`](catalogue.html#bug){.external}"),
        ("[a](../a%20b.py)", SOURCE, f"[a]({SOURCE}/a%20b.py)"),
        ("[a](../a%20b.py)", None, "a"),
        ("`x[0](y)` [a](https://example.org)", None, "`x[0](y)` [a](https://example.org)"),
        ("```\nx[0](y)\n```", None, "```\nx[0](y)\n```"),
    ],
)
def test_a_link_is_rewritten(tmp_path, written, source_url, on_the_site):
    Manual(checkout(tmp_path / "clone", written), ["bug"], source_url).copy_to(tmp_path)
    assert (tmp_path / "guide.md").read_text() == f"# Guide\n\n{on_the_site}\n"


def test_a_link_to_no_file_stops_the_build(tmp_path):
    with pytest.raises(SystemExit, match=r"guide\.md links to gone\.md"):
        Manual(checkout(tmp_path / "clone", "[a](gone.md)"), [], None).copy_to(tmp_path)


@pytest.mark.medium
@pytest.mark.parametrize(("anchor", "code"), [("home", 0), ("gone", 1)])
def test_a_link_to_no_heading_fails_the_build(tmp_path, anchor, code):
    root = checkout(tmp_path / "clone", f"[a](../README.md#{anchor})")
    assert build(root, built_in_bugs()[:1], tmp_path / "site") == code
