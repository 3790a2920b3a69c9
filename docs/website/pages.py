"""Copies the manual into one folder for Sphinx. Its pages are written to be read on GitHub too."""

import re
import shutil
from collections.abc import Collection
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

# A link is matched only outside a code block and a code span, which the first two parts skip.
_LINK = re.compile(r"^```.*?^```|`[^`]*`|(!?)\[((?:`[^`]*`|[^\]\[`])*)\]\(([^)\s]+)\)", re.M | re.S)


class Manual:
    """The README, and the pages to which it links.

    `source_url` is the address under which the repository's files can be read. Without it, a link
    to such a file becomes plain text. `bugs` are the cases that the catalogue has.
    """

    def __init__(self, root: Path, bugs: Collection[str], source_url: str | None) -> None:
        self._root, self._bugs, self._source_url = root.resolve(), bugs, source_url
        readme = self._root / "README.md"
        self._names = {readme: "index"}
        # The README's table of pages gives the order of the menu.
        listed = re.findall(r"^\| \[[^\]]+\]\((docs/[\w-]+\.md)\)", readme.read_text("utf-8"), re.M)
        for name in (*listed, "CONTRIBUTING.md", "CHANGELOG.md"):
            self._names[self._root / name] = Path(name).stem.lower()

    def copy_to(self, folder: Path) -> None:
        for page, name in self._names.items():
            text = self._with_links_of_the_site(page, folder)
            if name == "index":
                menu = "\n".join(["catalogue", *list(self._names.values())[1:]])
                text = text.replace("The catalogue is", "[The catalogue](catalogue.md) is", 1)
                text += f"\n```{{toctree}}\n:hidden:\n\n{menu}\n```\n"
            (folder / f"{name}.md").write_text(text, "utf-8")

    def _with_links_of_the_site(self, page: Path, folder: Path) -> str:
        def rewritten(link: re.Match[str]) -> str:
            is_image, words, url = link[1], link[2], urlsplit(link[3] or "")
            if url.scheme or not url.path:
                return link[0]
            target = (page.parent / unquote(url.path)).resolve()
            anchor = f"#{url.fragment}" if url.fragment else ""
            if not target.exists():
                raise SystemExit(f"{page.name} links to {link[3]}, which does not exist")
            if is_image:
                shutil.copy(target, folder)
                return f"![{words}]({target.name})"
            if target in self._names:
                return f"[{words}]({self._names[target]}.md{anchor})"
            if target.parent == self._root / "cases" and target.name in self._bugs:
                return f"[{words}](catalogue.html#{target.name}){{.external}}"
            if self._source_url:
                path = quote(target.relative_to(self._root).as_posix())
                return f"[{words}]({self._source_url.rstrip('/')}/{path}{anchor})"
            return words

        return _LINK.sub(rewritten, page.read_text("utf-8"))
