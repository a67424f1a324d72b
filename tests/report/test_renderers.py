"""One document in each format, with foreign text in every place that can hold some."""

import pytest
from markdown_it import MarkdownIt

from wheelforge.report import github, html, markdown, terminal
from wheelforge.report.document import (
    Conclusion,
    Document,
    Foldout,
    KernelMap,
    KernelRow,
    Notice,
    Panel,
    Table,
    plain,
)

FOREIGN = [
    "<img src=x>",
    "</script><a href=x>",
    "[a](b)",
    "https://example.org",
    "a | b",
    "``` <img src=x>",
    "\x1b[2J",
    "x\n::error::x",
    "##[group]x",
]


def full_of(text):
    table = Table((text, text), ((text, text),), names=frozenset({0}))
    blocks = [
        Panel(text, table, (text,)),
        plain(text),
        Notice("error", "code", text, text, (text,), Foldout(text, [plain(text)])),
        KernelMap(text, [text], [text], {"n": "native"}, [KernelRow(text, 0, "n")]),
    ]
    return Document([Document(blocks, text, [text], Conclusion(False, text), text)])


@pytest.mark.parametrize("text", FOREIGN)
def test_foreign_text_gives_a_terminal_and_a_runner_no_command(text):
    document = full_of(text)
    for output in (terminal.render(document), markdown.render(document), html.render(document, text)):
        assert not any(live in output for live in ("\x1b", "\n::", "##["))
    (annotation,) = github.render(document)
    assert not any(live in annotation for live in ("\x1b", "\n", "##["))


@pytest.mark.parametrize("text", FOREIGN)
def test_foreign_text_is_no_markup(text):
    from_markdown = MarkdownIt("js-default", {"html": True}).render(markdown.render(full_of(text)))
    for page in (from_markdown, html.render(full_of(text), text)):
        assert not any(tag in page for tag in ("<img", "<a "))
        assert page.count("<td") == 2
    assert ">https://" not in from_markdown.replace("<code>https://", "").replace('text">https://', "")


def test_the_layout_in_a_terminal():
    table = Table(("name", "size"), (("a", "1"), ("long", "1,000")), numeric=frozenset({1}))
    notice = Notice("warning", "stub", "a.so", "it is empty", ("Fill it.",))
    blocks = [Panel("sizes", table, ("a note",)), notice, Foldout("more", [plain("hidden")])]
    first = Document(blocks, "a.whl", ["1 KiB"], Conclusion(True, "passed", "Or so."), "It is folded.")
    second = Document([], "b.whl", conclusion=Conclusion(False, "failed", "Or so."))
    assert terminal.render(Document([first, second], conclusion=Conclusion(False, "1 of 2"))).split("\n") == [
        "a.whl   1 KiB",
        "",
        "  sizes",
        "    name    size",
        "    a          1",
        "    long   1,000",
        "    a note",
        "",
        "warning[stub] a.so: it is empty",
        "  Fill it.",
        "",
        "It is folded.",
        "passed. Or so.",
        *("", "", "b.whl", "", "failed"),
        *("", "", "1 of 2"),
    ]
    for block in blocks[:2]:
        assert terminal.height(block) == len(terminal.render(Document([block])).splitlines()) + 1


def test_a_page_states_a_caveat_once():
    document = Document(
        [Document([], name, conclusion=Conclusion(True, "passed", "Or so.")) for name in "ab"]
    )
    assert markdown.render(document) == "### `a`\n\n**passed**\n\n### `b`\n\n**passed**\n\nOr so."
    assert html.render(document, "report").count("Or so.") == 1


def test_each_file_gets_a_few_annotations_of_each_code():
    notices = [Notice("error", "stub", None, "empty")] * 20 + [Notice("warning", "abi3", "a.so", "x", ("y",))]
    annotations = list(github.render(Document([Document(notices, "a.whl"), Document(notices, "b.whl")])))
    assert annotations[7:10] == [
        "::error::[stub] a.whl: empty",
        "::warning::[abi3] a.whl: a.so: x%0Ay",
        "::error::[stub] b.whl: empty",
    ]
    assert len(annotations) == 18
