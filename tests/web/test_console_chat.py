"""The console's chat, frame, memory and access pages, in a browser."""

import base64
import re
import threading

import pytest
from playwright.sync_api import expect

from agentd.browser.store import Profiles
from agentd.calendars.models import Account as CalendarAccount
from agentd.calendars.store import AccountStore
from agentd.durable.presence import Presence
from agentd.loop.models import ChatMessage
from agentd.mail.models import Account as MailAccount
from agentd.mail.store import AccountFile
from agentd.safety.oauth.store import SignInStore
from tests.support.browser import link
from tests.support.harness import unique, until
from tests.support.scripted.model import call, say
from tests.support.trusting import expose
from tests.web.test_console_browser import HOSTILE, browser, page, press, shows_as_text, tab, write  # noqa: F401

# ruff: noqa: F811
PIXEL = base64.b64decode("R0lGODlhAQABAAAAACwAAAAAAQABAAACAkQBADs=")
TALL_GIF = PIXEL.replace(b"\x01\x00\x01\x00", b"\x01\x00\x00\x01", 1)  # 256 px high
FILE = {"name": "plan.txt", "mimeType": "text/plain", "buffer": b"The plan"}
DISTANCE_TO_END = "(box => box.scrollHeight - box.scrollTop - box.clientHeight)(document.getElementById('scroll'))"
SCROLLS_SIDEWAYS = "(box => box?.scrollWidth > box?.clientWidth)(document.getElementById('scroll'))"
# What a finger cannot hit, or an eye cannot read. Links within Markdown are exempt, as in WCAG 2.5.5.
TOO_SMALL = """() => [...document.querySelectorAll("body *")].filter((each) => {
    if (!each.checkVisibility()) return false;
    const { width, height } = (each.type === "checkbox" ? each.labels[0] : each).getBoundingClientRect();
    const hasText = [...each.childNodes].some((node) => node.nodeType === 3 && node.data.trim());
    const isTarget = each.matches("a, button, input, select, textarea, summary") && !each.matches(".prose a");
    const isTiny = hasText && parseFloat(getComputedStyle(each).fontSize) < 12;
    return isTiny || (isTarget && Math.min(width, height) < 43.5);
}).map((each) => each.outerHTML.slice(0, 120))"""
WATCH_FOCUS = """() => {
    const controls = [...document.querySelectorAll("a, button, input, select, textarea, summary")];
    window.unreached = new Set(controls.filter((each) => each.checkVisibility() && !each.disabled));
    const isMarked = (each) => each.id === "text" || getComputedStyle(each).outlineStyle !== "none";
    const isNamed = (each) => each.ariaLabel || each.labels?.length || each.textContent.trim();
    document.querySelector(".skip").focus();
    window.unreached.delete(document.activeElement);
    addEventListener("focusin", ({ target }) => isMarked(target) && isNamed(target) && window.unreached.delete(target));
    return window.unreached.size;
}"""


def show(daemon, chat, *texts, **fields):
    with daemon.app.engine.batch() as tx:
        for text in texts:
            daemon.app.chats.show(tx, chat, ChatMessage(id=unique(), text=text, **fields))


def attach(page):
    page.set_input_files("#picker", FILE)
    expect(page.locator("#files .chip")).to_be_enabled()


def every_page(page, *more):
    page.goto(f"{page.base}/conversations")
    sections = page.eval_on_selector_all("nav a", "links => links.map((link) => link.href)")
    others = "/conversations", "/skills/new", "/file?path=USER.md", "/file?path=USER.md&edit=1", "/memory?q=console"
    for address in (*sections, *(page.base + path for path in (*others, *more))):
        assert page.goto(address).status == 200, address
        yield address


def test_a_second_enter_during_an_upload_sends_nothing_more(page, daemon, chat):
    daemon.model.script(chat, "Got it.")
    page.goto(f"{page.base}/?name={chat}")
    held = []
    page.route("**/upload?*", lambda route: held.append(route), times=1)
    page.set_input_files("#picker", FILE)
    write(page, chat)
    page.keyboard.press("Enter")
    until(lambda: page.title() and held)
    held[0].continue_()
    expect(page.locator("#log")).to_contain_text("Got it.")
    assert [len(message["files"]) for message in daemon.messages(chat)] == [1, 0]


