import html
import re
import subprocess
import sys
from contextlib import closing
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentd.durable import Kind
from agentd.llm.base import Usage
from agentd.llm.spending import Payer
from agentd.web.console.filters import dollars, markdown, preview, with_code
from agentd.web.console.pages.spending import top_of
from tests.support.browser import Visitor
from tests.support.harness import unique, until
from tests.support.scripted.model import call, error, in_turn

PAGES = ("/", "/overview", "/changes", "/runs", "/goals", "/functions", "/schedules", "/memory", "/skills", "/spending")
PIECES = [
    "[a]",
    "![a]",
    "(",
    ")",
    "<",
    ">",
    "javascript:x",
    "JaVa&#115;cript:x",
    "data:image/png;x",
    "//h",
    "https://h",
]
PIECES += ['"', "'", " onclick=x", "img src=x", "script", "`", "```", "\n", "|a|\n|-:|\n", ": ", "*", " "]


@pytest.fixture(scope="module")
def owner(shared_daemon):
    return Visitor(shared_daemon)


@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_markdown_loads_nothing_and_links_only_to_the_web(text):
    class Reader(HTMLParser):
        def handle_starttag(self, tag, attributes):
            assert tag not in ("img", "script")
            assert {name for name, _ in attributes} <= {"href", "title", "target", "rel", "class"}
            assert dict(attributes).get("href", "https://").startswith("https://")

    Reader().feed(markdown(text))


def test_an_idle_daemon_has_not_imported_the_console():
    code = "import sys, agentd.service.supervisor, agentd.web.server; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "agentd.web.routes.console" in modules
    assert not {"jinja2", "agentd.web.console"} & set(modules)


def test_the_command_opens_a_link_that_does_not_hold_the_token(daemon, tmp_path):
    opened = tmp_path / "opened"
    done = daemon.cli("console", env=daemon.env | {"BROWSER": f"""sh -c 'echo "$0" > {opened}' %s"""})
    assert done.stdout == opened.read_text()
    assert done.stdout.startswith(f"{daemon.url}/console#")
    assert daemon.token not in done.stdout + done.stderr
    assert daemon.http("POST", "/api/console/link", headers={})[0] == 401


def test_every_page_needs_the_cookie_at_its_own_host_from_its_own_origin(daemon, owner):
    for path in PAGES:
        assert owner.get(path)[0] == 200
        assert daemon.http("GET", owner.base + path, headers={})[0] == 401
    strangers = {
        "Host": ("other.test", 401),
        "Origin": ("http://127.0.0.1:1", 403),
        "Sec-Fetch-Site": ("same-site", 403),
    }
    for header, (value, status) in strangers.items():
        assert daemon.http("GET", f"{owner.base}/", headers=owner.headers | {header: value})[0] == status
    assert daemon.http("POST", f"{owner.base}/leave", headers=owner.headers)[0] == 403
    assert daemon.http("GET", "/api/status", headers=owner.headers)[0] == 401


def test_a_stranger_learns_neither_the_path_nor_anything_else(daemon, owner):
    for path in ("/", "/console", "/console/", "/console/runs", "/console/static/none"):
        with closing(daemon.connect()) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            assert owner.base not in f"{response.headers}{response.read().decode()}"
            assert response.headers["content-security-policy"].startswith("default-src 'none'; script-src 'self';")


def test_paging_shows_each_run_once_even_if_all_were_created_together(daemon, owner, chat):
    engine = daemon.app.engine
    with engine.batch() as tx:
        ids = [tx.spawn(Kind("turn", object, object), {}, at=4e9, group=chat, conversation=chat) for _ in range(120)]
        tx.cancel(chat)
    seen, path = [], f"{owner.base}/runs?conversation={chat}&status=cancelled&kind=turn"
    while path:
        text = daemon.http("GET", path, headers=owner.headers)[1]
        seen += re.findall(r"/run\?id=(\w+)", text)
        path = (older := re.search(r'rel="next" href="(.*?)"', text)) and html.unescape(older[1])
    assert sorted(seen) == sorted(ids)
    assert "No run matches" in owner.get("/runs", conversation=chat, status="failed")[1]


def test_a_failed_run_is_retried_and_a_waiting_one_cancelled(daemon, owner, chat):
    engine = daemon.app.engine
    daemon.model.script(chat, in_turn(error(400, message="<b>no</b>"), "Now it works."))
    daemon.ask(chat, chat)
    [run] = engine.runs(kind="turn", conversation=chat)
    assert "&lt;b&gt;no" in owner.get("/run", id=run.id)[1]
    assert owner.post("/run/retry", id=run.id)[0] == 200
    until(lambda: engine.get(run.id).status == "completed")
    assert "already ended" in owner.post("/run/cancel", id=run.id)[1]["error"]
    waiting = engine.spawn(Kind("turn", object, object), {}, at=4e9, conversation=chat)
    assert owner.post("/run/cancel", id=waiting)[0] == 200
    assert engine.get(waiting).status == "cancelled"


