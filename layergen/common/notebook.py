"""HTML for notebooks. All text is escaped, since a model's names are other people's."""

from collections.abc import Sequence
from html import escape

from layergen.common.text import printable

MOST_LINES = 4000  # of C: a network's may be far longer, and a notebook stores all that it shows


class CSource(str):
    """Text that a notebook shows as highlighted C."""

    def _repr_html_(self) -> str:
        from pygments import highlight
        from pygments.formatters import HtmlFormatter
        from pygments.lexers import CLexer

        lines = self.splitlines()
        code = highlight(
            "\n".join(lines[:MOST_LINES]), CLexer(), HtmlFormatter(noclasses=True, cssstyles="color: #000")
        )
        rest = f"These are the first {MOST_LINES:,} of {len(lines):,} lines; print it for all."
        return _scrolling(code) + (paragraph(rest) if len(lines) > MOST_LINES else "")


def paragraph(text: str) -> str:
    return f"<p>{escape(printable(text))}</p>"


def table(rows: Sequence[Sequence[object]], alignment: str) -> str:
    """The first row is the heading. `alignment` has a "<" or ">" for each column."""
    styles = [f"text-align: {'left' if side == '<' else 'right'}; white-space: nowrap" for side in alignment]

    def line(row: Sequence[object], tag: str) -> str:
        cells = (f'<{tag} style="{style}">{escape(printable(cell))}</{tag}>' for cell, style in zip(row, styles))
        return f"<tr>{''.join(cells)}</tr>"

    body = "".join(line(row, "td") for row in rows[1:])
    return _scrolling(f"<table><thead>{line(rows[0], 'th')}</thead><tbody>{body}</tbody></table>")


def _scrolling(html: str) -> str:
    """The classes keep MathJax from reading what lies between dollar signs."""
    return f'<div class="tex2jax_ignore mathjax_ignore" style="max-height: 40em; overflow: auto">{html}</div>'
