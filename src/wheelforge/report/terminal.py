"""A document as terminal text. It does not use rich, which is slow to import."""

from wheelforge.report.document import Conclusion, Document, Notice, Panel, Table
from wheelforge.support.text import printable

# ANSI styles.
_BOLD = "1"
_RED = "1;31"
_GREEN = "32"
_YELLOW = "33"
_COLORS = {
    "native": _GREEN,
    "jit": _YELLOW,
    "partial": _RED,
    "none": _RED,
    "unknown": _RED,
    "warning": _YELLOW,
    "error": _RED,
}


def render(document: Document, *, color: bool = False) -> str:
    """Render a document, with no final newline. Foldouts and maps are left out."""
    paragraphs = []
    if document.title:
        title = _paint(_line(document.title), _BOLD, color)
        paragraphs.append("   ".join([title, *map(_line, document.facts)]))
    inner = []
    for block in document.blocks:
        if isinstance(block, Panel):
            paragraphs.append(_panel(block, color))
        elif isinstance(block, Notice):
            paragraphs.append(_notice(block, color))
        elif isinstance(block, Document):
            inner.append(render(block, color=color))
    ending = [_line(document.hint)] if document.hint else []
    if document.conclusion:
        ending.append(_conclusion(document.conclusion, color))

    # Inner documents come after the other blocks, and stand apart by two empty lines.
    is_nested = any(isinstance(block, Document) for block in document.blocks)
    separator = "\n\n\n" if is_nested else "\n\n"
    return separator.join(filter(None, ["\n\n".join(paragraphs), *inner, "\n".join(ending)]))


def height(block: Panel | Notice) -> int:
    """Count the lines that a block takes, with the empty one after it."""
    if isinstance(block, Notice):
        return len(block.details) + 2
    table = len(block.table.rows) + 1 if block.table.rows else 0
    return bool(block.title) + table + len(block.notes) + 1


def _panel(panel: Panel, color: bool) -> str:
    indent = "  " if panel.indented else ""
    lines = []
    if panel.title:
        lines.append(indent + _line(panel.title))
        indent += "  "
    if panel.table.rows:
        lines += [(indent + row).rstrip() for row in _table(panel.table, color)]
    lines += [indent + _line(note) for note in panel.notes]
    return "\n".join(lines)


def _table(table: Table, color: bool) -> list[str]:
    rows = [list(map(_line, row)) for row in (table.header, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = []
        for column, text in enumerate(row):
            pad = text.rjust if column in table.numeric else text.ljust
            cells.append(_paint(pad(widths[column]), _COLORS.get(text.rstrip("*")), color))
        lines.append("   ".join(cells))
    return lines


def _notice(notice: Notice, color: bool) -> str:
    label = _paint(notice.label, _COLORS[notice.level], color)
    first_line = ": ".join(filter(None, (notice.place, notice.headline)))
    return "\n  ".join([f"{label} {_line(first_line)}", *map(_line, notice.details)])


def _conclusion(conclusion: Conclusion, color: bool) -> str:
    text = _paint(_line(conclusion.text), _GREEN if conclusion.ok else _RED, color)
    return f"{text}. {conclusion.caveat}" if conclusion.ok and conclusion.caveat else text


def _line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def _paint(text: str, style: str | None, color: bool) -> str:
    return f"\x1b[{style}m{text}\x1b[0m" if color and style else text
