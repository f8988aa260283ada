"""Real Chromium, in the sandbox, through ordinary sites."""

import json
import re
import subprocess
import sys
from urllib.parse import parse_qs

from tests.support.browsing import browser, ref
from tests.support.functions import Bench
from tests.support.inline import Inline
from tests.support.scripted.model import call

HTML = "text/html; charset=utf-8"
PASSWORD = "correct-horse-9"
SIGN_IN = """<title>Sign in</title><form method=post action=/session><p role=alert>{}</p>
<label>Email <input name=email></label><label>Password <input name=password type=password id=p></label>
<button type=button onclick="p.type='text'">Show</button><button>Sign in</button></form>"""


def shop(site):
    def form(handler):
        return {name: values[0] for name, values in parse_qs(handler.body.decode()).items()}

    def session(handler):
        if form(handler) != {"email": "ann@example.org", "password": PASSWORD}:
            return 200, {"Content-Type": HTML}, SIGN_IN.format("Wrong email or password").encode()
        return 303, {"Location": "/", "Set-Cookie": "id=ann; HttpOnly"}, b""

    def front(handler):
        goods = "<h1>Hello Ann</h1><form method=post action=/buy><button name=item value=tea>Buy tea</button></form>"
        page = goods if handler.headers["Cookie"] == "id=ann" else SIGN_IN.format("")
        return 200, {"Content-Type": HTML}, page.encode()

    site.pages |= {"/": front, "/session": session}
    site.page("/buy", "Order 17 is placed. <a href=/receipt>Receipt</a>", HTML)
    site.page("/receipt", "tea 3.50", Content_Disposition='attachment; filename="../receipt.txt"')


def test_a_shop_takes_one_question_and_its_sign_in_lasts_until_the_owner_signs_out(agent, site, other):
    shop(site)
    agent.app.secrets.set("SHOP", PASSWORD)
    agent.app.secrets.grant("SHOP", f"host:{site.host}")

    def buy():
        page = yield browser("open", url=site.url)
        assert "{secret:SHOP}" in page
        fields = {ref(page, "Email"): "ann@example.org", ref(page, "Password"): "a-guess"}
        assert "a-guess" not in (yield browser("type", fields=fields))
        assert "a-guess" not in (yield browser("click", ref=ref(page, "Show"))) + (yield browser("look"))
        page = yield browser("click", ref=ref(page, 'button "Sign in"'))
        assert "Wrong email or password" in page
        assert "only into a password field" in (yield browser("type", ref=ref(page, "Email"), text="{secret:SHOP}"))
        fields = {ref(page, "Email"): "ann@example.org", ref(page, "Password"): "{secret:SHOP}"}
        page = yield browser("type", fields=fields, submit=True)
        page = yield browser("click", ref=ref(page, "Buy tea"))
        assert "Order 17 is placed." in page
        assert "inbox/_receipt.txt" in (yield browser("click", ref=ref(page, "Receipt")))
        yield browser("open", url=other.page("/", "Another site"))

    agent.run(f"Buy tea at {site.url}, then see {other.url}", buy)
    assert agent.asked == [[("site", site.host)]] and len(site.hits("/buy")) == 1
    assert any(message.get("files") for message in agent.app.feed.messages("main")), "the question has a screenshot"
    assert (agent.world.home.inbox / "_receipt.txt").read_text() == "tea 3.50"
    assert not any(PASSWORD in result.text for result in agent.world.last.results)
    assert not other.requests[0].headers["Cookie"], "cookies ignore ports, so a shared jar would have sent it"

    def again():
        assert "Hello Ann" in (yield browser("open", url=site.url))
        assert site.host in agent.world.send("/browser", "second")
        assert "Signed out" in agent.world.send(f"/browser signout {site.host}", "second")
        assert "No page is open" in (yield browser("look"))
        assert "Hello Ann" not in (yield browser("open", url=site.url))

    agent.run(f"Look at {site.url}", again)
    assert agent.asked[1:] == [[("site", site.host)]]


def test_the_owner_is_shown_the_page_for_a_code_and_its_sign_in_is_kept(agent, site):
    url = site.page("/", "<label>Code <input autocomplete=one-time-code></label>", HTML, Set_Cookie="id=ann")

    def ask():
        yield browser("open", url=url)
        path = re.search(r"Saved as (\S+)", (yield browser("screenshot")))[1]
        assert agent.world.last.results[-1].images
        yield call("send_file", path=path, caption="Which code did you get?")

    def enter():
        yield browser("type", ref=ref((yield browser("look")), "Code"), text="481516")

    agent.run(f"Sign in at {url}", ask)
    [sent] = [message for message in agent.app.feed.messages("main") if message.get("files")]
    assert sent["text"] == "Which code did you get?" and not agent.service.profiles.all()
    agent.run("It is 481516", enter)
    assert agent.service.profiles.load(site.host)["cookies"][0]["value"] == "ann"


