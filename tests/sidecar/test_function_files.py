"""From a file to a live function, and the ways in to one."""

import hmac
import io
import json
import re
import zipfile
from pathlib import Path

import pytest

from agentd.sidecar import children
from agentd.storage.home import PACKAGE
from tests.support.functions import Bench, new_name, source_of
from tests.support.harness import unique, until
from tests.support.inline import Inline, cli
from tests.support.scripted.model import call
from tests.support.scripted.site import Site
from tests.support.trusting import begin, expose, question, questions_in


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site")) as site:
        site.page("/down", status=503)
        yield site


@pytest.fixture
def inline(world, site, monkeypatch):
    """For where the sidecar's process is not the point. Its functions may reach the site."""
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"{site.url}/simple")
    return Inline(world(allow_private=[site.host]))


@pytest.fixture
def bench(daemon):
    bench = Bench(daemon)
    yield bench
    bench.clear()


def hook(daemon, name, body, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()} or None
    return daemon.http("POST", f"/hooks/{name}", body, headers)


BROKEN = [
    ("def broken(:\n", "SyntaxError: invalid syntax (NAME.py"),
    ("import nowhere", "No module named 'nowhere'"),
    ("import sys; sys.exit()", "called exit"),
    ("import os; os._exit(7)", "exited with code 7"),
    ("", "no @function"),
    (b"# \xff\xfe", "cannot be read as Python source"),
    (source_of("NAME", "pass", 'cron="61 * * * *"'), "61 * * * *"),
    (source_of("NAME", "pass", 'every="often"'), "Wrong `every` for NAME: 'often' is not a duration"),
    (source_of("NAME", "pass", 'overlap="never"'), "'skip', 'queue' or 'cancel'"),
    (source_of("NAME", "pass", 'timezone="Mars"'), "'Mars' is not a time zone"),
    (source_of("NAME", "pass", 'on="Reply.Sent"'), "spelled reply.sent"),
    (source_of("NAME", "pass", "daily=True"), "unexpected keyword argument 'daily'"),
    (source_of("NAME", "pass") * 2, "defines NAME twice"),
    (source_of("NAME", "pass").replace("def ", "async def "), "no `async`"),
    (source_of("NAME", "pass").replace("(ctx)", "()"), "must take one argument"),
    ("# /// script\n# dependencies = httpx\n# ///\n", "not valid TOML"),
]


def test_a_broken_edit_names_the_cause_and_the_last_good_version_stays(inline):
    bench = Bench(inline)
    good = bench.store.get(bench.define("return 'good'", name="NAME"))
    for text, cause in BROKEN:
        bench.save("NAME.py", text)
        told = bench.catalog.describe("NAME.py")
        assert cause in told and "last good version of NAME" in told
        assert bench.store.get("NAME") == good


def test_the_author_sees_the_traceback_and_then_that_it_is_live(bench, daemon):
    name = new_name()
    bench.written.add(f"{name}.py")
    source = source_of(name, "pass", 'every="10m", webhook=True', above="LIMIT = 1 / 0")
    broken = daemon.use(call("write", path=f"functions/{name}.py", content=source)).text
    assert "ZeroDivisionError" in broken and "line 3, in <module>\n    LIMIT = 1 / 0" in broken
    assert "agentd/sidecar" not in broken
    assert any(f"{name}.py was not deployed" in problem for problem in bench.functions.problems())
    fixed = daemon.use(call("edit", path=f"functions/{name}.py", old="1 / 0", new="1")).text
    assert f"{name} is live. Triggers: every 10m; POST /hooks/{name}. Next runs: " in fixed


def test_a_file_as_windows_saves_it_works(bench):
    name = new_name()
    bench.save(f"{name}.py", ("\ufeff" + source_of(name, "return 'blåbær'")).replace("\n", "\r\n"))
    assert bench.result(name) == "blåbær"


def test_a_link_is_not_followed(bench, daemon):
    bench.written.add("link.py")
    (bench.folder / "link.py").symlink_to(daemon.home.token)
    assert bench.seen("link.py").error == "link.py is a symbolic link. Put the file itself in functions/."


def test_a_name_belongs_to_one_file_and_follows_it_through_a_rename(bench):
    name = bench.define("return 'first'", 'every="1h"')
    slot = bench.functions.show(name)["next"]
    assert f"{name}.py already defines" in bench.save("second.py", source_of(name, "return 'second'")).error
    bench.written.add("moved.py")
    (bench.folder / f"{name}.py").rename(bench.folder / "moved.py")
    until(lambda: bench.store.get(name).file == "moved.py" and not bench.store.source(f"{name}.py"))
    assert (bench.result(name), bench.functions.show(name)["next"]) == ("first", slot)
    (bench.folder / "moved.py").unlink()
    until(lambda: (function := bench.store.get(name)) and function.file == "second.py")
    assert (bench.result(name), bench.functions.show(name)["next"]) == ("second", None)
    (bench.folder / "second.py").unlink()
    until(lambda: not bench.store.get(name))


