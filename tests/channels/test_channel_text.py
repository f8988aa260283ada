"""Markdown, converted and split for each channel."""

import html
import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from agentd.channels.slack import events as slack_events
from agentd.channels.slack import text as slack_text
from agentd.channels.telegram import text as telegram_text
from tests.support.scripted.chat_platform import utf16
from tests.support.scripted.slack import pings

MARKUP = [
    *("\n", "\n\n", "\r\n", " ", "    ", "*", "**", "_", "~~", "`", "\n```\n", "\n```py\n", "\n# ", "\n> ", "\n- "),
    *("\n1. ", "\n- [x] ", "|", "||", "\n|-|-|\n", "\n---\n", "$", "$$", "\\", "<", ">", "&", "&amp;", "😀", "é", "["),
    *(
        "](https://a.org/?a&b)",
        "](tg://user?id=1)",
        "](!channel)",
        "]: ",
        "![",
        "<!here>",
        "<@U1>",
        " @someone ",
        "<b>",
    ),
]
pieces = st.one_of(st.sampled_from(MARKUP), st.just("WORD"), st.just(" WORD "), st.text(max_size=4))
runs = st.tuples(st.lists(pieces, max_size=12).map("".join), st.sampled_from([1, 1, 1, 2, 150, 600]))


@st.composite
def documents(draw):
    """Markdown, and how many marked letters it holds."""
    text = "".join(text * times for text, times in draw(st.lists(runs, max_size=4))).replace("WORD", "жук")
    return text, text.count("ж")


@settings(max_examples=150)
@given(documents())
@example(("> " * 150 + "жук", 1))
def test_splitting_for_telegram_loses_no_text_and_exceeds_no_limit(document):
    markdown, letters = document
    parts = telegram_text.split(markdown)
    for text, entities in parts:
        assert text.strip() and utf16(text) <= 4096 and len(entities) <= 100
        assert all(each.length > 0 and each.offset + each.length <= utf16(text) for each in entities)
        assert all(each.url.startswith("http") for each in entities if each.url)
        code = [range(each.offset, each.offset + each.length) for each in entities if each.type in ("code", "pre")]
        for mention in re.finditer(" @someone", text):
            assert any(utf16(text[: mention.start() + 1]) in span for span in code)
    assert sum(text.count("ж") + sum((each.url or "").count("ж") for each in its) for text, its in parts) >= letters


@settings(max_examples=80)
@given(documents())
def test_splitting_for_slack_loses_no_text_and_exceeds_no_limit(document):
    markdown, letters = document
    parts = slack_text.split(markdown)
    assert all(part.strip() and len(part.encode()) <= 3000 and not pings(part) for part in parts)
    assert all(not re.search(r"<(?!http)|&(?!amp;|lt;|gt;)", part) for part in parts)
    assert sum(part.count("ж") for part in parts) >= letters


@pytest.mark.parametrize(
    ("markdown", "mrkdwn"),
    [
        ("# A **title**\n\n*a* **b** ~~c~~ `d<e`", "*A title*\n\n_a_ *b* ~c~ `d&lt;e`"),
        ("3. one\n   - two\n4. [x](https://a.org)", "3. one\n    • two\n4. <https://a.org|x>"),
        ("> said\n\n[file](/tmp/a.md)", "> said\n\nfile (/tmp/a.md)"),
        ("|a|long|\n|-|-|\n|wide|b|surplus|", "```\na    | long\nwide | b    | surplus\n```"),
    ],
)
def test_slack_gets_its_own_formatting(markdown, mrkdwn):
    assert slack_text.split(markdown) == [mrkdwn]


def test_telegram_keeps_its_formatting_beside_what_only_looks_like_markup():
    [(text, entities)] = telegram_text.split("**Bold** <div>\n\n1. $5 or $6\n1. a &amp; b\n\n- [x] [done](/tmp/a.md)")
    assert [each.type for each in entities] == ["bold"]
    assert all(part in text for part in ("Bold <div>", "$5 or $6", "a & b", "/tmp/a.md"))


def test_text_that_markdown_would_drop_goes_as_it_was_typed():
    table = "|a|b|\n|-|-|\n|1|2|surplus|"
    assert telegram_text.split(table) == [(table, [])]


@given(st.text())
def test_what_was_typed_in_slack_is_read_back_as_typed(text):
    linked = f"{html.escape(text, quote=False)} <http://a.org|a.org> <https://b.org|site>"
    assert slack_events.words(linked) == f"{text} a.org site (https://b.org)"
