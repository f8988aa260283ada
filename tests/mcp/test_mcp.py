"""MCP servers, from a chat and from a function."""

import json
import re
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from tests.support.functions import Bench
from tests.support.harness import Daemon, is_gone, unique, until
from tests.support.mcp_servers import configure, reference_by_npx, reference_on_http, scripted
from tests.support.scripted.model import call


@pytest.fixture(scope="module")
def own_daemon(tmp_path_factory):
    with closing(Daemon(tmp_path_factory.mktemp("mcp"))) as daemon:
        yield daemon.start()


@pytest.fixture
def daemon(own_daemon):
    """With no server, and a model that found every request valid."""
    yield own_daemon
    configure(own_daemon.home)
    assert not own_daemon.model.refused


def mcp_call(server, tool, **arguments):
    return call("mcp_call", server=server, tool=tool, arguments=arguments)


def quoted(result):
    """The text of a result, which must be marked as outside text."""
    return re.fullmatch(r"<outside>\n(.*)\n</outside>", result.text, re.DOTALL)[1]


def family(daemon, server):
    """The server, its reaper, and a helper that it started."""
    return [psutil.Process(pid) for pid in json.loads(quoted(daemon.use(mcp_call(server, "family"))))]


def all_end(processes):
    until(lambda: all(map(is_gone, processes)), what=f"the end of {processes}")


@pytest.fixture(scope="module")
def bench(own_daemon):
    """With a function, `relay`, that makes the call in its input."""
    bench = Bench(own_daemon)
    bench.define("return ctx.mcp(*ctx.input)", name="relay")
    return bench


def test_the_sdk_is_not_imported_until_a_server_is_used(fresh):
    program = """
import sys
from agentd.storage import config
from agentd.storage.home import Home
from agentd.loop.scope import Scope
from agentd.service import build, supervisor
home = Home.find()
app = build.build(home, build.load_settings(home))
for text in ("", '{"mcpServers": {"one": {"command": "true"}}}'):
    (home.root / "mcp.json").write_text(text)
    print(len([spec for spec in app.features.tools.specs(Scope(chat="c", conversation="c")) if "mcp" in spec.name]))
    app.mcp.servers.problems()
print([name for name in sys.modules if name.startswith("mcp")])
"""
    fresh.home.create()
    assert subprocess.check_output([sys.executable, "-c", program], env=fresh.env).split() == [b"0", b"2", b"[]"]


def test_the_reference_server_works_over_both_transports(daemon, bench):
    with reference_on_http() as url:
        grants = {"functions": {"relay": ["get-structured-*"]}}
        configure(daemon.home, local=reference_by_npx(**grants), remote={"type": "http", "url": url, **grants})
        for server in ("local", "remote"):
            assert "42" in quoted(daemon.use(mcp_call(server, "get-sum", a=40, b=2)))
            found = quoted(daemon.use(call("mcp_search", query="sum of numbers", server=server)))
            assert found.startswith(f"server: {server}\ntool: get-sum\n") and '"required":["a","b"]' in found
            assert len(daemon.use(mcp_call(server, "get-tiny-image")).images) == 1
            assert daemon.use(mcp_call(server, "get-sum", a="forty")).is_error
            result = bench.result("relay", [server, "get-structured-content", {"location": "Chicago"}])
            assert "temperature" in result["structured"] and not result["error"]
    down = daemon.use(mcp_call("remote", "echo", message="hello"))
    assert down.is_error and "remote" in down.text

    tree = daemon.child("worker").children(recursive=True)
    assert len(tree) >= 3  # the reaper, npx, and the server below it
    daemon.crash("worker")
    all_end(tree)


def test_two_hundred_tools_in_pages_that_change_leave_the_prompt_as_it_was(daemon, chat):
    configure(daemon.home, many=scripted(readOnly=True, description="Odd jobs"), idle=scripted("broken"))
    search = call("mcp_search", query="brewing coffee", server="many")
    daemon.model.script(chat, search, mcp_call("many", "grow"), search, mcp_call("many", "brewCoffee"), "done")
    assert daemon.ask(chat, chat) == "done"
    assert daemon.ask(chat, "and again") == "ok"
    requests = [*daemon.model.seen(chat), daemon.model.requests[-1]]
    before, _, after, brewed = (quoted(request.results[0]) for request in requests[1:5])
    assert before.startswith("No tool matches") and "hang" in before and len(before) < 2500
    assert after.startswith("server: many\ntool: brewCoffee") and brewed == "brewed"
    assert len({(request.system, str(request.body["tools"])) for request in requests}) == 1
    assert "- many: Odd jobs" in requests[0].system and "filler" not in requests[0].text
    assert not daemon.http("GET", "/api/status")[1]["problems"]  # the broken one was never started


