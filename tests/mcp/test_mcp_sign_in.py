"""Hosted servers that want a sign-in."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from agentd.cli.app import execute
from agentd.cli.commands.login import sign_ins
from agentd.cli.commands.mcp import configured_servers
from agentd.errors import UserError
from agentd.mcp.service import McpService
from agentd.storage.home import Home
from tests.support.mcp_servers import configure
from tests.support.scripted.model import call, say
from tests.support.scripted.oauth import INSTRUCTIONS, AuthorizationServer, sign_in, visit


@pytest.fixture
def hosted(tmp_path, monkeypatch):
    monkeypatch.setenv("AGENTD_HOME", str(tmp_path / "home"))
    with AuthorizationServer() as server:
        configure(Home.find(), hosted={"url": server.resource})
        yield server


@pytest.fixture
def whoami(hosted):
    with closing(McpService(configured_servers())) as hub:
        yield lambda: hub.call(hub.servers.find("hosted"), "whoami", {}).text


def test_a_server_names_its_sign_in_and_then_works_until_it_is_removed(hosted, whoami):
    with pytest.raises(UserError, match="agentd mcp login hosted"):
        whoami()
    sign_in(sign_ins(), "mcp:hosted")
    servers = configured_servers()
    assert not servers.problems()
    assert servers.secrets.redact(whoami()) == "You hold [secret OAUTH]"
    assert execute(["mcp", "remove", "hosted"]) == 0
    assert not hosted.refresh and not servers.sign_ins.store.all()


@pytest.mark.parametrize("rotates", [True, False])
def test_clients_that_share_only_the_file_refresh_once(hosted, rotates):
    hosted.rotates = rotates
    sign_in(sign_ins(), "mcp:hosted")
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        hubs = [stack.enter_context(closing(McpService(configured_servers()))) for _ in range(3)]
        for round in (1, 2):
            hosted.access.clear()
            answers = set(pool.map(lambda hub: hub.call(hub.servers.find("hosted"), "whoami", {}).text, hubs))
            assert answers == {f"You hold {hosted.issued[-1]}"} and hosted.refreshes == round


def test_a_revoked_sign_in_is_one_problem_and_no_unknown_outcome(hosted, whoami):
    sign_in(sign_ins(), "mcp:hosted")
    whoami()
    hosted.revoke_all()
    with pytest.raises(UserError, match=r"has ended.*agentd mcp login hosted.*private chat\.$"):
        whoami()
    servers = configured_servers()
    assert len(servers.problems() + sign_ins().problems()) == 1 and servers.rows()[0]["state"] == "problem"
    sign_in(sign_ins(), "mcp:hosted")
    assert whoami() and not servers.problems() + sign_ins().problems()


def test_a_refusal_that_passes_leaves_no_problem(hosted, whoami):
    sign_in(sign_ins(), "mcp:hosted")
    resource, hosted.resource = hosted.resource, "another"
    with pytest.raises(UserError, match="has ended"):
        whoami()
    hosted.resource = resource
    assert whoami() and not sign_ins().problems()


def test_metadata_for_another_resource_is_refused(hosted):
    hosted.resource = f"{hosted.url}/another"
    with pytest.raises(UserError, match="resource"):
        sign_ins().start("mcp:hosted")
    assert list(hosted.clients) == ["own-client"]


def test_the_next_sign_in_asks_for_the_rights_that_were_lacking(hosted, whoami):
    sign_in(sign_ins(), "mcp:hosted")
    whoami()
    hosted.needed_scope = "write"
    with pytest.raises(UserError, match="more rights"):
        whoami()
    sign_in(sign_ins(), "mcp:hosted")
    assert whoami() and hosted.access[hosted.issued[-1]]["scope"].split() == ["read", "write"]


def test_a_server_that_registers_nobody_takes_the_owners_client(hosted, whoami):
    hosted.registers = False
    with pytest.raises(UserError, match=r"redirect address http://127.0.0.1.*clientId"):
        sign_ins().start("mcp:hosted")
    client = {"clientId": "own-client", "clientSecret": "own-client-secret"}
    configure(Home.find(), hosted={"url": hosted.resource, "auth": "oauth", "oauth": client})
    sign_in(sign_ins(), "mcp:hosted")
    assert whoami()


def test_client_credentials_need_no_sign_in_and_a_token_that_ends_is_replaced(hosted, whoami):
    client = {"grantType": "client_credentials", "clientId": "own-client", "scopes": "read"}
    configure(Home.find(), hosted={"url": hosted.resource, "oauth": client})
    assert "needs a `clientId` and a `clientSecret`" in configured_servers().listing().bad["hosted"]
    configure(Home.find(), hosted={"url": hosted.resource, "oauth": client | {"clientSecret": "own-client-secret"}})
    for count in (1, 2):
        assert whoami() == f"You hold {hosted.issued[count - 1]}"
        hosted.revoke_all()
    assert configured_servers().secrets.redact(hosted.issued[1]) == "[secret OAUTH]"
    with pytest.raises(UserError, match="has no sign-in"):
        sign_ins().start("mcp:hosted")


def test_only_the_server_itself_may_publish_the_metadata_of_another_issuer(hosted, whoami):
    with AuthorizationServer() as other:
        hosted.issuer, other.metadata["issuer"] = other.url, f"{other.url}/oauth"
        with pytest.raises(UserError, match="different issuer"):
            sign_ins().start("mcp:hosted")
    hosted.issuer, hosted.metadata["issuer"] = hosted.url, f"{hosted.url}/oauth"
    sign_in(sign_ins(), "mcp:hosted")
    assert whoami()


def test_a_server_cannot_send_requests_to_a_private_address_that_the_owner_did_not_name(hosted):
    with AuthorizationServer("127.0.0.2") as other:
        hosted.metadata["registration_endpoint"] = f"{other.url}/register"
        with pytest.raises(UserError, match="private address"):
            sign_ins().start("mcp:hosted")
        assert list(other.clients) == ["own-client"]


def test_a_sign_in_from_a_chat_brings_tools_and_instructions_as_outside_text(hosted, world, chat):
    w = world()
    configure(w.home, hosted={"url": hosted.resource})
    w.send("/login hosted", chat)
    w.rig.settle()
    (url,) = re.findall("<(.*)>", w.said(chat)[-1])
    w.send(visit(url), chat)
    w.rig.settle()
    assert w.said(chat)[-1] == "Signed in to mcp:hosted."
    w.model.script(chat, call("mcp_search", query="whoami"), say("Found."))
    with closing(w.app.mcp):
        assert w.ask(chat, chat) == "Found."
    assert INSTRUCTIONS not in w.last.system
    assert w.app.feed.messages(chat)[-1]["outside"] and INSTRUCTIONS in w.last.text
