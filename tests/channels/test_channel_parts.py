"""What would take a daemon too long to show: deaf connections, leases and codes. Also set-up, and a new channel."""

import asyncio
import re
import subprocess
import sys
import time
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from agentd.channels import access as roster
from agentd.channels import feature as channels
from agentd.channels import listener
from agentd.channels.adapter import Message
from agentd.channels.arrivals import Arrivals
from agentd.channels.links import Links
from agentd.channels.slack import adapter as slack
from agentd.channels.slack import socket as slack_socket
from agentd.channels.telegram import adapter as telegram
from agentd.cli.wizard import channels as wizard
from agentd.errors import UserError
from agentd.service import build
from agentd.storage import config
from agentd.storage.config import Settings
from agentd.storage.home import PACKAGE, Home
from tests.support.harness import until
from tests.support.rig import Rig
from tests.support.scripted.slack import ScriptedSlack
from tests.support.scripted.telegram import ScriptedTelegram


@pytest.fixture
def gateways(redis, tmp_path, monkeypatch):
    """Makes apps on one Redis."""
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(listener, "CHECK_SECONDS", 0.02)
    (home := Home(tmp_path)).create()
    redis.flushall()
    url = f"unix://{redis.connection_pool.connection_kwargs['path']}"
    return lambda **options: build.build(home, Settings(redis_url=url, **options))


@pytest.fixture
def bot_api():
    with ScriptedTelegram() as server:
        server.settings = {"token": server.token, "api_url": server.url, "owners": "1"}
        yield server


@pytest.fixture
def web_api():
    with ScriptedSlack() as server:
        tokens = {"bot_token": server.bot_token, "app_token": server.app_token}
        server.settings = tokens | {"api_url": f"{server.url}/api", "owners": "U1"}
        yield server


@asynccontextmanager
async def listening(app, channel, gateway="one"):
    app.engine.query("ZADD", "alive:gateway", time.time() + 999, gateway)
    its = listener.Listener(app, app.part(Links)[channel])
    task = asyncio.create_task(its.serve(gateway))
    yield its
    task.cancel()


async def eventually(condition):
    return await asyncio.to_thread(until, condition)


def stored(app, conversation):
    return [message["text"] for message in app.feed.messages(conversation)]


@pytest.mark.parametrize(
    ("name", "chat", "fault"), [("telegram", 1, "deaf"), ("slack", "D1", "deaf"), ("slack", "D1", "mute")]
)
def test_a_deaf_connection_is_a_fault_until_it_is_reopened(gateways, request, monkeypatch, name, chat, fault):
    monkeypatch.setattr(telegram, "POLL_SECONDS", 0.1)
    monkeypatch.setattr(telegram, "GRACE_SECONDS", 0.3)
    monkeypatch.setattr(*((slack, "READ_BACK_SECONDS") if fault == "mute" else (slack_socket, "DEAF_SECONDS")), 1)
    monkeypatch.setattr(slack_socket, "PING_SECONDS", 0.1)
    server = request.getfixturevalue("bot_api" if name == "telegram" else "web_api")
    app = gateways(**{name: server.settings})

    async def scenario():
        async with listening(app, name) as its:
            await eventually(lambda: not its.faults())
            first = server.write(chat, "before")
            await eventually(lambda: first.confirmed)
            setattr(server, fault, True)
            server.write(chat, "meanwhile")
            assert name.title() in (await eventually(its.faults))[0]
            setattr(server, fault, False)
            await eventually(lambda: not its.faults())
            last = server.write(chat, "after")
            await eventually(lambda: last.confirmed and len(stored(app, f"{name}:{chat}")) == 3)

    asyncio.run(scenario())
    assert sorted(stored(app, f"{name}:{chat}")) == ["after", "before", "meanwhile"]


def test_slack_asking_for_a_new_connection_is_no_fault(gateways, web_api, caplog):
    async def scenario():
        async with listening(gateways(slack=web_api.settings), "slack") as its:
            await eventually(lambda: web_api.sockets and not its.faults())
            web_api.refresh()
            await eventually(lambda: web_api.opened == 2)

    asyncio.run(scenario())
    assert "Not receiving" not in caplog.text