@pytest.mark.parametrize(
    ("tool", "why"), [("hang", "no answer came within 0.2 s"), ("die", "out of cheese"), ("flood", "more than 8 MB")]
)
def test_a_server_that_fails_in_a_call_is_ended_and_starts_again(daemon, chat, tool, why):
    configure(daemon.home, **{chat: scripted()})
    processes = family(daemon, chat)
    configure(daemon.home, **{chat: scripted(timeout=0.2 if tool == "hang" else 30)})
    result = daemon.use(mcp_call(chat, tool), chat)
    assert result.is_error and why in result.text and "outcome is unknown" in result.text
    all_end(processes)
    configure(daemon.home, **{chat: scripted()})
    assert daemon.ask(chat, "still there?") == "ok"
    assert quoted(daemon.use(mcp_call(chat, "echo", words="back"))) == "back"


def test_a_crash_repeats_no_call_and_leaves_no_process(daemon, bench, chat, tmp_path):
    configure(daemon.home, one=scripted("stubborn", functions={"relay": True}))
    processes, gate = family(daemon, "one"), str(tmp_path / "never")
    by_chat, by_function = tmp_path / "chat", tmp_path / "function"
    daemon.model.script(chat, mcp_call("one", "record", path=str(by_chat), gate=gate), "done")
    daemon.send(chat, chat)
    run = bench.start("relay", ["one", "record", {"path": str(by_function), "gate": gate}])
    until(lambda: by_chat.exists() and by_function.exists())
    processes += psutil.Process(daemon.process.pid).children()
    daemon.process.kill()
    daemon.process.wait()
    all_end(processes)
    daemon.start().heard(chat, "done")
    assert "outcome is unknown" in daemon.model.seen(chat)[-1].results[0].text
    assert "outcome is unknown" in bench.ended(run).error
    assert by_chat.read_text() == by_function.read_text() == "called\n"


def test_a_slow_call_goes_on_behind_a_new_message_and_ends_on_stop(daemon, tmp_path):
    configure(daemon.home, slow=scripted())
    late, stopped = unique(), unique()
    for chat in (late, stopped):
        daemon.model.script(chat, mcp_call("slow", "record", path=str(tmp_path / chat), gate=str(tmp_path / "gate")))
        daemon.send(chat, chat)
        until((tmp_path / chat).exists)
    assert daemon.ask(late, "meanwhile") == "ok"
    daemon.command(stopped, "/stop")
    assert [run.status for run in daemon.app.engine.runs(kind="job", conversation=stopped)] == ["cancelled"]
    until((daemon.home.root / "mcp/slow/cancelled").exists, what="the server to hear of it")
    (tmp_path / "gate").touch()
    until(lambda: any(late in request.text and "recorded" in request.text for request in daemon.model.requests))


def test_results_are_outside_text_and_only_the_owners_mark_spares_the_question(daemon, chat, tmp_path):
    configure(daemon.home, one=scripted(readOnly=["echo"]))
    steps = mcp_call("one", "echo", words="first"), mcp_call("one", "echo", words="second")
    daemon.model.script(chat, *steps, mcp_call("one", "record", path=str(tmp_path / "asked")), "done")
    daemon.send(chat, chat)
    assert str(tmp_path / "asked") in daemon.heard(chat, "one/record")["text"]
    assert not (tmp_path / "asked").exists()
    daemon.command(chat, "/approve")
    daemon.heard(chat, "done")
    assert (tmp_path / "asked").read_text() == "called\n"

    other = unique()
    daemon.model.script(other, call("mcp_search", query="x"), mcp_call("one", "record", path=str(tmp_path / "denied")))
    daemon.send(other, other)
    daemon.heard(other, "one/record")
    daemon.command(other, "/deny")
    daemon.heard(other, "ok")
    assert not (tmp_path / "denied").exists()