def test_a_message_sent_twice_with_one_id_is_stored_once(daemon, owner, chat):
    for _ in range(2):
        assert owner.post("/send", name=chat, text="/help", id="same")[0] == 200
    assert len(daemon.messages(chat)) == 2


def test_a_reminder_is_listed_and_cancelled(daemon, owner, chat):
    daemon.use(call("schedule", at="2090-01-01T09:00", say=f"<i>{chat}"))
    id = re.search(rf'&lt;i&gt;{chat}.*?name="id" value="(\w+)"', owner.get("/schedules")[1], re.DOTALL)[1]
    assert owner.post("/schedules/cancel", id=id)[0] == 200
    assert chat not in owner.get("/schedules")[1]


def test_a_saved_note_keeps_its_line_endings_and_is_found(daemon, owner):
    path, word = "memory/2001-02-03.md", unique("w").replace("-", "")
    (file := daemon.workspace / path).parent.mkdir(exist_ok=True)
    file.write_bytes(b"\xef\xbb\xbf- 09:00 one\r\n")
    stamp = re.search(r'name="stamp" value="(\w+)"', owner.get("/file", path=path, edit=1)[1])[1]
    assert owner.post("/file/save", path=path, stamp=stamp, text=f"- 09:00 <u>{word}\n")[0] == 200
    assert file.read_bytes() == f"- 09:00 <u>{word}\r\n".encode()
    assert f"&lt;u&gt;{word}" in owner.get("/memory", q=word)[1]
    assert f"&lt;u&gt;{word}" in owner.get("/memory", source=f"{path}:1")[1]
    file.write_bytes(b"caf\xe9")
    assert "<textarea" not in owner.get("/file", path=path, edit=1)[1]
    file.unlink()


def test_skills_are_searched_and_read(owner):
    assert "writing-skills" in owner.get("/skills", q="improve a skill")[1]
    assert "No skill matches" in owner.get("/skills", q="zzzzqq")[1]
    assert "<ol>" in owner.get("/skill", name="writing-skills")[1]


@given(st.floats(-6, 4).map(lambda power: 10**power))
def test_the_charts_labels_differ_and_are_exact(cost):
    top = top_of(cost, "dollars")
    labels = [float(dollars(top * quarter / 4)[1:].replace(",", "")) for quarter in range(5)]
    assert top >= cost and labels == pytest.approx([top * quarter / 4 for quarter in range(5)])


def test_previews_and_problems_show_no_markdown_and_add_no_markup():
    assert preview("**Two** `flights`:\n\n| A | B |\n|-|-|\n| [x](https://x.example) | y |").split() == [
        *("Two", "flights:", "A", "B", "x", "y")
    ]
    assert with_code("<b>_a_ Try `x <y>`.") == "&lt;b&gt;_a_ Try <code>x &lt;y&gt;</code>."


def test_the_chart_shows_what_the_meter_recorded(daemon, owner, chat):
    spending = daemon.app.models.spending
    spending.record(Payer(cause=chat, own_budget=True), daemon.app.settings.model, Usage(25_000, cache_read=75_000))
    cost, text = f"${spending.by('cause')[chat].dollars:.2f}", owner.get("/spending")[1]
    assert f"<title>{spending.today()}, {chat}: {cost}</title>" in text
    assert f"<td>{chat}</td><td>1</td><td>100k</td><td>75%</td><td>{cost}</td>" in text


def test_only_memory_skills_and_sent_files_can_be_reached(daemon, owner):
    (planted := daemon.workspace / f"skills/{unique()}.md").symlink_to(daemon.home.token)
    for path in ("../token", "skills/../../token.md", str(daemon.home.token), f"skills/{planted.name}", "a\0.md"):
        assert owner.get("/file", path=path)[0] == 400
        assert owner.post("/file/save", path=path, text="", stamp="")[0] == 400
    planted.unlink()
    for file in ("token", "workspace/inbox/../../token", str(daemon.home.token), "\0"):
        assert owner.get("/download", file=file)[0] == 404
        assert owner.post("/send", name="main", text="", id="1", files=file)[0] == 404


def test_bad_input_gets_an_error_that_names_it(owner):
    cases = [
        ("/runs", {"status": "odd"}, "No run can have the status"),
        ("/runs", {"until": "nan"}, "`until` must be a number"),
        ("/run", {}, "`id` is missing"),
        ("/run", {"id": "none"}, "not on record"),
        ("/function", {"name": "none"}, "none"),
        ("/file", {"path": "SOUL.md", "version": "--all"}, "There is no version"),
        ("/spending", {"days": "9999"}, "`days` must be a number"),
        ("/", {"name": "/x"}, "must be short"),
    ]
    for path, query, expected in cases:
        status, text = owner.get(path, **query)
        assert status in (400, 404) and expected in text, path
    assert "not JSON" in owner.post("/function/run", name="low_disk", input="{")[1]["error"]
