"""No process is left behind, and no click is repeated."""

import threading

import psutil

from agentd.browser import process
from tests.support.browsing import browser, ref
from tests.support.harness import is_gone, until
from tests.support.scripted.model import call

HTML = "text/html"
EAT = "const kept = []; while (true) if (kept.length < 60) kept.push(new Uint8Array(2e7).fill(1))"


def test_conversations_have_their_own_browsers_which_end_alone_on_a_hang_a_stop_greed_or_idleness(
    agent, site, monkeypatch
):
    url = site.page("/", f"<button onclick='while (true);'>Hang</button><button onclick='{EAT}'>Eat</button>Fine", HTML)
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

    def eat():
        agent.world.model.script("the errand", browser("look"), lambda request: request.results[-1].text)
        assert "No page is open" in (yield call("delegate", task="the errand")), "a sub-agent has no tab of its parent"
        assert "Fine" in (page := (yield browser("look")))
        with monkeypatch.context() as patch:
            patch.setattr(agent.app.sandbox.watchdog, "max_memory", 900 * 2**20)
            assert "memory_mb`). It was closed" in (yield browser("click", ref=ref(page, "Eat")))
        assert ref((yield browser("open", url=url)), "Eat") != ref(page, "Eat"), "no reference is used twice"

    agent.run("Look", eat, chat="idle")
    running["idle"] += agent.processes("idle")
    monkeypatch.setattr(process, "IDLE_TIMEOUT", 0)
    until(lambda: all(map(is_gone, running["idle"])))


def test_a_kill_repeats_no_click_and_leaves_no_chromium_and_a_sign_in_outlasts_the_daemon(fresh, site, chat):
    release = threading.Event()
    url = site.page("/", "<form method=post action=/pay><button>Pay</button></form>", HTML, Set_Cookie="id=ann")
    site.pages["/pay"] = lambda handler: release.wait(60) and None
    fresh.start(AGENTD_ALLOW_PRIVATE=site.host)
    pay = lambda request: browser("click", ref=ref(fresh.model.seen(chat)[1].results[-1].text, "Pay"))  # noqa: E731
    reopen = browser("open", url=site.page("/account", "Yours", HTML))
    fresh.model.script(chat, browser("open", url=url), browser("keep"), pay, reopen, "finished")
    fresh.send(chat, f"{chat} {url} {site.url}/account")
    fresh.command(chat, fresh.heard(chat, "needs your OK")["buttons"][0]["command"])
    until(lambda: site.hits("/pay"))
    worker = psutil.Process(fresh.child("worker").pid)
    running = worker.children(recursive=True)
    assert any("chrom" in each.name() for each in running)
    psutil.Process(fresh.process.pid).suspend()  # so that only the next daemon can go on
    worker.kill()
    until(lambda: all(map(is_gone, running)))
    fresh.crash("tree")
    fresh.heard(chat, "finished")
    release.set()
    assert "outcome is unknown" in fresh.model.seen(chat)[-2].results[-1].text and len(site.hits("/pay")) == 1
    assert site.hits("/account")[0].headers["Cookie"] == "id=ann"