def test_an_attachment_outlives_going_back_and_reaches_the_model_after_new(page, daemon, chat):
    daemon.model.script(chat, "Got it.")
    page.goto(f"{page.base}/?name={chat}")
    attach(page)
    page.get_by_role("link", name="Skills").click()
    page.go_back()
    expect(page.locator("#files .chip")).to_have_text("plan.txt")
    write(page, "/new")
    expect(page.locator("#log")).to_contain_text("with your next message")
    write(page, chat)
    expect(page.locator("#log")).to_contain_text("Got it.")
    assert "plan.txt" in daemon.model.seen(chat)[0].text
    page.reload()
    expect(page.locator("#files .chip")).to_have_count(0)


def test_the_view_follows_past_a_picture_and_keeps_its_place_for_earlier_messages(page, daemon, chat):
    show(daemon, chat, *(f"Line {number}." for number in range(70)))
    page.goto(f"{page.base}/?name={chat}")
    (picture := daemon.app.home.inbox / f"{chat}.gif").write_bytes(TALL_GIF)
    show(daemon, chat, "A picture", files=(picture,))
    expect(page.locator("#log img")).to_have_js_property("naturalHeight", 256)
    show(daemon, chat, "The last word")
    expect(page.get_by_text("The last word")).to_be_in_viewport()

    page.locator("#earlier").focus()
    expect(page.locator("#latest")).to_be_visible()
    before = page.get_by_text("Line 20.").bounding_box()["y"]
    page.keyboard.press("Enter")
    expect(page.locator(".message")).to_have_count(72)
    assert page.get_by_text("Line 20.").bounding_box()["y"] == pytest.approx(before, abs=2)
    press(page, "Jump to the latest")
    assert page.evaluate(DISTANCE_TO_END) < 2


def test_a_draft_is_markdown_is_whole_after_a_reload_and_outlives_stop(page, daemon, chat):
    gate = threading.Event()
    failing = call("read", path=f"{chat}-missing.txt")
    reply = say(f"**bold** {HOSTILE} {'word ' * 60}", deltas=2, gate=gate)
    daemon.model.script(chat, call("bash", command="true"), failing, reply)
    page.goto(f"{page.base}/?name={chat}")
    write(page, chat)
    for place in ("#draft", "#draft", ".unfinished", ".unfinished"):
        if place == ".unfinished" and not page.locator(place).count():
            press(page, "Stop")
        expect(page.locator(f"{place} strong")).to_have_text("bold")
        shows_as_text(page, place)
        assert ["failed" in text for text in page.locator(".tool").all_inner_texts()] == [False, True]
        page.reload()
    gate.set()
    expect(page.locator("#draft")).to_be_empty()


def test_bare_addresses_are_links_and_a_wide_table_can_be_read_to_its_end(page, daemon, chat):
    table = "\n".join("|" + f"{cell}|" * 20 for cell in ("Heading", "-", "Something"))
    show(daemon, chat, f"See https://example.com/a_b, not README.md.\n\n{table}")
    page.goto(f"{page.base}/?name={chat}")
    assert page.locator(".prose a").all_inner_texts() == ["https://example.com/a_b"]
    expect(page.locator("td").last).not_to_be_in_viewport()
    page.locator("table").hover()
    page.mouse.wheel(5000, 0)
    expect(page.locator("td").last).to_be_in_viewport(ratio=0.9)
    assert page.evaluate("(box => box.scrollWidth === box.clientWidth)(document.getElementById('scroll'))")


def test_any_conversation_is_found_and_spacing_makes_no_new_one(page, daemon, chat):
    show(daemon, f"{chat} trip", "Pack the tent")
    for number in range(35):
        show(daemon, f"{chat}-{number}", "Hello")
    page.goto(f"{page.base}/?name={chat}++trip+")
    expect(page.locator("#log")).to_contain_text("Pack the tent")
    page.locator(".menu summary").click()
    page.get_by_label("Find or start a chat").fill(f"TRIP {chat}")
    page.keyboard.press("Enter")
    expect(page.locator("a.item b")).to_have_text([f"{chat} trip"])
    page.goto(f"{page.base}/memory?q=pack+tent")
    page.get_by_role("link", name=f"{chat} trip").click()
    expect(page.locator("h1")).to_have_text(f"{chat} trip")


def test_a_wide_table_scrolls_by_keyboard(page, daemon, chat):
    show(daemon, chat, "\n".join("|" + f"{cell}|" * 20 for cell in ("Heading", "-", "Something")))
    page.goto(f"{page.base}/?name={chat}")
    page.locator("#scroll").focus()
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowRight")
    expect(page.locator("table")).not_to_have_js_property("scrollLeft", 0)


