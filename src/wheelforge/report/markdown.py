"""A document as GitHub-flavoured Markdown, for a step summary or a pull request."""

import re
from collections.abc import Iterator, Sequence

from wheelforge.report.document import Document, Notice, Panel, Table
from wheelforge.support.text import printable

# Signs of a tag, link, mention, entity, formula or escape, and characters that are not printable ASCII.
_MARKUP = re.compile(r"[`<>|\\&@#$~]|\][(:\[]|://|www\.|[^ -~]")


def render(document: Document) -> str:
    """Render a document, with each caveat once at the end. Foldouts and maps are left out."""
    return "\n\n".join([*_document(document), *document.caveats])


def _document(document: Document) -> Iterator[str]:
    if document.title:
        yield f"### {_code(document.title)}"
    facts = list(map(_inline, document.facts))
    if document.conclusion:
        facts.insert(0, f"**{_inline(document.conclusion.text)}**")
    if facts:
        yield " · ".join(facts)
    for block in document.blocks:
        if isinstance(block, Panel):
            yield from _panel(block)
        elif isinstance(block, Notice):
            yield _notice(block)
        elif isinstance(block, Document):
            yield from _document(block)
    if document.hint:
        yield _inline(document.hint)


def _panel(panel: Panel) -> Iterator[str]:
    if panel.title:
        yield _code(panel.title)
    if panel.table.rows:
        yield _table(panel.table)
    if panel.notes:
        yield _fenced(panel.notes)


def _notice(notice: Notice) -> str:
    place = f" in {_code(notice.place)}" if notice.place else ""
    message = [notice.headline, *notice.details] if notice.headline else notice.details
    return f"**{notice.level}** `{notice.code}`{place}\n\n{_fenced(message)}"


def _table(table: Table) -> str:
    alignments = ["--:" if column in table.numeric else "---" for column in range(len(table.header))]
    rows = [list(map(_inline, table.header)), alignments]
    for row in table.rows:
        cells = [_code(text) if column in table.names else _inline(text) for column, text in enumerate(row)]
        rows.append(cells)
    lines = []
    for cells in rows:
        # A bar ends a cell even inside a code span.
        lines.append("| " + " | ".join(cell.replace("|", "\\x7c") for cell in cells) + " |")
    return "\n".join(lines)


def _inline(text: str) -> str:
    """Leave plain words as they are, and set anything that might be markup as code."""
    return _code(text) if _MARKUP.search(text) else text


def _code(text: str) -> str:
    """Set text as a code span, where no markup, link or mention is live."""
    text = _line(text)
    ticks = _fence(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text or not text else f"`{text}`"


def _fenced(lines: Sequence[str]) -> str:
    text = "\n".join(map(_line, lines))
    fence = _fence(text, 3)
    return f"{fence}text\n{text}\n{fence}"


def _fence(text: str, shortest: int) -> str:
    """Make a run of backticks that is longer than any in the text."""
    longest_run = max(map(len, re.findall("`+", text)), default=0)
    return "`" * max(shortest, longest_run + 1)


def _line(text: str) -> str:
    return printable(text).replace("\n", "\\n")
