"""Web pages and feeds as Markdown. Only the converter's child process imports this: its libraries are large."""

import io
import re
from collections import Counter
from contextlib import suppress
from copy import deepcopy
from typing import Any
from urllib.parse import quote, urldefrag, urljoin

import trafilatura
from lxml.html import tostring
from markdownify import MarkdownConverter

MIN_ARTICLE_LENGTH = 200  # characters of paragraphs
MIN_LIST_LENGTH = 4  # links
MAX_MENU_LINKS = 80
MAX_SUMMARY_LENGTH = 1000
NO_TEXT = "(The page has no text. If scripts build it, open it with the browser tool.)"
LITTLE_TEXT = "(Scripts may build more of this page. If so, open it with the browser tool.)"
MAX_SHELL_LENGTH = 200  # of the text of a page that only loads its scripts
UNSEEN = "//head|//script|//style|//template|//svg|//select|//dialog"
# What surrounds the content of every page of a site.
FRAME = (
    "//nav|//aside|//*[self::header or self::footer][not(ancestor::article or ancestor::main or ancestor::li)]"
    "|//*[@role='navigation' or @role='banner' or @role='contentinfo' or @role='complementary']"
)
EXTRAS = re.compile(r"(?:^|\s)(?:related|share|social|sidebar|cookie|comments|newsletter|breadcrumb)", re.IGNORECASE)


class Markdown(MarkdownConverter):
    def convert_a(self, el: Any, text: str, parent_tags: set[str]) -> str:
        """On one line, even if it wraps a whole card."""
        if not el.get("href") or "_noformat" in parent_tags:
            return text
        if el.find(["div", "p", "h1", "h2", "h3", "h4"]):
            return f"\n\n{_link(el.get_text(' '), el['href'])}\n\n"
        words = text.strip() or el.get("aria-label") or el.get("title") or ""
        before, after = " " * text.startswith(" "), " " * text.endswith(" ")
        return f"{before}{_link(words, el['href'])}{after}" if words else ""

    def convert_img(self, el: Any, text: str, parent_tags: set[str]) -> str:
        return str(el.get("alt") or "") if "a" in parent_tags else ""


def page(html: str | bytes, url: str) -> str:
    """An article without what surrounds it. Any other page whole, since its items and links are its content."""
    tree = _parsed(html)
    if tree is None:
        return NO_TEXT
    title = " ".join(tree.findtext(".//title", "").split())
    _resolve_links(tree, url)
    content = deepcopy(tree)
    _drop(content.xpath(UNSEEN))
    _drop(content.xpath(FRAME))
    whole_length = _length(content)
    extras = (each for each in content.xpath("//body//*[@class or @id]") if _is_extra(each))
    _drop([each for each in extras if each.tag != "main" and not each.xpath(".//h1|.//main")])
    if _length(content) < min(MIN_ARTICLE_LENGTH, whole_length / 2):  # they were the content after all
        content = deepcopy(tree)
        _drop(content.xpath(f"{UNSEEN}|{FRAME}"))
    options: dict[str, Any] = {"output_format": "markdown", "include_links": True, "include_comments": False}
    if _is_article(content) and (text := trafilatura.extract(deepcopy(tree), url=url, **options)):
        missing = _links_missing(content, text)
        return _with_links(text, missing if len(missing) >= MIN_LIST_LENGTH else [])
    text = _markdown(content)
    text = _with_links(text, _links_missing(tree, text)[: MAX_MENU_LINKS if text else None])
    if 0 < len(text) < MAX_SHELL_LENGTH and tree.xpath("//script"):
        text = f"{text}\n\n{LITTLE_TEXT}"
    return f"# {title}\n\n{text}" if text and title and not content.xpath("//h1") else text or NO_TEXT