def test_an_approval_elsewhere_is_announced_and_answered_under_permissions(page, daemon, chat):
    file = daemon.workspace / f"skills/{chat}.txt"
    daemon.model.script(chat, expose(daemon), call("write", path=str(file), content=HOSTILE), "Written.")
    page.goto(f"{page.base}/?name={unique()}")
    (other := page.context.new_page()).goto(f"{page.base}/permissions")
    daemon.send(chat, chat)
    for each in (page, other):
        expect(each.locator("#notices")).to_contain_text("waiting in")
    other.close()
    expect(page).to_have_title(re.compile(r"\(\d+\) Chat"))
    page.goto(f"{page.base}/permissions")
    expect(page.locator("#notices")).not_to_contain_text("waiting in")
    shows_as_text(page)
    page.locator(".question", has_text=chat).get_by_role("button", name="Yes").click()
    daemon.heard(chat, "Written.")
    assert file.read_text() == HOSTILE
    file.unlink()


def test_health_follows_the_daemon(browser, daemon):
    page = browser.new_context().new_page()
    page.clock.install()
    page.goto(link(daemon))
    page.wait_for_selector("#composer")

    def becomes(text):
        until(lambda: page.clock.run_for(2500) or page.locator("#health").inner_text() == text)

    def without_workers():
        presence = Presence(daemon.app.engine)
        alive = presence.alive("worker")
        for process in alive:
            presence.leave("worker", process)
        page.reload()
        for process in alive:
            presence.beat("worker", process, 10)
        return "No worker is running" in page.locator("#notices").inner_text()

    until(without_workers)
    becomes("Running")
    expect(page.get_by_text("No worker is running")).to_have_count(0)
    page.context.set_offline(True)
    becomes("Not answering")
    expect(page.locator("#offline")).to_be_visible()
    page.context.set_offline(False)
    becomes("Running")
    page.context.close()


def test_sign_out_asks_before_it_discards_an_edit_and_a_wrong_address_keeps_the_session(browser, daemon):
    page, asked = browser.new_context().new_page(), []
    page.goto(link(daemon))
    page.wait_for_selector("#composer")
    home = page.url
    for wrong in (f"{daemon.url}/console/runs", f"{home}nothing"):
        assert page.goto(wrong).status == 404
        expect(page.get_by_role("link", name=re.compile("Open the console|Back to the chat"))).to_be_visible()
        page.goto(daemon.url)
        expect(page).to_have_url(home)
    page.goto(f"{home}file?path=USER.md&edit=1")
    page.locator("textarea").fill("Unsaved")
    page.on("dialog", lambda dialog: asked.append(dialog.message) or dialog.dismiss())
    press(page, "Sign out")
    assert (asked, page.locator("textarea").input_value()) == (["Discard your unsaved edit?"], "Unsaved")
    assert page.request.get(home).status == 200
    page.context.close()


def test_saving_more_than_the_model_is_given_says_so(page, daemon):
    file = daemon.workspace / "MEMORY.md"
    before = file.read_bytes()
    page.goto(f"{page.base}/file?path=MEMORY.md&edit=1")
    page.locator("textarea").fill("long " * 9000)
    press(page, "Save")
    for place in ("#toast", "main .banner"):
        expect(page.locator(place)).to_contain_text("its middle is left out")
    file.write_bytes(before)


def test_a_skill_is_created_once(page, daemon, chat):
    for outcome in ("is ready", "already a skill"):
        page.goto(f"{page.base}/skills")
        page.get_by_role("link", name="New skill").click()
        for label, text in (("Name", f" {chat.upper()}"), ("When to use", f"Use: {HOSTILE}"), ("What to do", "Wave.")):
            page.get_by_label(label).fill(text)
        press(page, "Create")
        expect(page.locator("#toast")).to_contain_text(outcome)
    assert daemon.app.skills.show(chat)["description"] == f"Use: {HOSTILE}"
    daemon.app.skills.remove(chat)


def test_a_host_is_allowed_and_revoked(page, daemon, chat):
    page.goto(f"{page.base}/permissions")
    page.get_by_label("Allow a folder").fill(host := f"{chat}.example.com")
    page.keyboard.press("Enter")
    expect(row := page.locator(".item", has_text=host)).to_be_visible()
    assert host in daemon.app.policy.grants.subjects("host")
    row.get_by_role("button", name="Revoke").click()
    expect(page.locator("#toast")).to_contain_text("Revoked")
    assert host not in daemon.app.policy.grants.subjects("host")


