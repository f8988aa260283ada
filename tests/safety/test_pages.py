"""What the model is shown of a web page or a feed, and that its links are found in that text again."""

import pytest

from agentd.safety import pages
from agentd.safety.links import canonical, urls_in

SITE = "https://news.example"
PROSE = "The council met on Tuesday to decide the future of the harbour, and the debate ran late into the night. "
TEASER = "What the decision means for those who live and work by the water, and what happens next."


def shown(body, head=""):
    menu = "".join(f'<a href="/section/{name}">{name}</a>' for name in ("World", "Sport", "Arts", "Food", "Cars"))
    frame = f"<header><nav>{menu}</nav></header>{body}<footer><a href='/terms'>Terms</a> All rights reserved</footer>"
    html = f"<html><head><title>News</title>{head}<script>track()</script></head><body>{frame}</body></html>"
    return pages.page(html, f"{SITE}/")


def many(item, count=12):
    link = '<a href="/story/{0}">Headline {0}.</a>'.format
    return "".join(item.format(link=link(number), number=number, teaser=TEASER) for number in range(count))


INDEXES = {
    "cards": "<main>" + many("<article><h2>{link}</h2><p>{teaser} {teaser} {teaser}</p></article>") + "</main>",
    "cards with headers": many("<article><header><h2>{link}</h2></header><p>{teaser}</p></article>"),
    "cards that are links": many('<a href="/story/{number}"><div><h3>Headline {number}.</h3><p>{teaser}</p></div></a>'),
    "pictures": many('<a href="/story/{number}"><img src="a.png" alt="Headline {number}."></a>'),
    "flat": "<div>" + many("<h2>{link}</h2><p>{teaser} {teaser}</p>") + "</div>",
    "list": "<ul>" + many("<li>{link}</li>") + "</ul>",
    "list after an essay": f"<div><p>{PROSE * 9}</p></div><ul class='links'>" + many("<li>{link}</li>") + "</ul>",
    "list in a menu": "<nav>" + many("{link} ") + "</nav>",
    "list named like an extra": "<div class='related-posts'>" + many("<p>{link} {teaser}</p>") + "</div>",
    "table": "<table><tr><th>Story<th>Votes</tr>" + many("<tr><td>{link}</td><td>{number}</td></tr>") + "</table>",
    "tables as layout": "<table><tr><td><table>" + many("<tr><td>1.</td><td>{link}</td></tr>") + "</table></table>",
    "folder listing": "<pre>" + many("{link} 4K\n") + "</pre>",
    "in a form": "<form>" + many("<div>{link}</div>") + "</form>",
}


@pytest.mark.parametrize("kind", INDEXES)
def test_an_index_keeps_every_item_and_link(kind):
    text = shown(INDEXES[kind])
    assert {f"{SITE}/story/{number}" for number in range(12)} <= set(urls_in(text))
    assert all(f"Headline {number}." in text for number in range(12))
    assert text.count(TEASER) == INDEXES[kind].count(TEASER)
    assert "track()" not in text


def test_a_table_keeps_its_rows():
    assert f"| [Headline 3.]({SITE}/story/3) | 3 |" in shown(INDEXES["table"])


def test_an_article_stays_clean():
    paragraphs = "".join(f"<p>Part {number}. {PROSE * 3}</p>" for number in range(5))
    text = shown(
        f"<div class='cookie-bar'>We use cookies</div><article><h1>The harbour</h1>{paragraphs}"
        f"<p>{PROSE} See <a href='minutes.pdf'>the minutes</a>.</p></article>"
        f"<div class='related'>{many('<p>{link}</p>')}</div><aside>Subscribe</aside>"
        f"<section id='comments'><p>First! {TEASER}</p></section>"
    )
    assert text.startswith("# The harbour") and text.count(PROSE.strip()) == 16
    assert set(urls_in(text)) == {f"{SITE}/minutes.pdf"}
    assert not [word for word in ("cookies", "Subscribe", "First!", "rights") if word in text]


@pytest.mark.parametrize(
    "href", ["Bank_(river)", "a b", "q?a=1&amp;b[]=2", "blåbær", "odd)", "ends.", "a_b*c", "x#part", "o'neil", "a|b"]
)
def test_a_link_is_found_again_as_it_will_be_requested(href):
    text = shown(f'<p><a href="{href}">here</a>, and on</p>', head='<base href="/docs/">')
    expected = canonical(f"{SITE}/docs/{href}".replace("&amp;", "&").replace("odd)", "odd%29"))
    assert expected in set(urls_in(text))


def test_fragments_and_empty_pages_are_read():
    assert pages.page(b'<a href="/a">One</a>', SITE) == f"[One]({SITE}/a)"
    assert pages.page(b"", SITE) == pages.page("<html><body><script>go()</script></body></html>", SITE) == pages.NO_TEXT


@pytest.mark.parametrize(
    "xml",
    [
        """<rss version="2.0"><channel><title>Tides</title><item><title>High &amp; dry</title>
        <link>https://news.example/t?a=1&amp;b=2</link><pubDate>Mon, 04 Jan 2027 08:00:00 GMT</pubDate>
        <description><![CDATA[<p>At <a href="https://port.example/noon">noon</a></p>]]></description>
        </item></channel></rss>""",
        """<feed xmlns="http://www.w3.org/2005/Atom"><title>Tides</title><entry><title>High &amp; dry</title>
        <link href="/t?a=1&amp;b=2"/><updated>2027-01-04T08:00:00Z</updated>
        <summary type="html">At &lt;a href="https://port.example/noon"&gt;noon&lt;/a&gt;</summary></entry></feed>""",
    ],
    ids=["rss", "atom"],
)
def test_a_feed_keeps_its_items(xml):
    text = pages.feed(xml.encode(), f"{SITE}/feed")
    assert text.startswith(f"# Tides\n\n## [High & dry]({SITE}/t?a=1&b=2)\n")
    assert "2027" in text and text.endswith("At [noon](https://port.example/noon)")
    assert pages.feed(b"<feedback/>", SITE) == ""