def feed(content: bytes, url: str) -> str:
    """RSS or Atom. Empty if it is neither, or has no items."""
    import feedparser

    parsed = feedparser.parse(io.BytesIO(content), response_headers={"content-location": url})
    if not parsed.get("version") or not parsed.entries:
        return ""
    items = [f"# {parsed.feed.get('title', 'A feed')}"]
    for entry in parsed.entries:
        title, link = entry.get("title") or "(no title)", entry.get("link")
        summary = _parsed(f"<html><body><div>{entry.get('summary', '')}</div></body></html>")
        words = "" if summary is None else _markdown(summary)
        lines = [
            f"## {_link(title, link) if link else title}",
            entry.get("published") or dict(entry).get("updated", ""),
            words if len(words) <= MAX_SUMMARY_LENGTH or not link else f"{words[:MAX_SUMMARY_LENGTH]} …",
            *(_link("Enclosure", each["href"]) for each in entry.get("enclosures", ()) if each.get("href")),
        ]
        items.append("\n".join(filter(None, lines)))
    return "\n\n".join(items)


def _parsed(html: str | bytes) -> Any:
    """trafilatura finds the encoding, but refuses a fragment."""
    tree = trafilatura.load_html(html)
    if tree is None:
        tree = trafilatura.load_html(f"<html><body>{html}" if isinstance(html, str) else b"<html><body>" + html)
    return None if tree is None else tree.getroottree().getroot()


def _resolve_links(tree: Any, url: str) -> None:
    """Make each link absolute. One that leads nowhere, or to this very page, becomes plain text."""
    base = url
    with suppress(ValueError):
        base = urljoin(url, tree.xpath("string(//base/@href)"))
    for link in tree.xpath("//a[@href]"):
        href = link.attrib.pop("href").strip()
        with suppress(ValueError):
            target = urldefrag(urljoin(base, href)).url
            if target != url and not href.startswith("#") and target.startswith(("http:", "https:", "mailto:")):
                link.set("href", _escaped(target))


def _escaped(url: str) -> str:
    """Without the characters that would end a link in Markdown."""
    unsafe = r'[\s<>"`\\]' if url.count("(") == url.count(")") else r'[\s<>"`\\()]'
    return re.sub(unsafe, lambda match: quote(match[0]), url)


def _is_extra(element: Any) -> bool:
    return bool(EXTRAS.search(f"{element.get('class', '')} {element.get('id', '')}"))


def _is_article(content: Any) -> bool:
    """Whether one run of paragraphs makes up most of the text. The teasers of an index each have their own parent."""
    runs: Counter[Any] = Counter()
    for paragraph in content.iter("p"):
        parent = next(paragraph.iterancestors("article"), paragraph.getparent())
        runs[parent] += _length(paragraph) - sum(map(_length, paragraph.iter("a")))
    longest = max(runs.values(), default=0)
    return longest >= MIN_ARTICLE_LENGTH and longest > _length(content) * 2 / 3


def _markdown(tree: Any) -> str:
    # Tables that hold tables lay out a page, and Markdown cannot nest them.
    for table in tree.xpath("//table[.//table or ancestor::table]"):
        for each in list(table.iter("table", "tbody", "tr", "td", "th")):
            each.tag, each.tail = "span" if each.tag in ("td", "th") else "div", f" {each.tail or ''}"
    converter = Markdown(
        heading_style="atx", bullets="-", escape_underscores=False, escape_asterisks=False, table_infer_header=True
    )
    text = converter.convert(tostring(tree, encoding="unicode"))
    return re.sub(r"\n\s*\n", "\n\n", text).strip()


def _links_missing(tree: Any, text: str) -> list[str]:
    words = {link.get("href"): link.text_content() for link in tree.xpath("//a[@href]") if _length(link)}
    return [_link(each, url) for url, each in words.items() if f"({url})" not in text]


def _with_links(text: str, links: list[str]) -> str:
    listed = "".join(f"\n- {link}" for link in links)
    return f"{text}\n\nMore links:{listed}".strip() if links else text


def _link(words: str, url: str) -> str:
    return f"[{' '.join(words.split())}]({_escaped(url)})"


def _length(element: Any) -> int:
    return len(" ".join(element.text_content().split()))


def _drop(elements: list[Any]) -> None:
    for element in elements:
        if element.getparent() is not None:
            element.drop_tree()