def test_nothing_of_the_browser_is_loaded_until_it_is_used():
    code = "import sys, agentd.service.build, agentd.browser.feature; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"playwright", "agentd.browser.process"} & set(modules)


APP = """<title>Tasks</title><input placeholder=Search id=q><ul id=list></ul><x-card></x-card>
<iframe src=/frame></iframe><a href=/help target=_blank>Help</a><p style="display:none">Hidden</p>
<script>
let tasks = [], timer;
const draw = () => tasks.filter(t => t.includes(q.value)).concat(null).forEach((task, i, all) => {
  if (!task) { while (list.children.length >= all.length) list.lastChild.remove(); return }
  const row = list.children[i] ?? list.appendChild(document.createElement("li"));
  if (!row.firstChild) row.innerHTML = "<span></span><button>Delete</button>";
  row.firstChild.textContent = task;
  row.lastChild.onclick = () => { if (confirm(`Delete ${task}?`)) { tasks = tasks.filter(t => t != task); draw() } };
});
fetch("/tasks").then(r => r.json()).then(found => { tasks = found; draw() });
q.oninput = () => { clearTimeout(timer); timer = setTimeout(draw, 300) };
const root = document.querySelector("x-card").attachShadow({mode: "open"});
root.innerHTML = "<div>Like</div>";
root.firstChild.addEventListener("click", () => alert("Liked"));
</script>"""


def test_a_single_page_app_with_dialogs_frames_shadow_dom_and_tabs(agent, site):
    site.page("/tasks", json.dumps(["milk", "eggs", "oat milk"]))
    site.page("/frame", "<button onclick=\"this.after('Framed click')\">Inner</button>", HTML)
    site.page("/help", "<a href=/tasks>All</a>" + "".join(f"<p>Topic {n} of the manual</p>" for n in range(600)), HTML)
    url = site.page("/app", APP, HTML)

    def script():
        assert "browser tool" in (yield call("web_fetch", url=url))
        page = yield browser("open", url=url)
        assert page.startswith("Tasks ") and "oat milk" in page and "Hidden" not in page
        first = ref(page, "Delete")
        assert "confirm: Delete milk?" in (yield browser("click", ref=first))
        assert "- milk" in (yield browser("accept"))
        assert "stale" in (yield browser("click", ref=first)), "the same element now stands for eggs"
        changed = yield browser("type", ref=ref(page, "Search"), text="oat milk")
        assert "- eggs" in changed and "Help" not in changed
        assert "alert: Liked" in (yield browser("click", ref=ref(page, "Like")))
        assert "+ Framed click" in (yield browser("click", ref=ref(page, "Inner")))
        manual = yield browser("click", ref=ref(page, "Help"))
        assert "Tabs: 1" in manual and "Page 1 of 2" in manual and "Topic 599" not in manual
        assert "Topic 599" in (yield browser("look", page=2))
        assert "Topic 432" in (found := (yield browser("look", text="topic 432"))) and len(found) < 300
        assert "eggs" in (yield browser("click", ref=ref(manual, "All")))
        assert "Topic 1 " in (yield browser("back"))
        assert "Framed click" in (yield browser("tab", text="1"))
        assert "Saved as" in (yield browser("screenshot"))

    agent.run(f"Find oat milk at {url}", script)
    assert not agent.asked


WIDGETS = """<button onmouseover="this.after('A tip')">Info</button>
<select aria-label=Size onchange="this.after('Picked ' + value)"><option>S<option value=l>Large
<option disabled>XL</select>
<input aria-label=Find onkeyup="this.after(`Key ${event.key}.`)"><textarea aria-label=Note></textarea>
<ul onmousedown="held = event.target" onmouseup="event.target.after(held)"><li>One<li>Two</ul>
<div onclick="this.after('Opened')">From Bo<br><br><button>Star</button></div>
<button onclick="setTimeout(() => this.after('Ready'), 1001)">Prepare</button>
<a href=/widgets target=_blank>Again</a><p style="height: 3000px"></p>
<script>onscroll = () => scrollY > 2000 && document.body.append("The end")</script>"""


def use_widgets(url):
    page = yield browser("open", url=url)
    assert '"Note" multiline' in page
    assert "+ A tip" in (yield browser("hover", ref=ref(page, "Info")))
    assert "+ Picked l" in (yield browser("select", ref=ref(page, "Size"), text="Large"))
    assert "is disabled" in (yield browser("select", ref=ref(page, "Size"), text="XL"))
    assert "Key Unidentified." in (yield browser("type", ref=ref(page, "Find"), text="tea"))
    assert "Key Escape." in (yield browser("press", text="Escape"))
    yield browser("drag", ref=ref(page, "One"), text=ref(page, "Two"))
    assert (seen := (yield browser("look", text="clickable"))).index("Two") < seen.index("One")
    assert "+ Opened" in (yield browser("click", ref=ref(page, "From Bo")))
    yield browser("click", ref=ref(page, "Prepare"))
    assert "+ Ready" in (yield browser("wait", text="Ready"))
    assert "The end" in (yield browser("scroll", text="bottom"))
    assert "The end" not in (yield browser("click", ref=ref(page, "Again")))
    assert "The end" in (yield browser("close")), "the first tab is back"
    assert (yield browser("close")) == "Closed." and "No page is open" in (yield browser("look"))