def test_a_run_in_flight_keeps_its_version_and_its_helpers(bench):
    event = unique("go")
    bench.save("_inner.py", "WORD = 'old'")
    bench.save("_outer.py", "from _inner import WORD")
    name = bench.define(f"ctx.input and ctx.wait_for('{event}'); return WORD", above="from _outer import WORD")
    bystander = bench.store.get(bench.define("pass"))
    bench.asleep(in_flight := bench.start(name, True))
    bench.save("_inner.py", "WORD = 'new'")
    bench.seen(f"{name}.py")
    bench.emit(event)
    assert (bench.ended(in_flight).result, bench.result(name)) == ("old", "new")
    assert bench.store.get(bystander.name) == bystander


def test_a_header_installs_its_packages_once(inline, site):
    bench = Bench(inline)
    wheel, info = io.BytesIO(), "tiny-1.0.dist-info"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("tiny.py", "ANSWER = 42")
        archive.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "tiny.py,,\n")
    (served := site.folder / "simple/tiny/tiny-1.0-py3-none-any.whl").parent.mkdir(parents=True)
    served.write_bytes(wheel.getvalue())
    header = '# /// script\n# dependencies = [\n#   "tiny",\n# ]\n# ///\nimport tiny'
    assert bench.result(bench.define("return tiny.ANSWER", above=header)) == 42
    served.unlink()
    assert bench.result(bench.define("return tiny.ANSWER + 1", above=header)) == 43
    assert "Installing absent failed" in bench.save("absent.py", header.replace("tiny", "absent")).error


def test_a_webhook_takes_its_own_secret_and_each_delivery_once(bench, daemon):
    name, other = bench.define("return ctx.input", "webhook=True"), bench.define("pass")
    assert hook(daemon, name, {}, Authorization="Bearer ")[0] == 401
    secret = bench.functions.show(name)["webhook_secret"]
    signed = {"X_Hub_Signature_256": "sha256=" + hmac.digest(secret.encode(), b'{"n": 2}', "sha256").hex()}
    assert hook(daemon, name, {"n": 1}, Authorization=f"Bearer {secret}")[0] == 202
    first, repeated = (hook(daemon, name, {"n": 2}, **signed, X_GitHub_Delivery="7") for _ in range(2))
    assert first == repeated and first[0] == 202
    assert hook(daemon, name, {"n": 3}, **signed)[0] == 401
    assert hook(daemon, other, {}, Authorization=f"Bearer {secret}")[0] == 401
    assert daemon.http("GET", "/api/status", headers={"Authorization": f"Bearer {secret}"})[0] == 401
    assert hook(daemon, other, {})[0] == 404
    assert hook(daemon, name, b"{broken")[0] == hook(daemon, name, b"[" * 5000)[0] == 400
    assert hook(daemon, name, b"1" * 2_000_001)[0] == 413
    assert [report.result for report in bench.completed(name, 2)] == [{"n": 1}, {"n": 2}]
    bench.functions.pause(name)
    assert hook(daemon, name, {})[0] == 409
    assert len(bench.functions.runs(name)) == 2


def test_outside_text_stays_marked_wherever_a_function_passes_it(inline, site):
    bench = Bench(inline)
    event, marker = unique("news"), unique("woken")
    inline.model.script(marker, "I have looked.")
    echo = bench.define("ctx.notify('invoked'); return 1")
    listener = bench.define("ctx.notify('heard')", f'on="{event}"')
    name = bench.define(
        f"""
        if ctx.input:
            return ctx.state["page"]
        ctx.notify("before")
        ctx.state["page"] = ctx.step("fetch", lambda: urlopen("{site.url}/").status)
        ctx.sleep(0.01)
        ctx.notify("after")
        ctx.emit("{event}")
        ctx.invoke("{echo}")
        ctx.wake("{marker}")
        """,
        above="from urllib.request import urlopen",
    )
    assert bench.run(name).outside
    assert not inline.heard(name, "before")["outside"]
    for chat, text in {name: "after", echo: "invoked", listener: "heard"}.items():
        assert inline.heard(chat, text)["outside"]
    assert inline.heard(name, "I have looked.")["outside"]
    assert re.search(r"<outside>\n.*Result: 200", inline.use(call("run_function", name=name, input=1)).text)


