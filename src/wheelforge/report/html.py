"""A document as one self-contained page, which loads nothing and runs only its own script."""

import base64
import hashlib
import json
from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files

from wheelforge.report.document import Block, Document, Foldout, KernelMap, Notice, Panel, Table
from wheelforge.support.text import printable

_COLORED_WORDS = ("native", "jit", "partial", "none", "unknown")
"""Cells that hold one of these have it as their class in page/map.css."""


def render(document: Document, title: str) -> str:
    """Render a document as a page, which a browser's tab calls `title`."""
    folder = files("wheelforge.report") / "page"
    style = (folder / "map.css").read_text(encoding="utf-8")
    script = (folder / "map.js").read_text(encoding="utf-8")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    body = "".join(map(_section, document.walk()))
    body += "".join(f"<footer>{_text(caveat)}</footer>" for caveat in document.caveats)
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{_text(title)}</title><style>{style}</style></head>\n"
        f"<body>{body}\n<script>{script}</script></body></html>"
    )


def _section(document: Document) -> str:
    """Render a document's own blocks. Each document inside it has a section of its own."""
    parts = [f"<h1>{_text(document.title)}</h1>"] if document.title else []
    facts = list(map(_text, document.facts))
    if conclusion := document.conclusion:
        badge_class = "passed" if conclusion.ok else "failed"
        facts.insert(0, f'<b class="badge {badge_class}">{_text(conclusion.text)}</b>')
    if facts:
        parts.append(f'<p class="facts">{" · ".join(facts)}</p>')
    parts += map(_block, document.blocks)
    if document.hint:
        parts.append(_note(document.hint))
    return _element("section", parts) if any(parts) else ""


def _block(block: Block) -> str:
    match block:
        case Panel():
            heading = f"<h2>{_text(block.title)}</h2>" if block.title else ""
            table = _table(block.table) if block.table.rows else ""
            return f'<div class="block">{heading}{table}{"".join(map(_note, block.notes))}</div>'
        case Notice():
            return _notice(block)
        case Foldout():
            summary = f"<summary>{_text(block.summary)}</summary>"
            return _element("details", [summary, *map(_block, block.blocks)])
        case KernelMap():
            return _map(block)
        case Document():
            return ""


def _notice(notice: Notice) -> str:
    place = f"<code>{_text(notice.place)}</code>: " if notice.place else ""
    details = _text("\n".join(notice.details))
    foldout = _block(notice.foldout) if notice.foldout else ""
    return (
        f'<div class="finding {notice.level}"><b>{_text(notice.label)}</b> '
        f"{place}{_text(notice.headline)}<pre>{details}</pre>{foldout}</div>"
    )


def _map(kernels: KernelMap) -> str:
    """Render the map's data and controls. page/map.js draws the rows."""
    if not kernels.rows:
        return ""
    data = {
        "columns": list(map(printable, kernels.columns)),
        "binaries": list(map(printable, kernels.binaries)),
        "states": kernels.legend,
        "rows": [(printable(row.kernel), row.binary, row.states) for row in kernels.rows],
    }
    # With no `<` in it, no name can end the element.
    text = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    return (
        f'<h2>{_text(kernels.title)}</h2><div class="map"><script type="application/json">{text}</script>'
        '<div class="controls"><input type="search" placeholder="Search kernels" aria-label="Search kernels">'
        '<select name="state" aria-label="State"><option value="">Any state</select>'
        '<select name="column" aria-label="Column"><option value="">Any column</select>'
        '<select name="binary" aria-label="Binary"><option value="">Any binary</select>'
        "<output></output></div>"
        '<div class="scroll" tabindex="0"><div class="head"></div><div class="rows"></div></div>'
        '<p class="legend"></p><pre class="detail">Click a row for its whole name.</pre></div>'
    )


def _table(table: Table) -> str:
    rows = [_table_row(table, "th", table.header)]
    for row in table.rows:
        rows.append(_table_row(table, "td", row))
    return _element("table", rows)


def _table_row(table: Table, tag: str, row: Sequence[str]) -> str:
    cells = []
    for column, text in enumerate(row):
        css_class = ""
        if column in table.numeric:
            css_class = "number"
        elif column in table.names:
            css_class = "name"
        elif text.rstrip("*") in _COLORED_WORDS:
            css_class = text.rstrip("*")
        elif column == len(row) - 1:
            css_class = "prose"
        cells.append(f'<{tag} class="{css_class}">{_text(text)}</{tag}>')
    return _element("tr", cells)


def _note(text: str) -> str:
    return f'<p class="facts">{_text(text)}</p>'


def _element(tag: str, children: Iterable[str]) -> str:
    return f"<{tag}>{''.join(children)}</{tag}>"


def _text(text: str) -> str:
    return escape(printable(text))
