"""Python source as coloured HTML, line by line."""

from typing import Any

from markupsafe import Markup, escape

from perfnb.model.measurement import Source

_MAX_CHARACTERS = 200_000


def highlighted(source: Source) -> dict[int, Markup]:
    """By line number. The colours are mid-tones, which can be read on light and dark pages."""
    if len(source.text) > _MAX_CHARACTERS:
        return {}
    from pygments.lexers.python import PythonLexer
    from pygments.token import Comment, Keyword, Number, Operator, String

    styles: tuple[tuple[Any, str], ...] = (
        (Comment, "opacity:.6;font-style:italic"),
        (Keyword, "color:#a05fd3"),
        (Operator.Word, "color:#a05fd3"),
        (String, "color:#c2620e"),
        (Number, "color:#2580d0"),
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