def test_a_run_that_reads_any_file_is_untrusted(inline):
    bench = Bench(inline)
    name = bench.define("return open(*ctx.input).write('text') if ctx.input[1] == 'w' else open(*ctx.input).read()")
    assert not bench.run(name, [file := unique(), "w"]).outside
    assert bench.run(name, [file, "r"]).outside


def test_an_untrusted_call_asks_before_a_save_and_before_input_to_the_owners_function(bench, daemon, chat):
    name, other = new_name(), bench.define("return 'other'")
    bench.written.add(path := f"{name}.py")
    steps = [
        expose(daemon),
        call("run_function", name=other),
        call("write", path=f"functions/{path}", content=source_of(name, "return ctx.input", "webhook=True")),
        call("run_function", name=name, input="covered"),
        call("run_function", name=other, input="private data"),
    ]
    result = begin(daemon, chat, *steps)
    saving = question(daemon, chat)
    assert "+    return ctx.input" in saving.text and not bench.store.get(name)
    daemon.command(chat, f"/approve {saving.id}")
    until(lambda: len(questions_in(daemon, chat)) == 2)
    assert bench.completed(name)[0].result == "covered"
    assert "private data" in question(daemon, chat).text
    daemon.command(chat, "/deny")
    assert result().is_error and len(bench.functions.runs(other)) == 1


def script_repair(daemon, name, *edits):
    steps = [call("edit", path=f"functions/{name}.py", old=old, new=new) for old, new in edits]
    daemon.model.script(marker := f"Repair the function {name}", *steps, "It divided by zero.")
    return marker


def test_a_failed_run_is_repaired_once(inline):
    bench = Bench(inline)
    name = bench.define("return 1 / 0")
    marker = script_repair(inline, name, ("1 / 0", "1 / 1"))
    for id in [bench.start(name, trigger="owner") for _ in range(2)]:
        bench.ended(id)
    assert "It divided by zero." in inline.heard(name, "I repaired it")["text"]
    request, _ = inline.model.seen(marker)
    assert "ZeroDivisionError" in request.text and f"def {name}(ctx)" in request.text and "bash" not in request.tools
    assert bench.result(name) == 1
    [repair] = bench.engine.runs(kind="repair", subject=name)
    assert bench.functions.history(name)[0].run == repair.id


def test_a_repair_after_outside_text_waits_for_a_tap_on_its_diff(bench, daemon):
    name = bench.define("return 1 / 0", "webhook=True")
    script_repair(daemon, name, ("1 / 0", "1 / 1"))
    before = bench.store.get(name)
    hook(daemon, name, {"text": "from anyone"})
    assert "+    return 1 / 1" in question(daemon, name).text and bench.store.get(name) == before
    daemon.command(name, "/approve")
    assert daemon.heard(name, "I repaired it")["outside"]
    assert bench.result(name) == 1


def test_repairs_are_bounded(inline):
    bench = Bench(inline)
    name = bench.define("return 1 / 0")
    marker = script_repair(inline, name, ("1 / ", "1 / 0 / "))
    for count in range(1, 5):
        bench.run(name, trigger="owner")
        bench.until(lambda count=count: len(inline.replies(name)) == count)
    assert "because 3 repairs did not fix it" in inline.replies(name)[-1]
    assert len(inline.model.seen(marker)) == 6 and bench.functions.show(name)["status"] == "paused"


def judged(bench, name, count):
    for id in [bench.start(name, trigger="owner") for _ in range(count)]:
        bench.ended(id)
    bench.until(lambda: all(run.finished for run in bench.engine.runs(subject=name)))


def test_a_function_that_keeps_failing_is_paused_until_its_next_version(inline):
    bench = Bench(inline)
    name = bench.define("return 1 / 0", 'every="1h"')
    script_repair(inline, name)
    judged(bench, name, 7)
    assert sum("I paused the function" in reply for reply in inline.replies(name)) == 1
    assert sum("I changed nothing" in reply for reply in inline.replies(name)) == 1
    assert not bench.functions.show(name)["next"] and name in " ".join(bench.functions.problems())
    bench.define("return 1", 'every="1h"', name=name)
    assert bench.functions.show(name)["next"] and name not in " ".join(bench.functions.problems())


