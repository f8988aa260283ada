"""`mcp.json`, the commands that edit it, and the client, all with no daemon."""

import json
import sys
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer, ThreadingHTTPServer
from urllib.parse import urlsplit

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentd.cli.app import execute
from agentd.errors import UserError
from agentd.mcp.results import ToolInfo
from agentd.mcp.search import rank
from agentd.mcp.service import McpService
from agentd.mcp.store import Servers
from agentd.safety.secrets import Secrets
from agentd.service.backup import scrubbing
from agentd.storage.home import Home
from tests.support.harness import is_gone, until
from tests.support.mcp_servers import configure, reference_on_http, scripted
from tests.support.scripted import background
from tests.support.scripted.mcp_server import answer


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("AGENTD_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    Home.find().create()
    return Home.find()


@pytest.fixture
def servers(home):
    return Servers(home, Secrets(home))


@pytest.fixture
def hub(servers):
    with closing(McpService(servers)) as hub:
        yield hub


def test_the_owner_adds_tests_grants_and_removes_a_server(servers, capsys, monkeypatch, tmp_path):
    def mcp(*arguments, code=0):
        assert execute(["mcp", *arguments]) == code
        return "".join(capsys.readouterr())

    servers.secrets.set("TOKEN", "a-long-value")
    (tmp_path / "server.py").symlink_to(scripted()["args"][1])
    monkeypatch.chdir(tmp_path)
    mcp(
        "add", "one", "--secret", "TOKEN", "-e", "KEY=private", "--read-only", "echo", "--", sys.executable, "server.py"
    )
    assert "already" in mcp("add", "one", "true", code=1)
    assert "NAME=VALUE" in mcp("add", "two", "-e", "KEY", "true", code=1)
    tools = json.loads(mcp("test", "one", "--json"))
    assert len(tools) > 200 and [tool["tool"] for tool in tools if tool["read_only"]] == ["echo"]
    mcp("grant", "one", "nightly", "echo")
    mcp("grant", "one", "weekly")
    mcp("revoke", "one", "weekly")
    (row,) = json.loads(listed := mcp("list", "--json"))
    assert (row["state"], row["functions"], row["secrets"]) == ("ok", {"nightly": ["echo"]}, ["TOKEN"])
    assert "private" not in listed
    mcp("remove", "one")
    assert "No MCP servers" in mcp() and not servers.secrets.granted("mcp:one")
    assert "no MCP server named" in mcp("test", "one", code=1)


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ('{"mcpServers": {"a": {"command": "true" "args": []}}}', "line 1"),
        ('{"mcpServers": {"a": {"command": "true"}, "a": {"command": "false"}}}', "'a' appears twice"),
        ('{"mcpServer": {"a": {"command": "true"}}}', "shape"),
        ('{"mcpServers": {"a": "true"}}', "must be an object"),
        ('{"mcpServers": {"../a": {"command": "true"}}}', "A name takes"),
        ('{"mcpServers": {"a": {"command": "true", "arg": []}}}', "Did you mean `args`"),
        ('{"mcpServers": {"a": {"command": "true", "args": "-v"}}}', "`args`"),
        ('{"mcpServers": {"a": {"command": "true -v"}}}', "arguments in `args`"),
        ('{"mcpServers": {"a": {"command": "true", "timeout": 30000}}}', "in seconds"),
        ('{"mcpServers": {"a": {"url": "example.com/mcp"}}}', "https://"),
        ('{"mcpServers": {"a": {"url": "https://example.com/sse", "type": "sse"}}}', "streamable HTTP"),
    ],
)
def test_a_mistake_in_the_file_is_named(servers, text, why):
    servers.path.write_text(text)
    (problem,) = filter(None, [servers.file.fault(), *servers.problems()])
    assert why in problem and str(servers.path) in problem


def test_a_file_from_another_client_works_and_survives_an_edit(servers):
    entry = {"Command": "true", "env": {"PORT": 80}, "read_only": True, "autoApprove": [], "cwd": None}
    document = {"theme": "dark", "servers": {"a": entry, "off": {"command": "absent", "disabled": True}}}
    servers.path.write_text(json.dumps(document, indent=1), encoding="utf-8-sig", newline="\r\n")
    assert not servers.problems() and servers.find("a").reads_only("any") and list(servers.active()) == ["a"]
    servers.add("b", {"command": "true"})
    servers.remove("b")
    assert json.loads(servers.path.read_text()) == document


