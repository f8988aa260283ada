"""What would take a daemon too long to show: deaf connections, leases and codes. Also set-up, and a new channel."""

import asyncio
import re
import shutil
import subprocess
import sys
import time
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from agentd.channels import listener, service, store
from agentd.channels.adapter import Message
from agentd.channels.arrivals import Arrivals
from agentd.channels.links import Links
from agentd.channels.slack import adapter as slack
from agentd.channels.slack import socket as slack_socket
from agentd.channels.telegram import adapter as telegram
from agentd.cli.wizard import channels as wizard
from agentd.durable.presence import Presence
from agentd.errors import UserError
from agentd.service import build
from agentd.storage.home import PACKAGE, Home
from tests.support.harness import until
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
    return lambda **options: build.build(home, build.SETTINGS(redis_url=url, **options))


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


def listener_of(app):
    owners = (getattr(daemon.run, "__self__", None) for daemon in app.features.daemons)
    return next(each for each in owners if isinstance(each, listener.Listener))


@asynccontextmanager
async def listening(app, gateway="one"):
    """The listener of the one channel that is on."""
    Presence(app.engine).beat("gateway", gateway, 999)
    its = listener_of(app)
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
    monkeypatch.setattr(*((slack, "READ_BACK_SECONDS") if fault == "mute" else (slack_socket, "PONG_TIMEOUT")), 1)
    monkeypatch.setattr(slack_socket, "PING_SECONDS", 0.1)
    monkeypatch.setattr("agentd.channels.listener.backoff", lambda since: 1)  # the fault lasts long enough to be seen
    server = request.getfixturevalue("bot_api" if name == "telegram" else "web_api")
    app = gateways(**{name: server.settings})

    async def scenario():
        async with listening(app) as its:
            await eventually(lambda: not its.faults())
            first = server.write(chat, "before")
            await eventually(lambda: first.confirmed)
            if fault == "mute":  # the first reading back expects news, so wait for the second to begin
                await eventually(lambda: sum(each.method == "auth.test" for each in server.calls) >= 3)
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
        async with listening(gateways(slack=web_api.settings)) as its:
            await eventually(lambda: web_api.sockets and not its.faults())
            web_api.refresh()
            await eventually(lambda: web_api.opened == 2)

    asyncio.run(scenario())
    assert "Not receiving" not in caplog.text


def test_a_second_gateway_stands_by_and_takes_over_from_one_that_is_silent(gateways, bot_api, monkeypatch):
    attempts, take_lease = [], listener.Listener._take_lease
    monkeypatch.setattr(listener.Listener, "_take_lease", lambda its: attempts.append(its.gateway) or take_lease(its))
    first, second = (gateways(telegram=bot_api.settings) for _ in range(2))

    def calls(method):
        return sum(each.method == method for each in bot_api.calls)

    async def scenario():
        async with listening(first, "one") as old:
            await eventually(lambda: not old.faults())
            async with listening(second, "two") as new:
                await eventually(lambda: attempts.count("two") >= 3)
                assert (calls("getMe"), bot_api.conflicts, new.faults()) == (1, 0, [])
                Presence(first.engine).beat("gateway", "one", -2)
                await eventually(lambda: not new.error and old.error == listener.CONNECTING)
                Presence(first.engine).beat("gateway", "one", 999)
                update = bot_api.write(1, "hello")
                await eventually(lambda: update.confirmed)
                assert first.engine.query("HGET", "listener:telegram", "holder") == "two"

    asyncio.run(scenario())
    assert stored(first, "telegram:1") == ["hello"]


def test_pairing_codes_are_few_and_expire(gateways, monkeypatch):
    app = gateways()
    known = app.channels

    def write(user, id="1"):
        return Arrivals(app, known, Links()).accept(
            "telegram", Message(id=id, address=user, user=user, name="X", text="hi")
        )[1]

    answers = [write(str(user)) for user in range(30)]
    assert len(list(filter(None, answers))) == service.MAX_CODES
    assert not write("0", id="2")
    later = time.time() + service.CODE_MINUTES * 60 + 1
    monkeypatch.setattr(store, "time", SimpleNamespace(time=lambda: later))
    with pytest.raises(UserError, match="expired"):
        known.pair(re.search(r"pair (\w+)", answers[0])[1])
    assert write("29", id="2")
    assert not known.owners() and not app.engine.runs()


@pytest.mark.parametrize("wrong_now", [True, False], ids=["still ahead", "corrected"])
def test_slack_reads_back_although_the_clock_was_ahead(gateways, web_api, monkeypatch, wrong_now):
    app, tomorrow = gateways(slack=web_api.settings), time.time() + 86400

    async def scenario():
        async with listening(app) as its:
            await eventually(lambda: not its.faults())
            first = web_api.write("D1", "before")
            await eventually(lambda: first.confirmed)
            if wrong_now:
                monkeypatch.setattr(slack, "time", SimpleNamespace(time=lambda: tomorrow))
            for text in ("one", "two"):
                web_api.mute = True
                web_api.write("D1", text)
                if not wrong_now:
                    app.engine.query("SET", "slack:read-until", tomorrow)
                await its.link.channel._read_back(its)
                await eventually(lambda text=text: text in stored(app, "slack:D1"))
                assert float(app.engine.query("GET", "slack:read-until")) <= time.time()

    asyncio.run(scenario())


