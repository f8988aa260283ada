"""What is particular to Discord, with the real library and no daemon."""

import asyncio
import re
import socket

import pytest
from discord.gateway import KeepAliveHandler
from hypothesis import given, settings
from hypothesis import strategies as st

from agentd.channels.discord import SPEC, gateway, receiver, text
from agentd.errors import UserError
from agentd.storage import extras, network
from tests.channels.test_channel_parts import eventually, gateways, listening, stored  # noqa: F401
from tests.support.scripted.discord import BOT, ROLE, ScriptedDiscord


@pytest.fixture
def server(monkeypatch):
    """Also refuses to look up any other host."""
    asked, resolve = [], socket.getaddrinfo

    def only_loopback(host, *rest, **options):
        if host != "127.0.0.1":
            asked.append(host)
            raise OSError(f"{host} is not the scripted server")
        return resolve(host, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    with ScriptedDiscord(limits=False) as server:
        server.chat = server.direct("1")
        yield server
    assert not (asked or server.refused)


@pytest.fixture
def app(gateways, server):  # noqa: F811
    return gateways(discord=server.settings | {"owners": "1"})


def run(app, scenario):
    async def main():
        async with listening(app) as listener:
            await eventually(lambda: not listener.error)
            await scenario(listener)
        await listener.link.channel.client.http.close()

    asyncio.run(main())


async def arrives(app, server, words):
    server.write(server.chat, words)
    await eventually(lambda: words in stored(app, f"discord:{server.chat}"))


def test_a_missing_intent_is_named_once_and_private_chats_still_work(gateways, server):  # noqa: F811
    server.has_intent = False
    for words in ("first start", "second start"):
        app = gateways(discord=server.settings | {"owners": "1"})
        run(app, lambda _, app=app, words=words: arrives(app, server, words))
    notices = [each for name in app.chats.names() for each in stored(app, name)]
    assert sum("switch on Message Content Intent" in each for each in notices) == 1
    assert server.gateway.identified == 2


def test_slash_commands_are_registered_once_and_their_argument_is_not_echoed(app, gateways, server):  # noqa: F811
    async def scenario(_):
        await eventually(lambda: server.commands)
        server.slash(server.chat, "secret WEATHER_KEY hunter2-hunter2")
        await eventually(lambda: server.whispers)

    run(app, scenario)
    run(gateways(discord=server.settings | {"owners": "1"}), lambda _: arrives(app, server, "again"))
    assert app.secrets.get("WEATHER_KEY") == "hunter2-hunter2"
    assert server.whispers == [("1", "`/secret`")]
    assert [call.method for call in server.calls].count("set_commands") == 1


@pytest.mark.parametrize("has_session", [True, False])
def test_a_new_connection_brings_what_was_missed_and_is_no_fault(app, server, caplog, has_session):
    async def scenario(_):
        await arrives(app, server, "before")
        server.gateway.session = server.gateway.session if has_session else None
        server.gateway.ask_to_reconnect()
        await arrives(app, server, "between")

    run(app, scenario)
    assert (server.gateway.identified, server.gateway.resumed) == ((1, 1) if has_session else (2, 0))
    assert "Not receiving" not in caplog.text


@pytest.mark.parametrize("fault", ["deaf", "mute"])
def test_a_dead_connection_is_noticed_and_loses_nothing(app, server, monkeypatch, caplog, fault):
    monkeypatch.setattr(*((gateway, "SILENCE_TIMEOUT") if fault == "deaf" else (receiver, "READ_BACK_SECONDS")), 0.2)

    async def scenario(_):
        await arrives(app, server, "before")
        setattr(server, fault, True)
        for number in range(receiver.PAGE_SIZE if fault == "mute" else 0):
            server.write(server.chat, f"Somebody joined {number}", type=7)
        server.write(server.chat, "unheard")
        await eventually(lambda: "Not receiving" in caplog.text)
        setattr(server, fault, False)
        await eventually(lambda: "unheard" in stored(app, f"discord:{server.chat}"))

    run(app, scenario)


def test_a_quiet_connection_is_not_logged_as_slow(app, server, monkeypatch, caplog):
    answered, ack = [], KeepAliveHandler.ack

    def ack_long_after_the_library_s_heartbeat(handler):
        handler._last_send -= 20
        answered.append(ack(handler))

    monkeypatch.setattr(KeepAliveHandler, "ack", ack_long_after_the_library_s_heartbeat)
    monkeypatch.setattr(gateway, "SILENCE_TIMEOUT", 0.2)
    run(app, lambda _: eventually(lambda: len(answered) > 1))
    assert "keep up" not in caplog.text


def test_an_edit_counts_only_if_it_changed_the_words(app, server):
    async def scenario(_):
        written = server.write(server.chat, "Oslo")
        server.edit(written, "Oslo")
        await arrives(app, server, "between")
        server.edit(written, "Bergen")
        await arrives(app, server, "after")

    run(app, scenario)
    assert stored(app, f"discord:{server.chat}") == [
        "Oslo",
        "between",
        "(Correcting an earlier message) Bergen",
        "after",
    ]


def test_a_reply_to_the_bot_or_a_mention_of_its_role_addresses_it(app, server):
    async def scenario(_):
        server.write(group, "/group allow", "1")
        server.write(group, "not for the bot", "1")
        server.write(group, f"<@&{ROLE}> by role", "1")
        server.write(group, "by reply", "1", type=19, referenced_message={"author": BOT, "content": "Hello"})
        await arrives(app, server, "after")

    group = server.channel()
    run(app, scenario)
    said = "\n".join(stored(app, f"discord:{group}"))
    assert ("by role" in said, "by reply" in said, "not for the bot" in said) == (True, True, False)


@pytest.mark.parametrize("fault", ["token", "sessions", "install"])
def test_what_keeps_it_from_connecting_is_named(gateways, server, monkeypatch, fault):  # noqa: F811
    def offline(extra):
        raise UserError(f"Could not install {extra}.")

    async def main():
        async with listening(app) as listener:
            await eventually(lambda: expected in "".join(listener.faults()))
        if fault != "install":
            await listener.link.channel.client.http.close()

    expected = {"token": "refuses the token", "sessions": "used up", "install": "Could not install discord"}[fault]
    app = gateways(discord=server.settings | ({"token": "wrong"} if fault == "token" else {}))
    server.sessions_left = 1 if fault == "sessions" else 1000
    if fault == "install":
        monkeypatch.setattr(extras, "ensure", offline)
    asyncio.run(main())
    assert not server.gateway.identified


def test_setup_names_the_bot_its_invitation_and_a_missing_intent(server):
    server.has_intent = False
    said = SPEC.setup.check(SPEC.settings(**server.settings))
    assert re.search(rf"@agentd.*client_id={BOT['id']}.*\n.*Message Content Intent", said)
    with pytest.raises(UserError, match="refuses the token"):
        SPEC.setup.check(SPEC.settings(**server.settings | {"token": "wrong"}))


def test_requests_go_to_the_owners_proxy(server, monkeypatch):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        monkeypatch.setattr(network, "proxy_for", lambda url: f"socks5://127.0.0.1:{unused.getsockname()[1]}")
        with pytest.raises(UserError, match=r"The proxy 127\.0\.0\.1:\d+ failed"):
            SPEC.setup.check(SPEC.settings(**server.settings))
    assert not server.calls


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["```\n", "- ", "> ", "\n", "x|y\n-|-\n", "word " * 300, "😀" * 999, "z" * 2100, "`"])))
def test_parts_fit_and_lose_no_words(pieces):
    parts = text.split(markdown := "".join(pieces))
    assert all(part.strip() and text.length(part) <= text.MAX_LENGTH for part in parts)
    assert re.findall("[wz😀]", "".join(parts)) == re.findall("[wz😀]", markdown)
