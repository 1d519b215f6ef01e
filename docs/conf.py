"""Sphinx's settings. The repository's root is the source folder, so links work as they do on a git host."""

import re
import shutil
from pathlib import Path

from sphinx.application import Sphinx

from perfnb import __version__

project, release = "perfnb", __version__
extensions = ["myst_parser"]
root_doc = "README"
include_patterns = ["*.md", "docs/**"]
exclude_patterns = [".*", "build"]
smartquotes = False
myst_heading_anchors = 3
highlight_language = "text"
html_theme = "furo"
html_title = f"perfnb {release}"
html_show_copyright = False
html_copy_source = False


def _add_sidebar(app: Sphinx, page: str, source: list[str]) -> None:
    """Each row of the README's table of pages becomes a section of the sidebar."""
    if page == root_doc:
        for caption, row in re.findall(r"^\| \*\*(.+?)\*\* \|(.*)", source[0], re.MULTILINE):
            pages = "\n".join(re.findall(r"\]\((.+?)\.md\)", row))
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{pages}\n```\n"


def _add_index(app: Sphinx, error: Exception | None) -> None:
    if error is None:
        shutil.copy(Path(app.outdir, f"{root_doc}.html"), Path(app.outdir, "index.html"))


def setup(app: Sphinx) -> None:
    from IPython.lib.lexers import IPython3Lexer

    app.add_lexer("python", IPython3Lexer)  # the examples hold magics
    app.connect("source-read", _add_sidebar)
    app.connect("build-finished", _add_index)