ADDED_CHANNEL = """
import asyncio, os
from agentd.errors import UserError
from agentd.service import build
from agentd.service.backup import scrubbing
from agentd.storage import config
from agentd.storage.home import Home
from tests.support import reference
from tests.support.harness import until
from tests.support.rig import Rig

home = Home.find()
app = build.build(home, build.load_settings(home))
assert app.secrets.redact("It is sesame-42.") == "It is [secret AGENTD_FOLDER__PHRASE]."
assert "sesame" not in scrubbing.settings(home.config.read_text(), False, [])
assert "AGENTD_FOLDER__ENABLED" in reference.settings_page()
rig = Rig(app.engine.redis, app)

async def converse():
    serve = next(each.run for each in app.features.daemons if getattr(each.run, "__qualname__", "") == "Listener.serve")
    task = asyncio.create_task(serve())
    await asyncio.to_thread(until, lambda: rig.settle() or (home.root / "replies.txt").exists())
    task.cancel()

asyncio.run(converse())
os.environ["AGENTD_FOLDER__ENABLE"] = "1"
try:
    build.load_settings(home)
except UserError as error:
    print(error)
"""


def test_the_channel_in_the_docs_takes_its_folder_and_one_line(gateways, tmp_path, tmp_path_factory):
    docs = (PACKAGE.parent / "docs/channels.md").read_text()
    adapter, declaration, settings = re.findall(r"```(?:python|toml)\n(.*?)```", docs, re.DOTALL)
    package = shutil.copytree(PACKAGE, tmp_path_factory.mktemp("source") / "agentd")
    (folder := package / "channels/folder").mkdir()
    (folder / "adapter.py").write_text(adapter)
    declaration = declaration.replace("import setting", "import secret, setting")
    (folder / "__init__.py").write_text(
        declaration.replace("    enabled:", '    phrase: str | None = secret("x")\n    enabled:')
    )
    wiring = package / "service/build.py"
    wiring.write_text(
        wiring.read_text()
        .replace("import discord,", "import folder, discord,")
        .replace("(telegram.SPEC,", "(folder.SPEC, telegram.SPEC,")
    )
    (tmp_path / "config.toml").write_text(f'{settings}phrase = "sesame-42"\n')
    (tmp_path / "1.in").write_text("/model")
    environment = {"AGENTD_HOME": str(tmp_path), "AGENTD_REDIS_URL": gateways().settings.redis_url}
    environment["PYTHONPATH"] = f"{package.parent}:{PACKAGE.parent}"
    done = subprocess.run([sys.executable, "-P", "-c", ADDED_CHANNEL], env=environment, capture_output=True, text=True)
    assert "Did you mean AGENTD_FOLDER__ENABLED?" in done.stdout, done.stderr
    assert "The model is" in (tmp_path / "replies.txt").read_text()


def test_a_channel_that_is_off_is_never_imported(tmp_path):
    program = """
import asyncio, sys
from agentd.cli import app
from agentd.cli.wizard import channels
from agentd.service import build, supervisor
from agentd.storage import config
from agentd.storage.home import Home

def loaded():
    libraries = "telegram", "telegramify_markdown", "slack_sdk", "discord", "websockets"
    print([name for name in libraries if name in sys.modules])

app = build.build(Home.find(), build.SETTINGS(slack={"bot_token": "xoxb-unused"}))
loaded()
for daemon in app.features.daemons:
    if getattr(daemon.run, "__qualname__", "") == "Listener.serve":
        asyncio.run(daemon.run.__self__.link.open())
loaded()
"""
    environment = {"AGENTD_HOME": str(tmp_path), "PYTHONPATH": str(PACKAGE.parent)}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["[]", "['slack_sdk', 'websockets']"], done.stderr


def test_setup_checks_each_token_and_prints_the_manifest(tmp_path, bot_api, web_api, monkeypatch, capfd):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    (home := Home(tmp_path)).create()
    build.save_settings(home, {"telegram.api_url": bot_api.url, "slack.api_url": f"{web_api.url}/api/"})
    typed = ["Telegram", "1:wrong", "two words", f' "{bot_api.token}" ']
    typed += ["slack", web_api.app_token, web_api.bot_token, web_api.bot_token, "xapp-wrong"]
    typed += [web_api.bot_token, web_api.app_token, ""]
    monkeypatch.setattr(wizard.typer, "prompt", lambda *_, **__: typed.pop(0))
    wizard.run(home, interactive=True)
    said, saved = capfd.readouterr().err, build.load_settings(home)
    for part in ("Telegram refuses", "t.me/agent_bot", "socket_mode_enabled", "starts with xoxb-", "invalid_auth"):
        assert part in said
    assert bot_api.token not in said
    assert (saved.telegram.token, saved.slack.app_token) == (bot_api.token, web_api.app_token)
