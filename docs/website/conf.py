"""Sphinx's settings."""

from importlib import metadata

project = "replicheck"
release = metadata.version("replicheck")
extensions = ["myst_parser"]
myst_heading_anchors = 4
myst_enable_extensions = [
    "attrs_inline"
]  # marks a link into the catalogue, which Sphinx cannot see
smartquotes = False  # it would turn the dashes of a flag into one

html_theme = "furo"
html_title = f"replicheck {release}"
html_static_path = ["static"]
html_css_files = ["catalogue.css"]
html_js_files = ["catalogue.js"]
html_show_copyright = False
html_copy_source = False
