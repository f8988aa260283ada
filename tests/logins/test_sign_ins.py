"""Signing in at a terminal and in a chat, refreshing, and what becomes of the tokens."""

import json
import re
import stat
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from urllib.request import ProxyHandler, build_opener

import pytest

from agentd.cli.app import execute
from agentd.cli.terminal import History
from agentd.errors import UserError
from agentd.logins.feature import tell_ended
from agentd.loop.intake import Incoming, holds_secret, receive
from agentd.safety.oauth import service
from agentd.safety.oauth.models import SignInNeeded
from agentd.safety.oauth.service import SignIns
from agentd.safety.secrets import Secrets
from agentd.storage.home import Home
from tests.support.scripted.oauth import AuthorizationServer, sign_in, visit

NAME = "mail:me@example.com"
REFRESHER = f"""
import sys
from agentd.safety.oauth.service import SignIns
from agentd.storage.home import Home
print(flush=True)
print(SignIns(Home.find()).token({NAME!r}, rejected=input()))
"""


@pytest.fixture
def server():
    with AuthorizationServer() as server:
        yield server


@pytest.fixture
def sign_ins(tmp_path, monkeypatch, server):
    monkeypatch.setenv("AGENTD_HOME", str(tmp_path / "home"))
    Home.find().create()
    sign_in(sign_ins := SignIns(Home.find()), NAME, server.client())
    return sign_ins


def python(*arguments):
    return subprocess.Popen([sys.executable, *arguments], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def later(monkeypatch, seconds):
    monkeypatch.setattr(service, "_is_past", lambda moment: time.time() + seconds >= moment)


def test_tokens_are_private_and_hidden_even_after_they_are_replaced(sign_ins, server):
    secrets = Secrets(Home.find())
    secrets.redact("")
    sign_ins.token(NAME, rejected=sign_ins.token(NAME))
    values = [*server.issued, *server.refresh, "own-client-secret"]
    assert len(values) == 5 and {secrets.redact(value) for value in values} == {"[secret OAUTH]"}
    assert stat.S_IMODE(sign_ins.store.path.stat().st_mode) == 0o600


def test_processes_that_race_refresh_once(sign_ins, server):
    with ExitStack() as stack:
        racers = [stack.enter_context(python("-c", REFRESHER)) for _ in range(3)]
        for racer in racers:
            racer.stdout.readline()
        for racer in racers:
            print(server.issued[0], file=racer.stdin, flush=True)
        tokens = {racer.stdout.read().strip() for racer in racers}
    assert server.refreshes == 1 and tokens == {server.issued[1]}


def test_a_refresher_that_is_killed_holds_nobody_up(sign_ins, server):
    server.rotates, killed = False, threading.Event()
    with python("-c", REFRESHER) as victim:
        server.before_token = lambda: (victim.kill(), killed.set())
        print(server.issued[0], file=victim.stdin, flush=True)
        assert killed.wait(60)
    server.before_token = lambda: None
    assert sign_ins.token(NAME, rejected=server.issued[0]) in server.issued[1:]


def test_an_answer_with_no_refresh_token_keeps_the_old_one(sign_ins, server):
    server.rotates = False
    for count in (2, 3):
        assert sign_ins.token(NAME, rejected=server.issued[-1]) == server.issued[count - 1]


def test_an_outage_ends_nothing(sign_ins, server, monkeypatch):
    server.is_down = True
    later(monkeypatch, 3500)
    assert sign_ins.token(NAME) == server.issued[0]
    later(monkeypatch, 3700)
    with pytest.raises(ConnectionError, match="503"):
        sign_ins.token(NAME)
    server.is_down = False
    assert sign_ins.token(NAME) == server.issued[1] and not sign_ins.problems()


def test_an_address_works_once_and_in_time_and_a_failure_keeps_the_tokens(sign_ins, server, monkeypatch):
    replaced = visit(sign_ins.start(NAME))
    server.consents = False
    with pytest.raises(UserError, match="access_denied"):
        sign_in(sign_ins, NAME)
    with pytest.raises(UserError, match="No sign-in is waiting"):
        sign_ins.accept(replaced)
    assert sign_ins.token(NAME) == server.issued[0]
    later(monkeypatch, 1900)
    with pytest.raises(UserError, match="over 30 minutes"):
        sign_in(sign_ins, NAME)


def test_a_damaged_file_is_named_and_kept(sign_ins, server):
    sign_ins.store.path.write_text("{half")
    assert "damaged" in sign_ins.problems()[0] and Secrets(Home.find()).redact("text") == "text"
    sign_in(sign_ins, NAME, server.client())
    assert [path.read_text() for path in Home.find().root.glob("replaced-*")] == ["{half"]


@pytest.mark.parametrize("by", ["paste", "browser"])
def test_the_owner_signs_out_and_in_at_a_terminal(sign_ins, server, capsys, by):
    assert execute(["logout", "ME@example.com"]) == 0 and not server.refresh
    with pytest.raises(SignInNeeded, match=f"agentd login {NAME}"):
        sign_ins.token(NAME)
    with python("-m", "agentd", "login", NAME) as login:
        address = visit(login.stdout.readline().strip())
        if by == "paste":
            print(address, file=login.stdin, flush=True)
        else:
            build_opener(ProxyHandler({})).open(address).close()
        assert login.stdout.read() == f"Signed in to {NAME}.\n"
    capsys.readouterr()
    assert execute(["login", "--json"]) == 0
    assert [row["state"] for row in json.loads(capsys.readouterr().out) if row["name"] == NAME] == ["signed in"]


@pytest.mark.parametrize("typed", ["{}", "here: <{}>.", "/login {}"])
def test_an_ended_sign_in_is_told_once_and_renewed_in_a_chat_unseen(world, server, chat, typed):
    w = world(default_chat=chat)
    sign_in(sign_ins := SignIns(w.home), NAME, server.client())
    server.revoke_all()
    for _ in range(2):
        with pytest.raises(SignInNeeded, match="invalid_grant"):
            sign_ins.token(NAME, rejected=server.issued[0])
        tell_ended(w.app, sign_ins)
    (notice,) = w.said(chat)
    assert f"/login {NAME}" in notice and notice in w.app.features.problems() and server.refreshes == 1

    w.send(f"/login {NAME}", chat)
    w.rig.settle()
    (url,) = re.findall("<(.*)>", w.said(chat)[-1])
    message = Incoming(chat, typed.format(address := visit(url)), quoted=url, quotes_me=True)
    assert holds_secret(w.app, message)
    receive(w.app, message)
    w.rig.settle()
    assert w.said(chat)[-1] == f"Signed in to {NAME}." and sign_ins.token(NAME) and not sign_ins.problems()
    assert "used already" in w.send(address.removeprefix("http://"), chat)
    assert not w.model.requests and "code=" not in str(w.app.feed.messages(chat))


def test_the_terminals_history_leaves_the_address_out(tmp_path):
    history = History(tmp_path / "history")
    for line in ("hello", "http://127.0.0.1:1455/auth/callback?code=abc&state=def"):
        history.append_string(line)
    assert list(history.load_history_strings()) == ["hello"]


def test_a_group_gets_no_link(world, server, chat):
    w = world()
    sign_in(SignIns(w.home), NAME, server.client())
    for _ in range(2):
        receive(w.app, Incoming(chat, f"/login {NAME}", private=False))
        w.rig.settle()
        assert "private chat" in w.said(chat)[-1]
    assert server.url not in str(w.said(chat))
