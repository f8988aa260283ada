"""The console as people use it. Every text that a model, a tool or a function could write is hostile here."""

import threading

import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium, link
from tests.support.functions import Bench, source_of
from tests.support.harness import WAIT_TIMEOUT, unique, until
from tests.support.scripted.goal import Scene, claiming, verdict
from tests.support.scripted.model import call, say
from tests.support.scripted.site import Site
from tests.support.trusting import expose

HOSTILE = '"></textarea></pre><img src=x onerror=alert(1) class=planted><script class=planted>alert(2)</script>'
expect.set_options(timeout=WAIT_TIMEOUT * 1000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def tab(browser, shared_daemon):
    page = browser.new_context().new_page()
    page.goto(link(shared_daemon))
    page.wait_for_selector("#composer")
    page.base, page.faults = page.url.removesuffix("/"), []
    page.on("dialog", lambda dialog: dialog.accept())
    page.on("pageerror", lambda error: page.faults.append(error.message))
    page.on("console", lambda line: "Content Security Policy" in line.text and page.faults.append(line.text))
    page.on("request", lambda sent: sent.url.startswith(shared_daemon.url) or page.faults.append(sent.url))
    return page


@pytest.fixture
def page(tab, daemon):
    tab.faults.clear()
    yield tab
    assert not tab.faults


def shows_as_text(page, selector="main"):
    expect(page.locator(selector)).to_contain_text(HOSTILE)
    assert not page.locator(".planted").count()


def fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.set_viewport_size({"width": 1280, "height": 720})


def write(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).last.click()


def test_a_reply_streams_and_its_timeline_shows_each_step_with_hostile_text_as_text(page, daemon, chat):
    gate = threading.Event()
    reply = f"{HOSTILE} **bold** ![pixel](https://example.com/p.png) [run](javascript:alert(3)) {'w' * 300}"
    daemon.model.script(chat, call("bash", command=f"echo '{HOSTILE}'"), say(reply, deltas=2, gate=gate))
    page.goto(f"{page.base}/?name={chat}")
    write(page, f"{chat} {HOSTILE}")
    shows_as_text(page, "#draft")
    shows_as_text(page, ".user")
    expect(page.locator(".tool")).to_contain_text("bash")
    gate.set()
    shows_as_text(page, ".assistant")
    expect(page.locator(".assistant strong")).to_have_text("bold")
    expect(page.locator("#stop")).to_be_hidden()
    assert page.locator(".prose a").all_inner_texts() == ["Image: pixel"]
    assert page.locator("#draft").inner_text() == ""
    live = page.locator("#log").inner_text()
    page.reload()
    assert page.locator("#log").inner_text() == live
    fits_a_phone(page)

    page.get_by_role("link", name="steps").click()
    step = page.locator(".timeline li", has_text="bash result")
    step.locator("summary").click()
    expect(step.locator("pre").last).to_have_text(HOSTILE)
    expect(page.locator(".timeline .model").first).to_contain_text("tokens")
    expect(page.locator("#about")).to_contain_text(chat)
    shows_as_text(page)
    fits_a_phone(page)
    turn = page.url
    page.locator(".row", has_text="Tool call").click()
    shows_as_text(page)
    page.locator(".facts div", has_text="Started by").get_by_role("link").click()
    expect(page).to_have_url(turn)


def test_stop_ends_the_turn(page, daemon, chat):
    gate = threading.Event()
    daemon.model.script(chat, say("one two", deltas=2, gate=gate))
    page.goto(f"{page.base}/?name={chat}")
    write(page, chat)
    expect(page.locator("#draft")).to_contain_text("one")
    press(page, "Stop")
    expect(page.locator("#stop")).to_be_hidden()
    gate.set()
    assert daemon.app.engine.runs(kind="turn", conversation=chat)[0].status == "cancelled"


def test_nothing_is_written_until_the_owner_taps_approve(page, daemon, chat):
    file = daemon.workspace / f"skills/{chat}.txt"
    daemon.model.script(chat, expose(daemon), call("write", path=str(file), content=HOSTILE), "Written.")
    page.goto(f"{page.base}/?name={chat}")
    write(page, chat)
    shows_as_text(page, ".question")
    page.goto(f"{page.base}/runs")
    page.get_by_role("link", name=f"An approval is waiting in {chat}").click()
    assert not file.exists()
    press(page, "Yes")
    expect(page.locator("#log")).to_contain_text("Written.")
    expect(page.locator(".question .actions")).to_be_hidden()
    expect(page.locator(".question .answer")).to_have_text("Approved")
    assert file.read_text() == HOSTILE
    file.unlink()


def test_a_double_click_answers_only_the_question_that_was_read(page, daemon, chat):
    writes = [call("write", path=f"skills/{chat}/{name}.txt", content=name) for name in ("first", "second")]
    said = call("find", pattern="needle").but(text="Two files, then.")
    daemon.model.script(chat, said, expose(daemon), *writes, "Finished.")
    page.goto(f"{page.base}/?name={chat}")
    write(page, chat)
    # Clicks the second question's button at the moment that it arrives.
    page.evaluate("""() => new MutationObserver(() => {
        document.querySelectorAll(".question")[1]?.querySelector("button").click();
    }).observe(document.getElementById("log"), { childList: true })""")
    press(page, "Yes")
    second = page.locator(".question", has_text="second.txt")
    expect(second.get_by_role("button", name="Yes")).to_be_enabled()
    second.get_by_role("button", name="Yes").dispatch_event("click", {"detail": 2})
    second.get_by_role("button", name="No").click()
    expect(page.locator("#log")).to_contain_text("Finished.")
    expect(page.locator("#log")).to_contain_text("Two files, then.")
    assert [file.name for file in (daemon.workspace / "skills" / chat).iterdir()] == ["first.txt"]


def test_an_upload_reaches_the_model_and_comes_back_only_as_a_download(page, daemon, chat):
    page.goto(f"{page.base}/?name={chat}")
    page.set_input_files("#picker", {"name": "../a b.html", "mimeType": "text/html", "buffer": HOSTILE.encode()})
    daemon.model.script(chat, "Got it.")
    write(page, chat)
    expect(page.locator("#log")).to_contain_text("Got it.")
    assert "a_b.html" in daemon.model.seen(chat)[0].text
    answer = page.request.get(daemon.url + page.locator(".user .chip").get_attribute("href"))
    assert (answer.text(), answer.headers["content-disposition"]) == (HOSTILE, "attachment")


def test_a_function_is_rolled_back_run_and_paused(page, daemon):
    bench = Bench(daemon)
    name = bench.define(f"'''{HOSTILE}'''\nprint({HOSTILE!r})\nreturn ['first', ctx.input]", 'cron="0 0 1 1 *"')
    bench.functions.history(name)
    bench.save(f"{name}.py", source_of(name, "return 'second'"))
    page.goto(f"{page.base}/function?name={name}")
    shows_as_text(page, ".diff")
    press(page, "Roll back to this")
    expect(page.locator("#toast")).to_contain_text("Rolled")
    shows_as_text(page, ".source")
    fits_a_phone(page)
    press(page, "Pause")
    expect(page.locator("h1 .badge")).to_have_text("paused")
    page.get_by_text("Input for").click()
    page.get_by_label("Input, as JSON").fill("7")
    press(page, "Run now")
    expect(page.locator("h1 .badge")).to_have_text("completed")
    shows_as_text(page)
    assert bench.functions.runs(name)[0].result == ["first", 7]
    page.goto(f"{page.base}/functions")
    shows_as_text(page)
    bench.clear()


def test_an_edit_never_overwrites_a_newer_version_nor_loses_what_was_typed(page, daemon):
    path = f"skills/{unique()}.md"
    file, text = daemon.workspace / path, f"\n---\ndescription: Test\n---\n{HOSTILE}\n"
    file.write_text(text)
    page.goto(f"{page.base}/file?path={path}&edit=1")
    editor = page.locator("textarea")
    assert editor.input_value() == text
    editor.fill(f"{text}mine")
    file.write_text(f"{text}theirs")
    press(page, "Save")
    expect(page.locator("#toast")).to_contain_text("has changed")
    assert (editor.input_value(), file.read_text()) == (f"{text}mine", f"{text}theirs")
    file.write_text(text)
    editor.press("Control+Enter")
    expect(page.locator(".diff .added")).to_contain_text(["mine"])
    shows_as_text(page, "section.prose")
    page.get_by_role("button", name="Roll back to this").first.click()
    expect(page.locator("#toast")).to_contain_text("Rolled back")
    assert file.read_text() == text
    file.unlink()


def test_a_goal_shows_its_evidence_and_can_be_cleared(page, daemon):
    scene = Scene(daemon, claiming(), verdict("met", **{HOSTILE: True}))
    scene.set("budget: $3")
    scene.reaches("complete")
    page.goto(f"{page.base}/goals")
    card = page.locator(".goal", has_text=scene.name)
    expect(card).to_contain_text(f"saw {HOSTILE}")
    expect(card).to_contain_text("of $3.00")
    shows_as_text(page)
    fits_a_phone(page)
    card.get_by_role("button", name="Clear").click()
    until(lambda: "error" in scene.goal)


def test_another_port_of_this_host_never_gets_the_cookie_and_cannot_act(page, tmp_path):
    [cookie] = page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Strict")
    with Site(tmp_path) as site:
        other = page.context.new_page()
        for path in ("/", "/console", "/console/x"):
            other.goto(site.page(path, "Another program", "text/html"))
        assert {request.headers["Cookie"] for request in site.requests} == {None}
        # Even a page that has learnt the path is refused.
        other.goto(site.page("/form", f'<form method="post" action="{page.base}/send"><button>Go', "text/html"))
        with other.expect_response(f"{page.base}/send") as answered:
            other.click("button")
        assert answered.value.status == 403
        other.close()


def test_a_link_works_once_and_signing_out_ends_the_session(browser, daemon):
    address, page = link(daemon), browser.new_context().new_page()
    page.goto(address)
    page.wait_for_selector("#composer")
    home, cookies = page.url, page.context.cookies()
    page.goto(daemon.url)
    expect(page).to_have_url(home)
    press(page, "Sign out")
    expect(page).to_have_url(f"{daemon.url}/console")
    page.goto(address)
    expect(page.get_by_role("alert")).to_contain_text("has been used")
    page.context.add_cookies(cookies)
    assert page.goto(home).status == 401
    page.context.close()


def test_a_secret_is_masked_and_is_not_kept_as_a_draft(page, daemon, chat):
    page.goto(f"{page.base}/?name={chat}")
    box = page.get_by_label("Message", exact=True)
    write(page, "/secret FROM_CONSOLE")
    expect(box).to_have_css("-webkit-text-security", "disc")
    box.fill(value := unique("value"))
    assert value not in page.evaluate("JSON.stringify(sessionStorage)")
    page.keyboard.press("Enter")
    expect(box).to_have_css("-webkit-text-security", "none")
    assert daemon.app.secrets.get("FROM_CONSOLE") == value
    assert value not in page.content()
    daemon.app.secrets.remove("FROM_CONSOLE")
