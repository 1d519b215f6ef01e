"""Python source as coloured HTML, line by line."""

import re
from typing import Any

from markupsafe import Markup, escape

from perfnb.model.measurement import Source

_MAX_CHARACTERS = 200_000
_QUOTED_NAME = re.compile(r"`([\w.]+)`")
_NAME_STYLE = "font-family:ui-monospace,Menlo,Consolas,monospace;font-size:.92em"


def with_code(sentence: str) -> Markup:
    """A sentence as HTML, in which a name between backticks is set as code."""
    return Markup(_QUOTED_NAME.sub(rf'<span style="{_NAME_STYLE}">\1</span>', str(escape(sentence))))


def highlighted(source: Source) -> dict[int, Markup]:
    """Each line as coloured HTML, by number. The colours are JupyterLab's, which the report defines too."""
    if len(source.text) > _MAX_CHARACTERS:
        return {}
    from pygments.lexers.python import PythonLexer
    from pygments.token import Comment, Keyword, Number, Operator, String

    styles: tuple[tuple[Any, str], ...] = (
        (Comment, "opacity:.7;font-style:italic"),
        (Keyword, "color:var(--jp-mirror-editor-keyword-color,#a05fd3)"),
        (Operator.Word, "color:var(--jp-mirror-editor-keyword-color,#a05fd3)"),
        (String, "color:var(--jp-mirror-editor-string-color,#c2620e)"),
        (Number, "color:var(--jp-mirror-editor-number-color,#2580d0)"),
    )
    lines = [Markup()]
    for _, kind, text in PythonLexer().get_tokens_unprocessed(source.text):
        style = next((style for family, style in styles if kind in family), None)
        for index, piece in enumerate(text.split("\n")):
            if index:
                lines.append(Markup())
            lines[-1] += (
                Markup('<span style="{}">{}</span>').format(style, piece)
                if style and piece
                else escape(piece)
            )
    return dict(enumerate(lines, start=source.first_line))
