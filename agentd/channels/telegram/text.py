"""Markdown as Telegram takes it: plain text and a list of entities, so that nothing needs escaping."""

import re
from collections.abc import Iterator

from telegramify_markdown import MessageEntity, RenderConfig, convert, split_entities, utf16_len

from agentd.channels.markup import is_web, loses_text

Part = tuple[str, list[MessageEntity]]
MAX_LENGTH = 4096  # UTF-16 units
MAX_ENTITIES = 100
MENTION = re.compile(r"(?<!\w)@\w+", re.ASCII)
# Stands in for `<` during the conversion, which would drop whatever looks like HTML.
BRACKET = "\ufdd0"

STYLE = RenderConfig.isolated()
STYLE.cite_expandable = False
for level in range(1, 5):
    setattr(STYLE.markdown_symbol, f"heading_level_{level}", "")


def split(markdown: str) -> list[Part]:
    text, entities = convert(markdown.replace("<", BRACKET), latex_escape=False, config=STYLE)
    text = "\n".join([text, *(each.url for each in entities if each.url and not is_web(each.url))])
    text, entities = text.replace(BRACKET, "<"), list(filter(_is_harmless, entities))
    if not text.strip() or loses_text(markdown, " ".join([text, *(each.url or "" for each in entities)])):
        text, entities = markdown, []
    return list(_fitted(text, entities, MAX_LENGTH))


def plain(part: Part) -> list[Part]:
    """For when Telegram refuses the formatting. Links are spelled out."""
    text, entities = part
    return list(_fitted("\n".join([text, *(entity.url for entity in entities if entity.url)]), [], MAX_LENGTH))


def _is_harmless(entity: MessageEntity) -> bool:
    return entity.type != "custom_emoji" and (entity.type != "text_link" or is_web(entity.url or ""))


def _fitted(text: str, entities: list[MessageEntity], length: int) -> Iterator[Part]:
    for piece, its in split_entities(text, entities, length):
        if len(quieted := [*its, *_mentions(piece, its)]) <= MAX_ENTITIES:
            yield piece, quieted
        else:  # a short piece has this many entities only if its nesting is extreme
            yield from _fitted(piece, its if len(piece) > 2 * MAX_ENTITIES else [], utf16_len(piece) // 2 + 100)


def _mentions(text: str, entities: list[MessageEntity]) -> Iterator[MessageEntity]:
    """Telegram finds no mention inside code."""
    code = [range(each.offset, each.offset + each.length) for each in entities if each.type in ("code", "pre")]
    for mention in MENTION.finditer(text):
        start = utf16_len(text[: mention.start()])
        if not any(start in span for span in code):
            yield MessageEntity(
                "code", start, min([len(mention[0]), *(s.start - start for s in code if s.start > start)])
            )
