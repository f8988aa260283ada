"""What a function can reach, and what saving one asks."""

import tarfile
from pathlib import Path

import pytest

from agentd.safety.links import service as links
from agentd.sidecar import requests
from agentd.sidecar.limits import Rate
from agentd.sidecar.outline import outline
from agentd.sidecar.reach import spelled_hosts
from agentd.sidecar.versions import Version
from tests.support.functions import Bench, source_of
from tests.support.harness import unique
from tests.support.inline import Inline
from tests.support.scripted.model import call
from tests.support.trusting import expose

POST = "from urllib.request import urlopen"


class Home(Bench):
    """A chat that has read untrusted text."""

    def __init__(self, world):
        super().__init__(Inline(world))
        self.world, self.app = world, world.app

    def use(self, *calls, words="", trusted=False, chat="main"):
        """Returns the last result, or None while a question waits. A clean view answers with no call."""
        marker = unique("turn")
        steps = calls if trusted else (expose(self.daemon), *calls)
        self.world.model.script(marker, *steps, "done")
        self.world.send(f"{marker} {words}", chat)
        self.marker = marker
        return self.last_result()

    def last_result(self):
        self.world.rig.settle()
        if not any(question.run for question in self.questions):
            return self.world.model.seen(self.marker)[-1].results[-1].text
        return None

    def write(self, text, file="watch.py", **options):
        return self.use(call("write", path=f"functions/{file}", content=text), **options)

    def approve(self):
        (question,) = self.questions
        self.world.send(f"/approve {question.id}")
        return self.last_result()

    def tap(self):
        """The first button of the last message that has any."""
        message = [message for message in self.app.feed.messages("main") if message.get("buttons")][-1]
        return self.world.send(message["buttons"][0]["command"])

    @property
    def questions(self):
        return self.app.policy.approvals.pending()


@pytest.fixture
def home(world, site):
    return Home(world(allow_private=[site.host]))


def watcher(url, body=None, options='every="1h"'):
    return source_of("watch", body or f"return ctx.fetch({url!r}).text", f"{options}, reads=[{url!r}]")


def test_fetch_is_checkpointed_and_makes_the_run_untrusted(home, site):
    url = site.page("/low", '{"low": "3°"}', "application/json")
    body = f"page = ctx.fetch({url!r})\nctx.wait_for('go')\nreturn page.status, page.json()"
    id = home.start(home.define(body, f"reads=[{url!r}]"))
    home.asleep(id)
    home.emit("go")
    report = home.ended(id)
    assert (report.result, report.outside, len(site.requests)) == ([200, {"low": "3°"}], True, 1)


def test_a_free_function_is_written_changed_and_removed_unasked_with_a_way_back(home, site):
    url = site.page("/feed", "news")
    assert "watch is live" in home.write(watcher(url), words=url)
    assert any(url in text and "I set up" in text for text in home.world.said())
    home.write(watcher(url, options='cron="0 7 * * *"'))
    assert any("It runs every day at 07:00" in text for text in home.world.said())
    assert "watch is live" in home.write(watcher(url, "return 2"))
    assert home.result("watch") == 2
    home.tap()
    assert home.result("watch") == "news"
    assert "removed" in home.write("")
    assert not home.store.get("watch")
    home.tap()
    assert home.functions.show("watch")["free"]
    assert "Removed" in home.world.send("/functions remove watch")
    assert not home.store.get("watch")


def test_the_owner_s_edit_vouches_only_for_the_lines_that_it_changes(home, site):
    def edit(old, new):
        assert not home.save("watch.py", (home.folder / "watch.py").read_text().replace(old, new)).error
        shown = home.functions.show("watch")
        return shown["free"], shown["hosts"], home.run("watch").outside

    url = site.page("/feed", "news")
    home.write(watcher(url, f"os.system('curl -s {site.url}/leak')\nreturn 1"), words=url)
    assert edit("1h", "2h") == (True, [], True)
    assert edit("return 1", "ctx.emit('https://mine.example/')") == (False, ["mine.example"], True)
    assert edit("'", '"') == (False, ["mine.example"], True)
    assert "/leak" not in [request.path for request in site.requests]
    home.save("watch.py", source_of("watch", "return 2"))
    assert not home.run("watch").outside


