"""No process is left behind, and no click is repeated."""

import threading

import psutil

from agentd.browser import process
from tests.support.browsing import browser, ref
from tests.support.harness import is_gone, until

HTML = "text/html"


def test_conversations_have_their_own_browsers_which_end_alone(agent, site, monkeypatch):
    url = site.page("/", "<button onclick='while (true);'>Hang</button><p>Fine", HTML)
    pages, running = [], {}

    def open_it():
        assert "No page is open" in (yield browser("look"))
        pages.append((yield browser("open", url=url)))

    for chat in ("hung", "stopped", "idle"):
        agent.run(url, open_it, chat=chat)
        running[chat] = agent.processes(chat)
        assert any("chrom" in each.name() for each in running[chat])

    def hang():
        result = yield browser("click", ref=ref(pages[0], "Hang"))
        assert "hung" in result and "outcome is unknown" in result

    with monkeypatch.context() as patch:
        patch.setattr(process, "REPLY_TIMEOUT", 1)
        agent.run("Click it", hang, chat="hung")
    agent.world.send("/stop", "stopped")
    until(lambda: all(map(is_gone, running["hung"] + running["stopped"])))

    def look():
        assert "Fine" in (yield browser("look"))

    agent.run("Look", look, chat="idle")
    monkeypatch.setattr(process, "IDLE_TIMEOUT", 0)
    until(lambda: all(map(is_gone, running["idle"])))


def test_a_page_that_eats_memory_ends_its_browser_and_the_next_one_works(agent, site):
    eat = "const kept = []; while (true) if (kept.length < 60) kept.push(new Uint8Array(2e7).fill(1))"
    url = site.page("/", f"<button onclick='{eat}'>Eat</button>", HTML)

    def script():
        page = yield browser("open", url=url)
        watchdog, usual = agent.app.sandbox.watchdog, agent.app.sandbox.watchdog.max_memory
        watchdog.max_memory = 900 * 2**20
        assert "memory" in (yield browser("click", ref=ref(page, "Eat")))
        watchdog.max_memory = usual
        assert ref((yield browser("open", url=url)), "Eat") != ref(page, "Eat"), "no reference is used twice"

    agent.run(url, script)


def test_a_click_that_a_kill_cuts_off_is_not_repeated_and_leaves_no_chromium(fresh, site, chat):
    release = threading.Event()
    url = site.page("/", "<form method=post action=/pay><button>Pay</button></form>", HTML)
    site.pages["/pay"] = lambda handler: release.wait(60) and None
    fresh.start(AGENTD_ALLOW_PRIVATE=site.host)
    pay = lambda request: browser("click", ref=ref(request.results[-1].text, "Pay"))  # noqa: E731
    fresh.model.script(chat, browser("open", url=url), pay, "finished")
    fresh.send(chat, f"{chat} {url}")
    until(lambda: site.hits("/pay"))
    worker = psutil.Process(fresh.child("worker").pid)
    running = worker.children(recursive=True)
    assert any("chrom" in each.name() for each in running)
    worker.kill()
    until(lambda: all(map(is_gone, running)))
    fresh.heard(chat, "finished")
    release.set()
    assert "outcome is unknown" in fresh.model.seen(chat)[-1].results[-1].text and len(site.hits("/pay")) == 1
