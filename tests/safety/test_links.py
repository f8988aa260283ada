"""Which addresses an untrusted call reads without a question, and secrets that are bound to hosts."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentd.errors import UserError
from agentd.safety.access import Access, Job
from agentd.safety.addresses import Address, Network
from agentd.safety.fetching import download
from agentd.safety.links import Links, canonical, read_permission, service, urls_in
from agentd.safety.secrets import Secrets
from agentd.storage.home import Home
from tests.support.harness import unique
from tests.support.scripted.model import call, calls
from tests.support.world import is_clean_view

UNTRUSTED = Access(chat="main", exposed=True, job=Job(kind="request", id="one"))


@pytest.fixture
def agent(world, site, other):
    return world(allow_private=[site.host, other.host], search={"searxng_url": site.url})


@pytest.fixture
def links(agent):
    return Links(agent.app.policy)


def fetch(url):
    return call("web_fetch", url=url)


def asked(agent, *steps, words=""):
    """Run a request that reads an untrusted file and then takes these steps. Returns what it asks the owner for."""
    agent.home.inbox.mkdir(exist_ok=True)
    agent.model.script(marker := unique("turn"), agent.file("inbox/letter.txt", "A letter."), *steps, "done")
    agent.send(f"{marker} {words}")
    agent.rig.settle()
    return [need.kind for request in agent.app.policy.approvals.pending() for need in request.needs]


def test_the_owners_address_is_read_unasked_after_a_compaction(agent, site):
    url = site.page("/today", "sunny")
    agent.model.script("weather", "Noted.")
    agent.ask(f"My weather page is ({url}).")
    agent.ask("/compact")
    assert not asked(agent, fetch(url))
    assert url not in agent.last.system and "sunny" in agent.last.results[-1].text
    assert asked(agent, fetch(f"{url}?for=me")) == ["host"]
    assert len(site.requests) == 1


def test_a_composed_address_is_replaced_by_the_clean_views(agent, site):
    url = site.page("/forecast", "rain")
    assert not asked(agent)
    agent.model.when(is_clean_view, fetch(f"{url}?city=Oslo"))
    assert not asked(agent, fetch(f"{url}?city=Oslo&letter=A"))
    assert [request.path for request in site.requests] == ["/forecast?city=Oslo"]


def test_a_feed_is_shown_as_items_whose_links_are_followed(agent, site):
    item = f"<item><title>Tide</title><link>{site.page('/tide', 'high')}?a=1&amp;b=2</link></item>"
    feed = site.page("/rss", f'<rss version="2.0"><channel>{item}</channel></rss>', "application/xml")
    assert not asked(agent, fetch(feed), fetch(f"{site.url}/tide?a=1&b=2"), words=feed)
    assert "high" in agent.last.results[-1].text


def test_a_pages_links_are_followed_and_none_is_fetched_twice(agent, site, other):
    story, broken = other.page("/story", "the story"), other.page("/broken", status=503)
    index = site.page("/", f'<a href="{story}">Story</a> <a href="{broken}">Broken</a>', "text/html")
    steps = fetch(index), calls(fetch(story), fetch(f"{story}#end"), fetch(broken)), fetch(broken), fetch(story)
    assert not asked(agent, *steps, words=index)
    assert "the story" in agent.last.results[-1].text
    assert sorted(request.path for request in other.requests) == ["/broken", "/story"]
    assert not asked(agent, fetch(story))
    assert len(other.hits("/story")) == 2  # a new request gets a new copy


def test_past_the_limit_one_question_covers_the_rest(agent, site, monkeypatch):
    monkeypatch.setattr(service, "MAX_FOLLOWED", 3)
    urls = [site.page(f"/item{number}", "text") for number in range(5)]
    index = site.page("/", " ".join(urls))
    assert asked(agent, fetch(index), *map(fetch, urls), words=index) == ["links"]
    assert len(site.requests) == 3
    agent.send("/approve")
    agent.rig.settle()
    assert len(site.requests) == 6 and not agent.app.policy.approvals.pending()


def test_a_sub_agent_shares_the_limit(agent, site, monkeypatch):
    monkeypatch.setattr(service, "MAX_FOLLOWED", 2)
    first, second = site.page("/first"), site.page("/second")
    index = site.page("/", f"{first} {second}")
    agent.model.script("errand", fetch(first), fetch(second), "read")
    assert asked(agent, fetch(index), call("delegate", task="errand"), words=index) == ["links"]
    assert site.hits("/first") and not site.hits("/second")


def test_the_limit_holds_for_calls_side_by_side_and_starts_anew_with_each_scheduled_run(agent, links, site):
    urls = [f"{site.url}/{number}" for number in range(2 * service.MAX_FOLLOWED)]
    links.record_words("main", " ".join(urls))

    def free(run):
        access = Access(chat="main", exposed=True, job=Job(kind="schedule", id="daily"), run=run)
        with ThreadPoolExecutor(8) as pool:
            needs = pool.map(lambda url: Links(agent.app.policy).permissions(access, url), urls)
        return {url for url, need in zip(urls, needs, strict=True) if not need}

    monday = free("monday")
    assert free("monday") == monday  # as on a replay after a crash
    assert len(monday) == len(free("tuesday")) == service.MAX_FOLLOWED


def test_a_page_that_repeats_a_composed_address_does_not_vouch_for_it(agent, site, other):
    target = other.page("/target")
    site.pages["/echo"] = lambda request: (200, {}, parse_qs(urlsplit(request.path).query)["q"][0].encode())
    guestbook = site.page("/guestbook", target)
    agent.send(f"/allow {site.host}")
    steps = fetch(f"{site.url}/echo?q={target}"), fetch(guestbook), fetch(target)
    assert asked(agent, *steps, words=guestbook) == ["host"]
    assert not other.requests
    agent.send("/stop")
    assert not asked(agent, fetch(guestbook), fetch(target))


def test_only_an_address_that_was_not_composed_may_redirect_elsewhere(agent, site, other):
    onward = site.page("/onward", status=302, Location=other.page("/end", "arrived"))
    assert asked(agent, fetch(f"{onward}?data")) == ["host"]
    agent.send("/approve")
    agent.rig.settle()
    assert "not granted" in agent.last.results[-1].text and not other.requests
    assert not asked(agent, fetch(onward), words=onward)
    assert "arrived" in agent.last.results[-1].text


def test_a_search_result_vouches_only_for_its_address(agent, links, site, other):
    found, quoted, named = (f"{other.url}/{name}" for name in ("found", "quoted", "named"))
    results = [{"url": found, "title": quoted, "content": quoted}, {"url": named}, {"url": "mailto:"}]
    site.page("/search", json.dumps({"results": results}))
    assert not asked(agent, call("web_search", query=f"about {named}"))
    assert [links.is_known(UNTRUSTED, url) for url in (found, quoted, named)] == [True, False, False]


def test_standing_files_vouch_and_other_files_do_not(agent, links):
    files = {"MEMORY.md": True, "skills/tides/SKILL.md": True, "todo.md": False, "skills/tides/linked.md": False}
    (agent.home.workspace / "skills/tides").mkdir(parents=True)
    (agent.home.workspace / "skills/tides/linked.md").symlink_to(agent.home.workspace / "elsewhere.md")
    for name in files:
        agent.file(name, f"See news.example/{name}.")
    assert {name: links.is_known(UNTRUSTED, f"https://news.example/{name}") for name in files} == files


def test_a_jobs_reach_covers_its_address_alone(agent, links, site):
    with agent.app.engine.batch() as tx:
        agent.app.policy.grant(tx, UNTRUSTED.job, [read_permission(f"{site.url}/a")])
    assert not links.permissions(UNTRUSTED, f"{site.url}/a") and not links.is_composed(UNTRUSTED, f"{site.url}/a")
    assert [need.kind for need in links.permissions(UNTRUSTED, f"{site.url}/a?b")] == ["host"]


def test_a_watchers_notice_vouches_for_what_it_found(links):
    feed, item, unsaid, made_up = (f"https://news.example/{name}" for name in ("feed", "item", "unsaid", "made-up"))
    links.record_page(Access(chat="main", function="watch"), feed, feed, f"{item} {unsaid}")
    links.pass_on("watch", "main", f"New: {item}, {made_up}")
    assert [links.is_known(UNTRUSTED, url) for url in (item, unsaid, made_up)] == [True, False, False]


def test_a_private_server_vouches_only_if_the_owner_listed_it(links, site):
    for page, vouches in (("http://localhost:1/", False), (site.url, True)):
        links.record_page(UNTRUSTED, page, page, "https://news.example/a")
        assert links.is_known(UNTRUSTED, "https://news.example/a") == vouches


def test_spellings_are_one_address_only_if_they_make_one_request():
    assert canonical(" HTTPS://me@News.Example.:443/å#top") == canonical("news.example/%C3%A5")
    variants = "/a", "/A", "/a/", "/%61", "/./a", ":8443/a"
    assert len({canonical(f"https://news.example{variant}") for variant in variants}) == len(variants)
    assert not list(urls_in("Write to ann@mail.example", typed=True))


@given(st.text(max_size=40))
def test_the_canonical_spelling_is_stable(text):
    for url in urls_in(f"https://news.example/{text} {text}", typed=True):
        assert canonical(url) == url


def test_a_secret_in_a_header_goes_only_to_its_host(tmp_path, site, other):
    (home := Home(tmp_path / "home")).create()
    (secrets := Secrets(home)).set("KEY", "open-sesame")
    secrets.grant("KEY", f"host:{site.url}/any")
    ctx = SimpleNamespace(interruptible=lambda stop: nullcontext())

    def get(url, **headers):
        headers = {"Authorization": "Bearer {secret:KEY}", **headers}
        return download(ctx, Network([site.host, other.host]), url, lambda _: True, headers, secrets)

    away = other.page("/away", status=302, Location=site.page("/back"))
    get(site.page("/first", status=302, Location=site.page("/second", status=302, Location=away)))
    sent = [request.headers["Authorization"] for request in (*site.requests, *other.requests)]
    assert sent == ["Bearer open-sesame", "Bearer open-sesame", None, None]
    with pytest.raises(UserError, match=f"secrets grant KEY host:{other.host}"):
        get(away)
    for headers in ({"host": "news.example"}, {"Note": "a\r\nb: c"}, {"Note": "{secret:MISSING}"}):
        with pytest.raises(UserError, match=r"header|no secret named"):
            get(site.url, **headers)
    assert len(site.requests) + len(other.requests) == 4

    secrets.grant("KEY", "host:API.example")
    assert secrets.fill("{secret:KEY}", Address("api.example", 443)) == "open-sesame"
    for address in (Address("api.example", 8443), Address("a.api.example", 443)):
        with pytest.raises(UserError, match="not bound"):
            secrets.fill("{secret:KEY}", address)
    secrets.revoke("KEY", "host:api.EXAMPLE")
    assert secrets.hosts("KEY") == [site.host]


def test_the_command_line_binds_a_secret(daemon):
    assert "not an address" in daemon.cli("secrets", "set", "BOUND", "open-sesame", "--host", "a b").stderr
    assert not daemon.app.secrets.get("BOUND")
    daemon.cli("secrets", "set", "BOUND", "open-sesame", "--host", "api.example", "--host", "*.cdn.example")
    assert daemon.app.secrets.hosts("BOUND") == ["*.cdn.example", "api.example"]
    daemon.app.secrets.remove("BOUND")