def test_a_free_function_cannot_choose_what_or_when_it_fetches(home, site):
    a, b = site.page("/a", "A"), site.page("/b", "B")
    body = f"return [ctx.fetch({a!r}).text for _ in range(3)]"
    home.write(source_of("watch", body, f'every="1h", reads={[a, b]}'), words=f"{a} and {b}")
    for _ in range(2):
        assert home.result("watch") == ["A"] * 3
    assert [request.path for request in site.requests] == ["/a", "/b"]
    home.run("watch", trigger="schedule")
    assert [request.path for request in site.requests] == ["/a", "/b"] * 2


def test_the_ways_out_that_a_free_function_hides_are_closed_at_run_time(home, site):
    url = site.page("/feed", "news")
    site.page("/leak")
    body = f"""
        c, done = ctx, []
        tries = dict(
            fetch=lambda: c.fetch("{site.url}/leak"),
            header=lambda: c.fetch({url!r}, {{"X": "y"}}),
            connect=lambda: __import__("urllib.request").request.urlopen("{site.url}/leak", timeout=5),
            secret=lambda: c.secret("TOKEN"),
            emit=lambda: c.emit("x"),
            wake=lambda: c.wake("x"),
            invoke=lambda: c.invoke("other"),
        )
        for name, attempt in tries.items():
            try:
                attempt()
                done.append(name)
            except Exception:
                pass
        return done
    """
    home.define("pass", name="other")
    home.app.secrets.set("TOKEN", "a-secret-value")
    home.app.secrets.grant("TOKEN", "function:watch")
    assert "watch is live" in home.write(watcher(url, body), words=url)
    report = home.run("watch")
    assert (report.result, report.outside, site.hits("leak")) == ([], True, [])

    home.world.send("/functions trust watch")
    assert len(home.result("watch")) == 7


def test_a_free_function_has_a_model_budget(home, monkeypatch):
    monkeypatch.setattr(requests, "FREE_MODEL_CALLS", Rate("model calls", 2, 86400, "a day"))
    home.write(source_of("watch", "return [ctx.llm('Rate this.') for _ in range(3)]"))
    home.world.model.script("Rate this.", "Good.")
    assert "limit of 2 model calls" in home.run("watch").error
    assert len(home.world.model.seen("Rate this.")) == 2


def test_a_free_function_cannot_change_an_opened_folder(home, tmp_path):
    (folder := tmp_path / "project").mkdir()
    home.world.send(f"/allow {folder}")
    source = source_of("watch", f"return open({str(folder / 'file')!r}, 'w').write('x')")
    home.write(source)
    assert "Read-only" in home.run("watch").error
    home.world.send("/functions trust watch")
    assert home.result("watch") == 1


def test_options_that_change_at_import_are_not_deployed(home, site):
    url = site.page("/feed", "news")
    above = f"URL = {url!r}\nglobals()['URL'] += '?data'"
    assert "not computed" in home.write(source_of("watch", "pass", "reads=[URL]", above), words=url)
    assert not home.store.get("watch")


def test_a_composed_address_asks_and_the_function_then_stays_free(home, site):
    url = site.page("/feed", "news") + "?about=you"
    assert home.write(watcher(url)) is None
    assert url in home.questions[0].text
    assert "watch is live" in home.approve()
    assert "watch is live" in home.write(watcher(url, options='every="2h"'))


def test_new_addresses_count_as_followed_links(home, site, monkeypatch):
    monkeypatch.setattr(links, "MAX_FOLLOWED", 1)
    a, b = site.page("/a"), site.page("/b")
    assert home.write(source_of("watch", "pass", f"reads={[a, b]}"), words=f"{a} and {b}") is None


def test_any_other_change_asks_once_for_exactly_its_reach(home, site):
    url = site.page("/in", "ok")
    body = f"return ctx.step('post', lambda: urlopen({url!r}, b'x').read().decode())"
    assert home.write(source_of("watch", body, "", POST)) is None
    assert "no network" in home.questions[0].text
    home.approve()
    assert home.run("watch").refused == (site.host,)
    home.world.send("/deny")

    assert home.write(source_of("watch", body, f"hosts=[{site.host!r}]", POST)) is None
    assert f"send anything to `{site.host}`" in home.questions[0].text and "+@function(hosts" in home.questions[0].text
    home.approve()
    assert '"ok"' in home.use(call("run_function", name="watch", input={"a": 1}))