def test_a_wrong_entry_keeps_its_last_good_version_until_it_is_fixed_or_removed(home, servers):
    configure(home, a={"command": "true", "timeout": "1m", "readOnly": ["echo"]}, b={"command": "true"})
    good = servers.find("a")
    for other in ("false", "env"):  # a second edit must not lose it
        configure(home, a={"command": "true", "arg": []}, b={"command": other})
        for each in (servers, Servers(home, Secrets(home))):
            assert each.find("a") == good and each.find("b").command == other
            assert all(part in each.file.fault() for part in ("server a in", "Did you mean `args`", "last good"))
    assert [(row["name"], row["state"]) for row in servers.rows()] == [("a", "problem"), ("b", "ok")]
    assert execute(["mcp", "grant", "a", "nightly"]) == 1 and "nightly" not in servers.path.read_text()

    configure(home, a={"command": "false"})
    assert servers.find("a").command == "false" and not servers.file.fault()
    configure(home)
    assert not servers.active()
    configure(home, a={"command": "true", "arg": []})
    assert not servers.active() and "cannot be used" in servers.file.fault()


def test_a_broken_file_is_never_overwritten(servers):
    servers.path.write_text("{half")
    with pytest.raises(UserError, match="not valid JSON"):
        servers.add("a", {"command": "true"})
    assert servers.path.read_text() == "{half"


def test_a_server_that_died_while_idle_starts_again_and_an_idle_one_ends(home, servers, hub, monkeypatch):
    configure(home, one=scripted())

    def family():
        return [psutil.Process(pid) for pid in json.loads(hub.call(servers.find("one"), "family", {}).text)]

    first = family()
    first[0].kill()
    until(lambda: not first[1].is_running())
    second = family()
    monkeypatch.setattr("agentd.mcp.connection.IDLE_TIMEOUT", 0)
    until(lambda: all(map(is_gone, first + second)))


def test_a_server_on_the_newest_protocol_works(home, servers, hub):
    program = """
from mcp.server import MCPServer
server = MCPServer("new")
@server.tool()
def double(number: int) -> int:
    return number * 2
server.run()
"""
    configure(home, new={"command": sys.executable, "args": ["-c", program]})
    assert [offer.tool for offer in hub.tools([servers.find("new")])[0]] == ["double"]
    assert hub.call(servers.find("new"), "double", {"number": 21}).structured == {"result": 42}


def test_a_list_that_never_ends_is_refused(home, servers, hub, monkeypatch):
    monkeypatch.setattr("agentd.mcp.connection.MAX_PAGES", 20)
    configure(home, one=scripted("endless"))
    assert "20 pages" in hub.tools([servers.find("one")])[1][0]


def test_a_remote_server_that_restarted_gets_a_new_session(home, servers, hub):
    port = 0
    for _ in range(2):
        with reference_on_http(port) as url:
            configure(home, remote={"url": url})
            assert hub.call(servers.find("remote"), "echo", {"message": "hello"}).text == "Echo: hello"
        port = urlsplit(url).port


@pytest.mark.parametrize(("status", "why"), [(401, "HTTP 401"), (200, "more than 8 MB")])
def test_a_remote_server_gets_its_header_and_its_failure_is_explained(home, servers, hub, status, why):
    seen = []

    class Failing(BaseHTTPRequestHandler):
        def do_POST(self):
            seen.append(self.headers["Authorization"])
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            with suppress(ConnectionError):
                while True:
                    self.wfile.write(b" " * 1_000_000)

    servers.secrets.set("TOKEN", "a-long-value")
    servers.secrets.grant("TOKEN", "mcp:remote")
    with HTTPServer(("127.0.0.1", 0), Failing) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        configure(home, remote={"url": url, "headers": {"Authorization": "Bearer ${TOKEN}"}})
        assert why in hub.tools([servers.find("remote")])[1][0]
    assert seen == ["Bearer a-long-value"] and why in servers.problems()[0]


