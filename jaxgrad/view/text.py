"""An outline as plain text for a terminal or a log."""

import textwrap
from collections.abc import Mapping

lazy from tabulate import tabulate

from jaxgrad.view.outline import Outline, TextTable
from jaxgrad.view.words import printable

MAX_ROWS = 24
_WIDTH = 100


def outline_text(outline: Outline) -> str:
    """The verdict on the first line, then findings, facts and tables."""
    sections = [f"{outline.health.upper()} {printable(outline.headline)}\n{outline.status}".strip()]
    for heading, entries in outline.findings.items():
        lines = [printable(heading)]
        for place, entry in enumerate(entries, 1):
            lines.append(f"  {place}. [{entry.severity}] {printable(entry.title)}")
            lines += _labelled(entry.details, indent=5)
        sections.append("\n".join(lines))
    sections.append("\n".join(_labelled(outline.facts, indent=0)))
    sections += map(_table, outline.tables)
    return "\n\n".join(filter(None, sections))


def _labelled(items: Mapping[str, str], indent: int) -> list[str]:
    margin = indent + max(map(len, items), default=0) + 2
    return [
        textwrap.fill(
            printable(text),
            _WIDTH,
            initial_indent=f"{' ' * indent}{label}:".ljust(margin),
            subsequent_indent=" " * margin,
            break_long_words=False,
            break_on_hyphens=False,
        )
        for label, text in items.items()
    ]


def _table(table: TextTable) -> str:
    rows = [list(map(printable, row)) for row in table.rows]
    sides = ["left", *["right"] * (len(table.headers) - 2), "left"]
    text = tabulate(rows, table.headers, "plain", disable_numparse=True, colalign=sides)
    return f"{table.title}\n{text}".lstrip("\n")