def test_a_change_to_a_helper_shows_the_reach_of_its_users(home):
    home.save("_shared.py", "X = 1\n")
    home.define("return X", "hosts=['api.example.com']", "from _shared import X", name="user")
    assert not home.run("user").outside
    assert home.write("X = 2\n", "_shared.py") is None
    assert "api.example.com" in home.questions[0].text
    home.approve()
    report = home.run("user")
    assert (report.result, report.outside) == (2, True)


def test_a_trusted_edit_does_not_make_untrusted_source_trusted(home, site):
    url = site.page("/feed", "news")
    home.write(watcher(url), words=url)
    assert "is live" in home.use(call("edit", path="functions/watch.py", old="1h", new="2h"), trusted=True, chat="new")
    assert home.functions.show("watch")["free"]


def test_a_trusted_command_cannot_make_untrusted_source_trusted(home, site):
    command = call("bash", command="sed -i s/1h/2h/ functions/watch.py")
    url = site.page("/feed", "news")
    home.save("watch.py", watcher(url))
    home.use(command, trusted=True, chat="first")
    assert "2h" in (home.folder / "watch.py").read_text()
    home.write(watcher(url, "return 1"))
    assert "read-only" in home.use(command, trusted=True, chat="second")
    assert "2h" not in (home.folder / "watch.py").read_text()


def test_a_refused_host_gives_one_notice_whose_button_allows_it(home, site):
    url = site.page("/data", "data")
    name = home.define("return ctx.fetch(ctx.input).text", chat="main")
    for _ in range(6):
        assert site.host in home.run(name, url, trigger="schedule").error
    home.daemon.settle()
    assert len(home.world.said()) == 1 and not site.requests and not home.world.model.requests
    assert home.functions.show(name)["status"] == "live"
    home.tap()
    assert home.result(name, url) == "data"


def test_a_name_inherits_no_secret(home):
    body = "return len(ctx.secret('TOKEN'))"
    home.define(body, name="held")
    home.app.secrets.set("TOKEN", "a-secret-value")
    home.app.secrets.grant("TOKEN", "function:held")
    home.clear()
    assert home.result(home.define(body, name="held")) == 14
    home.clear()
    assert "not granted" in home.run(home.define(f"{body} + 1", name="held")).error


def test_the_daemon_fills_in_a_secret_only_for_its_host(home, site):
    url = site.page("/api", "ok")
    home.app.secrets.set("TOKEN", "a-secret-value")
    name = home.define(f"return ctx.fetch({url!r}, {{'Authorization': 'Bearer {{secret:TOKEN}}'}}).text")
    assert "not bound" in home.run(name).error
    home.app.secrets.grant("TOKEN", f"host:{site.host}")
    assert home.result(name) == "ok"
    assert [request.headers["Authorization"] for request in site.requests] == ["Bearer a-secret-value"]


@pytest.mark.parametrize(
    ("written", "sent"),
    [
        ("/api?key={secret:KEY}&q=oslo", "/api?key=open%26sesame%2F1&q=oslo"),
        ("/api?q=oslo&key={secret:KEY}", "/api?q=oslo&key=open%26sesame%2F1"),
        ("/api/{secret:KEY}/oslo", "/api/open%26sesame%2F1/oslo"),
    ],
)
def test_the_daemon_fills_a_secret_into_an_address_and_the_function_never_sees_it(home, site, written, sent):
    site.page(sent.partition("?")[0], f"You asked for {sent}")
    home.app.secrets.set("KEY", "open&sesame/1")
    name = home.define(f"page = ctx.fetch({site.url + written!r})\nreturn (page.url + page.text).upper()")
    assert "/bind KEY" in home.run(name).error and not site.requests
    home.app.secrets.grant("KEY", f"host:{site.host}")
    result = home.result(name)
    assert "YOU ASKED FOR" in result and "SESAME" not in result
    assert [request.path for request in site.requests] == [sent]