def test_a_second_gateway_stands_by_and_takes_over_from_one_that_is_silent(gateways, bot_api):
    first, second = (gateways(telegram=bot_api.settings) for _ in range(2))

    def calls(method):
        return sum(each.method == method for each in bot_api.calls)

    async def scenario():
        async with listening(first, "telegram", "one") as old:
            await eventually(lambda: not old.faults())
            async with listening(second, "telegram", "two") as new:
                await asyncio.sleep(0.3)
                assert (calls("getMe"), bot_api.conflicts, new.faults()) == (1, 0, [])
                first.engine.query("ZADD", "alive:gateway", time.time() - 2, "one")
                await eventually(lambda: not new.trouble and old.trouble == listener.CONNECTING)
                first.engine.query("ZADD", "alive:gateway", time.time() + 999, "one")
                update = bot_api.write(1, "hello")
                await eventually(lambda: update.confirmed)
                assert first.engine.query("HGET", "listener:telegram", "holder") == "two"

    asyncio.run(scenario())
    assert stored(first, "telegram:1") == ["hello"]


def test_pairing_codes_are_few_and_expire(gateways, monkeypatch):
    app = gateways()
    known = app.part(roster.ChannelAccess)

    def write(user, id="1"):
        return app.part(Arrivals).accept("telegram", Message(id=id, address=user, user=user, name="X", text="hi"))[1]

    answers = [write(str(user)) for user in range(30)]
    assert len(list(filter(None, answers))) == roster.MAX_CODES
    assert not write("0", id="2")
    later = time.time() + roster.CODE_MINUTES * 60 + 1
    monkeypatch.setattr(roster, "time", SimpleNamespace(time=lambda: later))
    with pytest.raises(UserError, match="expired"):
        known.pair(re.search(r"pair (\w+)", answers[0])[1])
    assert write("29", id="2")
    assert not known.owners() and not app.engine.runs()


def test_the_channel_in_the_docs_works(gateways, redis, tmp_path, monkeypatch):
    example = re.search(r"```python\n(.*?)```", (PACKAGE.parent / "docs/channels.md").read_text(), re.DOTALL)[1]
    (tmp_path / "folder_channel.py").write_text(example)
    monkeypatch.syspath_prepend(tmp_path)
    app = gateways()
    channels.add(app, "folder", "folder_channel:Folder", owners=["me"])
    rig = Rig(redis, app)
    (tmp_path / "1.in").write_text("/model")

    async def scenario():
        task = asyncio.create_task(app.services["gateway"][-1]())
        await eventually(lambda: rig.settle() or (tmp_path / "replies.txt").exists())
        task.cancel()

    asyncio.run(scenario())
    assert "The model is" in (tmp_path / "replies.txt").read_text()


def test_a_channel_that_is_off_is_never_imported(tmp_path):
    program = """
import asyncio, sys
from agentd.channels.links import Links
from agentd.cli import app, wizard
from agentd.storage.config import Settings
from agentd.storage.home import Home
from agentd.service import supervisor, wiring

def loaded():
    print([name for name in ("telegram", "telegramify_markdown", "slack_sdk") if name in sys.modules])

app = build.build(Home.find(), Settings(slack={"bot_token": "xoxb-unused"}))
loaded()
for link in app.part(Links).values():
    asyncio.run(link.open())
loaded()
"""
    environment = {"AGENTD_HOME": str(tmp_path), "PYTHONPATH": str(PACKAGE.parent)}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["[]", "['slack_sdk']"], done.stderr


def test_setup_checks_each_token_and_prints_the_manifest(tmp_path, bot_api, web_api, monkeypatch, capfd):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    (home := Home(tmp_path)).create()
    config.save(home, {"telegram.api_url": bot_api.url, "slack.api_url": f"{web_api.url}/api/"})
    typed = ["Telegram", "1:wrong", "two words", f' "{bot_api.token}" ']
    typed += ["slack", web_api.app_token, web_api.bot_token, web_api.bot_token, "xapp-wrong"]
    typed += [web_api.bot_token, web_api.app_token, ""]
    monkeypatch.setattr(wizard.typer, "prompt", lambda *_, **__: typed.pop(0))
    wizard.run(home, interactive=True)
    said, saved = capfd.readouterr().err, config.load(home)
    for part in ("Telegram refuses", "t.me/agent_bot", "socket_mode_enabled", "starts with xoxb-", "invalid_auth"):
        assert part in said
    assert bot_api.token not in said
    assert (saved.telegram.token, saved.slack.app_token) == (bot_api.token, web_api.app_token)