@pytest.mark.parametrize("transport", ["stdio", "application/json", "text/event-stream"])
def test_a_result_with_too_many_values_is_refused_but_commas_in_text_do_not_count(home, servers, hub, transport):
    class Answering(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200 if "id" in request else 202)
            self.send_header("Content-Type", transport)
            self.end_headers()
            if "id" in request:
                result = answer(request["method"], request.get("params", {}))
                reply = json.dumps({"jsonrpc": "2.0", "id": request["id"], **result})
                self.wfile.write((f"data: {reply}\n\n" if "event" in transport else reply).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Answering) as server:
        background.start(server)
        configure(home, one=scripted() if transport == "stdio" else {"url": f"http://127.0.0.1:{server.server_port}"})
        one = servers.find("one")
        assert hub.call(one, "echo", {"words": '",{', "times": 200_000}).text == '",{' * 200_000
        with pytest.raises(UserError, match="more than 150,000 JSON values"):
            hub.call(one, "raw", {"content": [], "structuredContent": {"rows": [0] * 150_000}})
        server.shutdown()


def test_a_remote_server_that_dies_in_a_call_leaves_its_outcome_unknown(home, servers, hub):
    class Dying(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200 if "id" in request else 202)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            if request["method"] == "tools/call":
                server.shutdown()
                server.socket.close()
                self.wfile.write(b"id: 1\nretry: 1\ndata:\n\n")  # the id makes the client try to resume
            elif "id" in request:
                reply = {"jsonrpc": "2.0", "id": request["id"], **answer(request["method"], {})}
                self.wfile.write(f"data: {json.dumps(reply)}\n\n".encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Dying) as server:
        background.start(server)
        configure(home, remote={"url": f"http://127.0.0.1:{server.server_port}"})
        with pytest.raises(UserError, match=r"ConnectError.*outcome is unknown"):
            hub.call(servers.find("remote"), "pay", {})


@settings(max_examples=40)
@given(st.text(), st.from_regex(r"[a-zA-Z][a-zA-Z0-9_.-]{0,20}", fullmatch=True))
def test_any_query_is_safe_and_a_tools_own_name_finds_it_first(noise, name):
    offers = [ToolInfo("one", f"{name}_too", f"{name} {name} {noise}", {}), ToolInfo("one", name, noise, {})]
    assert all(offer in offers for offer in rank(offers, noise))
    assert rank(offers, name)[0].tool == name


@pytest.mark.parametrize(
    "text",
    [
        '// mine\n{"mcpServers": {/* the first */ "one": ENTRY,},}',
        '{"inputs": [{"id": "api-key", "type": "promptString"}], "servers": {"one": ENTRY}}',
        '{"editor.tabSize": 2, "mcp": {"servers": {"one": ENTRY}}}',
        '{"one": ENTRY}',
    ],
)
def test_other_tools_files_work_and_can_be_edited_and_backed_up(home, servers, text):
    text = text.replace("ENTRY", '{"type": "stdio", "command": "true", "args": ["a//b"], "env": {"PIN": "hunter22"}}')
    servers.path.write_text(text)
    assert servers.find("one").args == ["a//b"] and not servers.file.fault()
    scrubbed = scrubbing.servers(text, [])
    assert "hunter22" not in scrubbed and '"one"' in scrubbed
    servers.add("two", {"command": "true"})
    assert list(servers.active()) == ["one", "two"]
    assert [path.read_text() for path in home.root.glob("replaced-*")] == ([text] if "// mine" in text else [])


def test_vs_codes_env_file_is_named_with_what_to_do_instead(home, servers):
    configure(home, one={"command": "true", "envFile": "${workspaceFolder}/.env"}, two={"command": "true"})
    assert list(servers.active()) == ["two"]
    assert "`envFile` is not read" in servers.file.fault() and "grant NAME mcp:one" in servers.file.fault()


def test_vs_codes_variables_are_filled_in_or_name_what_they_need(home, servers):
    configure(
        home,
        one={"command": "true", "env": {"KEY": "${input:api-key}"}},
        two={"command": "true", "args": ["${workspaceFolder}/x"]},
    )
    assert [row["state"] for row in servers.rows()] == ["problem", "problem"]
    assert "agentd secrets set API_KEY" in servers.problem("one") and "Write its value" in servers.problem("two")
    servers.secrets.set("API_KEY", "a-long-value")
    servers.secrets.grant("API_KEY", "mcp:one")
    assert servers.launch(servers.find("one")).env["KEY"] == "a-long-value"