def test_a_secret_is_stored_never_shown_and_removed(page, daemon):
    secrets, value = daemon.app.secrets, f"={unique('value')} a: b"
    page.goto(f"{page.base}/secrets")
    for name, outcome in (("AGENTD_X", "does not start"), ("FROM_PAGE", "Stored")):
        page.get_by_label("Name").fill(name)
        page.get_by_label("Value").fill(value)
        press(page, "Store")
        expect(page.locator("#toast")).to_contain_text(outcome)
    assert secrets.get("FROM_PAGE") == value
    secrets.grant("FROM_PAGE", "command:page")
    page.reload()
    assert value not in page.content()
    page.locator(".item", has_text="command:page").get_by_role("button").click()
    expect(page.locator("#toast")).to_contain_text("no longer gets")
    assert not secrets.granted("command:page")
    page.locator(".item", has_text="FROM_PAGE").get_by_role("button").click()
    expect(page.locator("#toast")).to_contain_text("Removed")
    assert not secrets.get("FROM_PAGE")


def test_settings_are_those_of_the_chat_command(page, daemon):
    settings = daemon.app.configuration
    page.goto(f"{page.base}/settings")
    assert page.locator("label").all_inner_texts() == [row["key"] for row in settings.rows(in_chat=True)]
    for typed, said, stored in (("x", "Wrong value", "8000"), ("9000", "now 9000", "9000"), ("", "now 8000", "8000")):
        page.get_by_label("memory.budget", exact=True).fill(typed)
        page.keyboard.press("Enter")
        expect(page.locator("#toast")).to_contain_text(said)
        assert settings.value("memory.budget") == stored
    fields = {"key": "http.port", "value": "1"}
    refused = page.request.post(f"{page.base}/settings/set", data=fields, headers={"Origin": daemon.url})
    assert "in a terminal" in refused.json()["error"]


def test_accounts_are_listed_and_signed_out_of(page, daemon, chat):
    home, address = daemon.app.home, f"{chat}@example.com"
    # With no password stored, nothing connects to its server.
    with AccountFile(home).editing() as accounts:
        accounts[address] = MailAccount(address=address, user=address, imap=daemon.url.removeprefix("http://"))
    AccountStore(home).save(CalendarAccount(f"{chat}-days", "ics"))
    Profiles(home).save("example.org", {"cookies": []})
    with SignInStore(home).editing(f"mail:other-{chat}") as entry:
        entry.since = 1
    daemon.app.secrets.set(CalendarAccount(f"{chat}-days", "ics").secret, unique("value"))
    page.goto(f"{page.base}/secrets")
    page.locator(".item", has_text="For the account").get_by_role("link", name=f"{chat}-days").click()
    for name in (address, f"{chat}-days", "example.org", f"mail:other-{chat}"):
        page.locator(".item", has_text=name).get_by_role("button").click()
        expect(page.locator("#toast")).to_contain_text(name)
        expect(page.locator(".item", has_text=name)).to_have_count(0)
    assert not Profiles(home).has("example.org")


def test_every_page_suits_a_finger_and_a_keyboard(page, daemon, chat):
    daemon.model.script(chat, call("write", path=f"{chat}{'-long' * 12}.txt", content="Hello"), "Written.")
    daemon.ask(chat, chat)
    [turn] = daemon.app.engine.runs(kind="turn", conversation=chat)
    details = f"/?name={chat}", f"/run?id={turn.id}", "/changes", "/function?name=low_disk", "/skill?name=manual"
    page.set_viewport_size({"width": 360, "height": 700})
    try:
        for address in every_page(page, *details):
            assert (page.evaluate(TOO_SMALL), page.evaluate("document.documentElement.scrollWidth")) == ([], 360), (
                address
            )
            assert not page.evaluate(SCROLLS_SIDEWAYS), address
            page.evaluate("document.querySelector('main').replaceChildren = () => {}")  # a live page must hold still
            for _ in range(2 * page.evaluate(WATCH_FOCUS) + 5):
                page.keyboard.press("Tab")
                if not page.evaluate("unreached.size"):
                    break
            assert page.evaluate("[...unreached].map((each) => each.outerHTML)") == [], address
        page.get_by_role("button", name="More", exact=True).press("Enter")
        assert page.evaluate(TOO_SMALL) == []
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_have_text("Functions")
    finally:
        page.set_viewport_size({"width": 1280, "height": 720})
