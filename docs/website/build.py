"""Builds the website with Sphinx. Any warning, such as for a dead anchor, fails the build."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from sphinx.cmd.build import build_main

from website.catalogue import catalogue
from website.pages import Manual
from website.versions import Bug

_CATALOGUE = "# Catalogue of bugs\n\n```{raw} html\n:file: catalogue.body\n```\n"


def build(root: Path, bugs: Sequence[Bug], out: Path, source_url: str | None = None) -> int:
    """Writes the site of the checkout `root` into `out`, and returns Sphinx's exit code."""
    with tempfile.TemporaryDirectory() as scratch:
        sources = Path(scratch, "sources")
        sources.mkdir()
        Manual(root, [bug.case.name for bug in bugs], source_url).copy_to(sources)
        (sources / "catalogue.md").write_text(_CATALOGUE, "utf-8")
        (sources / "catalogue.body").write_text(catalogue(bugs), "utf-8")
        flags = ["--fail-on-warning", "--quiet", "--conf-dir", str(Path(__file__).parent)]
        return build_main([*flags, "--doctree-dir", f"{scratch}/trees", str(sources), str(out)])