LATE = {
    "Timers": "setTimeout(() => setTimeout(done, 45), 60)",
    "Requests": "fetch('/late').then(r => r.text()).then(() => fetch('/late')).then(done)",
    "Animation": "this.animate({opacity: 0}, 150).onfinish = done",
    "Frames": """let n = 0;
        (function move() { document.body.style.top = `${n}px`; n++ < 5 ? requestAnimationFrame(move) : done() })()""",
    "Leaving": "location = '/arrived'",
}


def test_an_action_waits_for_what_it_set_off(agent, site):
    def button(name):
        return f"<button onmouseover=\"const done = () => this.after('After {name}'); {LATE[name]}\">{name}</button><p>"

    framed = site.page("/frame", button("Timers").replace("Timers", "Framed"), HTML)
    url = site.page("/late", f"<iframe src={framed}></iframe>" + "".join(map(button, LATE)), HTML)
    site.page("/arrived", "After Leaving", HTML)

    def script():
        page = yield browser("open", url=url)
        for name in ("Framed", *LATE):
            assert f"After {name}" in (yield browser("hover", ref=ref(page, name)))

    agent.run(f"Try {url}", script)


def test_a_long_form_is_filled_in_one_call_and_widgets_answer_to_every_action(agent, site):
    questions = "".join(f"<p><label for=q{n}>Question {n}</label><input id=q{n} name=q{n} required>" for n in range(25))
    form = f"""<form method=post action=/sent enctype=multipart/form-data>{questions}
    <label>Country <select name=country><option>Chile<option value=no>Norway</select></label>
    <label>Born <input type=date name=born></label><label><input type=checkbox name=terms> Terms</label>
    <label>Story <textarea name=story></textarea></label><input type=file name=cv hidden><button>Send</button></form>"""
    url = site.page("/form", form, HTML)
    site.page("/sent", "Thank you", HTML)
    widgets = site.page("/widgets", WIDGETS, HTML)
    agent.world.file("cv.txt", "My life")

    def script():
        page = yield browser("open", url=url)
        fields = {ref(page, f'"Question {n}"'): f"answer {n}" for n in range(1, 25)}
        others = {"Country": "norway", "Born": "1990-05-17", "Terms": "true", "Story": "Blåbær\n<b>"}
        yield browser("type", fields=fields | {ref(page, name): text for name, text in others.items()})
        assert "Chile|Norway" in (yield browser("select", ref=ref(page, "Country"), text="Peru"))
        assert "outside the folders" in (yield browser("upload", ref=ref(page, "cv"), text="../token"))
        assert "cv.txt" in (yield browser("upload", ref=ref(page, "cv"), text="cv.txt"))
        assert '"Question 0" invalid: Please fill' in (yield browser("click", ref=ref(page, "Send")))
        assert "Thank you" in (yield browser("type", ref=ref(page, '"Question 0"'), text="last", submit=True))
        yield from use_widgets(widgets)

    agent.run(f"Apply at {url} and try {widgets}", script)
    (sent,) = site.hits("/sent")
    for value in ("answer 24", "no", "1990-05-17", "on", "Blåbær\r\n<b>", "My life", "last"):
        assert f"\r\n\r\n{value}\r\n" in sent.body.decode()
    assert agent.asked == [[("site", site.host)]]


def test_a_function_renders_within_its_reach(agent, site, other):
    bench = Bench(Inline(agent.world))
    script = f"fetch('{other.url}/tracker'); setTimeout(() => document.body.append('Price: ' + 6 * 7), 100)"
    url = site.page("/price", f"<body><script>{script}</script>", HTML)
    body = """
        try:
            ctx.render(url=ctx.input + "?composed")
        except Exception as error:
            return [str(error), ctx.render(url=ctx.input)]
    """
    name = bench.define(body, options=f"reads='http:/' + {url.removeprefix('http:/')!r}")  # so that no host is spelled
    run = bench.start(name, url)
    refusal, page = bench.until(lambda: bench.engine.get(run).result)
    assert "not in this function's `reads`" in refusal and not site.hits("composed")
    assert page["text"] == "Price: 42" and page["blocked"] == [other.host] and not other.requests


def test_the_schema_is_short(agent):
    spec = agent.app.features.tools.tools["browser"].spec
    assert len(json.dumps({"name": spec.name, "description": spec.description, "input_schema": spec.parameters})) < 1200