def test_a_passing_network_fault_is_no_reason_to_rewrite_or_pause(inline, site):
    bench = Bench(inline)
    name = bench.define(f'ctx.step("get", urlopen, "{site.url}/down")', above="from urllib.request import *")
    judged(bench, name, 5)
    assert "503" in bench.functions.runs(name)[0].error and not inline.replies(name)
    bench.engine.query("HINCRBYFLOAT", f"function:{name}", "failing_since", -86400)
    judged(bench, name, 1)
    assert "failed 6 times in a row" in inline.replies(name)[0]
    assert not bench.engine.runs(kind="repair", subject=name)


def examples(page):
    return re.findall(r"(?s)```python\n(.*?)```", page.read_text())


def test_the_feed_example_of_the_skill_works(inline, site):
    bench = Bench(inline)
    feed, *_ = examples(PACKAGE / "skills/bundled/functions/SKILL.md")
    bench.save("feed.py", feed.replace("https://example.com", site.url))
    for count, news in ((1, 0), (2, 1), (2, 0)):
        items = "".join(f"<item><title>Post {n}</title><link>/{n}</link></item>" for n in range(count))
        (site.folder / "feed.xml").write_text(f"<rss><channel>{items}</channel></rss>")
        assert bench.result("watch_feed") == news
    assert "1. Post 1 /1" in inline.replies("main")
    entries = "".join(f'<entry><title>Post {n}</title><link href="/{n}"/></entry>' for n in range(3))
    (site.folder / "feed.xml").write_text(f'<feed xmlns="http://www.w3.org/2005/Atom">{entries}</feed>')
    assert bench.result("watch_feed") == 1
    assert "1. Post 2 /2" in inline.replies("main")
    (site.folder / "feed.xml").write_text("<html><body>We have moved.</body></html>")
    assert bench.run("watch_feed").status == "failed"


def test_the_alert_example_of_the_skill_works(bench, daemon):
    (example,) = (code for code in examples(PACKAGE / "skills/bundled/functions/SKILL.md") if "def alert(" in code)
    bench.save("alerts.py", example)
    daemon.model.script("Is this alert urgent?", '{"urgent": true}')
    id = hook(daemon, "alert", {"id": 7, "text": "Disk on fire"})[1]["run"]
    hook(daemon, "alert_cleared", {"id": 7})
    assert bench.ended(id).result == "cleared"
    assert (daemon.workspace / "alerts.log").read_text() == "7 Disk on fire\n"


def test_the_example_of_the_manual_works(inline, site):
    bench = Bench(inline)
    example = examples(Path(__file__).parents[2] / "docs/functions.md")[0]
    bench.save("frost.py", example.replace("https://example.com", site.url))
    (site.folder / "oslo.json").write_text('{"low": 3}')
    assert bench.run("frost_warning").status == "completed"


def test_the_commands_manage_the_example(bench, daemon):
    def command(*arguments):
        done = cli(daemon, "functions", *arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert re.search(r"low_disk +paused +every 1h", command())
    assert not bench.functions.show("low_disk")["next"] and not bench.functions.runs("low_disk")
    name = new_name()  # a copy, since the daemon is shared
    bench.save(f"{name}.py", (bench.folder / "low_disk.py").read_text().replace("low_disk", name))
    assert f"{name} is live" in command("resume", name)
    assert "Paused" in command("pause", name)
    assert json.loads(command("run", name))["free_gb"] > 0
    assert "step measure" in command("logs", name)

    first = bench.functions.history(name)[0].id
    bench.define("raise KeyError(ctx.input)", name=name)
    daemon.model.script(f"Repair the function {name}", "Nothing to do.")
    failed = daemon.cli("functions", "run", name, '"why"')
    assert failed.returncode and "KeyError: 'why'" in failed.stderr and failed.stderr.count("\n") == 1
    assert json.loads(command("history", name, "--json"))[1]["id"] == first
    assert f"back to {first}" in command("rollback", name)
    assert "WARN_BELOW_GB" in command("show", name)


def test_an_import_that_hangs_is_ended(inline, monkeypatch):
    monkeypatch.setattr(children, "IMPORT_TIMEOUT", 0.2)
    assert "took more than 0.2 s" in Bench(inline).save("hangs.py", "import time; time.sleep(600)").error


def test_a_slow_import_holds_up_no_other(bench, daemon):
    bench.written.add(file := f"{(name := new_name())}.py")
    slow = f"open('{name}', 'w')\nwhile not os.path.exists('{name}.go'): time.sleep(0.05)"
    (bench.folder / file).write_text(source_of(name, "pass", above=slow))
    until((daemon.workspace / name).exists)
    bench.define("pass")
    (daemon.workspace / f"{name}.go").touch()
    assert not bench.seen(file).error