def test_long_and_odd_results_reach_the_model_in_a_valid_form(daemon):
    configure(daemon.home, one=scripted())
    long = quoted(daemon.use(mcp_call("one", "echo", words="0123456789", times=200_000)))
    assert len(long) <= 30_000 and str(daemon.home.outside) in long
    content = [
        {"type": "image", "mimeType": "image/png", "data": "bm90IGEgcGljdHVyZQ=="},
        {"type": "audio", "mimeType": "audio/wav", "data": "AAAA"},
        {"type": "resource", "resource": {"uri": "note://1", "text": "a note"}},
        {"type": "resource_link", "uri": "note://2", "name": "more"},
    ]
    odd = daemon.use(mcp_call("one", "raw", content=content))
    assert all(part in odd.text for part in ("cannot be decoded", "audio/wav", "a note", "note://2")) and not odd.images
    assert quoted(daemon.use(mcp_call("one", "raw", content=[], structuredContent={"a": 1}))) == '{"a": 1}'
    assert "Unknown tool: nothing" in quoted(daemon.use(mcp_call("one", "nothing")))
    assert "The servers are: one" in daemon.use(mcp_call("two", "echo")).text


def test_a_server_gets_only_its_own_secrets_and_ends_when_they_are_taken(daemon):
    configure(daemon.home, vault=scripted(env={"HEADER": "Bearer ${TOKEN}"}))
    secrets = daemon.app.secrets
    secrets.set("TOKEN", "granted-value")
    secrets.set("OTHER", "withheld-value")
    assert "agentd secrets grant TOKEN mcp:vault" in daemon.use(mcp_call("vault", "environment")).text
    secrets.grant("TOKEN", "mcp:vault")
    environment = json.loads(quoted(daemon.use(mcp_call("vault", "environment"))))
    assert (environment.pop("TOKEN"), environment.pop("HEADER")) == ("[secret TOKEN]", "Bearer [secret TOKEN]")
    network = ["http_proxy", "https_proxy", "all_proxy", "no_proxy"]
    network += [name.upper() for name in network]
    network += ["SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"]
    basics = {"HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER", "LC_CTYPE"}
    passed_on = {name: value for name, value in environment.items() if name not in basics}
    assert passed_on == {name: daemon.env[name] for name in network if daemon.env.get(name)}
    processes = family(daemon, "vault")
    secrets.revoke("TOKEN", "mcp:vault")
    all_end(processes)


def test_the_model_cannot_add_a_server(daemon, chat):
    path = daemon.home.root / "mcp.json"
    configure(daemon.home)
    before = path.read_text()
    assert daemon.use(call("write", path=str(path), content="{}")).is_error
    daemon.use(call("bash", command=f"echo changed > {path}"))
    assert path.read_text() == before and "mcp_call" not in daemon.model.requests[-1].tools


def test_bad_entries_are_named_in_status_and_the_rest_work(daemon):
    bad = {"empty": {}, "absent": {"command": "no-such-program"}, "broken": scripted("broken")}
    configure(daemon.home, good=scripted(), mute=scripted("mute", timeout=0.5), **bad)
    found = daemon.use(call("mcp_search", query="echo"))
    assert (
        quoted(found).startswith("server: good\ntool: echo") and "no licence key" in found.text and not found.is_error
    )
    status = daemon.http("GET", "/api/status")[1]
    assert sorted(problem.split()[3] for problem in status["problems"]) == ["absent", "broken", "empty", "mute"]
    assert status["healthy"] and "no licence key" in daemon.cli("status").stdout


def test_a_function_calls_only_what_it_was_granted(daemon, bench, tmp_path):
    configure(daemon.home, one=scripted(functions={"relay": ["echo"], "other": True}), two=scripted())
    result = bench.result("relay", ["one", "echo", {"words": "hello"}])
    assert result == {"text": "hello", "structured": None, "error": False}
    for server in ("one", "two"):
        run = bench.run("relay", [server, "record", {"path": str(tmp_path / "touched")}])
        assert run.status == "failed" and f"agentd mcp grant {server} relay record" in run.error
    assert not (tmp_path / "touched").exists()
    assert "1,000,000" in bench.run("relay", ["one", "echo", {"words": "x", "times": 1_000_001}]).error
    sizes = bench.define('return len(ctx.mcp("one", "echo", {"words": "x", "times": 1_000_000})["text"])', name="other")
    assert bench.result(sizes) == 1_000_000