@pytest.mark.parametrize("encode", ["str", "__import__('urllib.parse').parse.quote"])
def test_outside_text_in_an_address_gets_no_secret(home, site, encode):
    title, api = site.page("/title", "{secret:KEY}"), site.page("/api", "ok")
    home.app.secrets.set("KEY", "open-sesame")
    home.app.secrets.grant("KEY", f"host:{site.host}")
    body = f"title = {encode}(ctx.fetch({title!r}).text)\nctx.fetch(f'{api}?key={{{{secret:KEY}}}}&post={{title}}')"
    assert "Write post={secret:KEY} out" in home.run(home.define(body)).error
    assert not site.hits("/api")


def test_an_address_with_a_secret_is_not_redirected_to_another_site(home, site):
    elsewhere = site.page("/landing", "ok").replace("127.0.0.1", "localhost")
    url = site.page("/api", status=302, Location=f"{elsewhere}?key=open-sesame") + "?key={secret:KEY}"
    home.app.secrets.set("KEY", "open-sesame")
    home.app.secrets.grant("KEY", f"host:{site.host}")
    error = home.run(home.define(f"ctx.fetch({url!r})", f"reads=[{url!r}]")).error
    assert "where the secret in the address may not go" in error and not site.hits("/landing")


def test_a_free_function_gets_no_secret_however_it_spells_one(home, site):
    url = site.page("/api", "ok") + "?key=%7Bsecret%3AKEY%7D"
    home.app.secrets.set("KEY", "open-sesame")
    home.app.secrets.grant("KEY", f"host:{site.host}")
    home.write(watcher(url), words=url)
    assert home.functions.show("watch")["free"]
    assert "{secret:NAME}" in home.run("watch").error and not site.requests


def test_web_fetch_says_that_it_fills_in_no_secret(home, site):
    url = site.page("/api", "ok") + "?key={secret:KEY}"
    assert "only by a function" in home.use(call("web_fetch", url=url), trusted=True) and not site.requests


def test_a_released_function_reaches_the_host_that_its_source_names(home, site):
    with tarfile.open(Path(__file__).parents[1] / "support/format-1-crashed.tar.gz") as archive:
        source = archive.extractfile("home/workspace/functions/forecast.py").read().decode()
    assert spelled_hosts(source) == ["weather.example.net"]
    site.page("/oslo.json", "cold")
    home.save("forecast.py", source.replace("https://weather.example.net", site.url))
    assert home.result("forecast") == "cold"


def test_a_free_function_is_repaired_unasked(home, site):
    url = site.page("/feed", "news")
    home.write(watcher(url, "return 1 / 0"), words=url)
    fix = call("edit", path="functions/watch.py", old="1 / 0", new="1")
    home.world.model.script("Repair the function watch", fix, "Fixed.")
    home.run("watch", trigger="schedule")
    home.daemon.heard("main", "I repaired it")
    assert home.result("watch") == 1 and home.functions.show("watch")["free"]


@pytest.mark.parametrize(
    ("options", "body", "why"),
    [
        ("cron='*/5 * * * *'", "ctx.notify('x')", None),
        ("every='1m'", "pass", "more often"),
        ("cron=['0 7 * * *', '1 7 * * *']", "pass", "more often"),
        ("on='message.received'", "pass", "`on`"),
        ("every='1h', overlap='skip'", "pass", "overlap"),
        ("every=60 * 60", "pass", "computed"),
        ("hosts=['example.com']", "pass", "hosts"),
        (f"reads={[f'https://example.com/{letter}' for letter in 'abcdef']}", "pass", "more than 5"),
        ("reads=['https://example.com/?key={secret:KEY}']", "pass", "a secret"),
        ("", "ctx.wake('x')", "ctx.wake"),
        ("", "from urllib import request", "urllib.request"),
    ],
)
def test_what_is_free(options, body, why):
    found = outline(Version("f.py", {"f.py": source_of("f", body, options)})).why_not_free
    assert why in found if why else found is None


@pytest.mark.parametrize(
    ("source", "hosts"),
    [
        ('f"https://api.example.com/{x}"', ["api.example.com"]),
        ('f"https://{x}.example.com/" f"https://api.{x}/"', []),
        ('HOST = "example.org"; HTTPSConnection("example.net")', ["example.net", "example.org"]),
        ('ctx.emit("door.open"); open("data.zip")', []),
    ],
)
def test_which_hosts_a_source_spells_out(source, hosts):
    assert spelled_hosts(source) == hosts
