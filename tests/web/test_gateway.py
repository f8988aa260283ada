"""What clients without a token can do to the gateway, and what clients without a `user` leave behind."""

import asyncio
import json
import select
import socket
import threading
from contextlib import ExitStack, suppress
from hmac import digest

import pytest
from starlette.testclient import TestClient

from agentd.loop import temporary
from agentd.loop.intake import receive
from agentd.loop.maintenance import Maintenance
from agentd.service import build, doctor
from agentd.service.listener import listen
from agentd.storage.config import Settings
from agentd.web import limits, serving
from agentd.web.routes.openai import Completion
from agentd.web.server import application
from tests.support.harness import until
from tests.support.scripted.model import say

STALLED_POST = b"POST /hooks/x HTTP/1.1\r\nHost: a\r\nContent-Length: 1999999\r\n\r\n"


class Gateway:
    def __init__(self, app, listener, stack):
        self.app, self.address, self.stack = app, listener.getsockname(), stack
        self.bearer = f"Authorization: Bearer {app.token}\r\n".encode()

    def open(self, sent=b""):
        connection = self.stack.enter_context(socket.create_connection(self.address, 20))
        with suppress(ConnectionError):
            connection.sendall(sent)
        return connection

    def ask(self, headers=b""):
        return status_on(self.open(b"GET /v1/models HTTP/1.1\r\nHost: a\r\n" + self.bearer + headers + b"\r\n"))

    def begin_message(self):
        """The owner's request, once the gateway waits for its body."""
        head = b"POST /api/conversations/a/messages HTTP/1.1\r\nContent-Length: 17\r\nExpect: 100-continue\r\n"
        connection = self.open(head + self.bearer + b"\r\n")
        assert status_on(connection) == 100
        return connection


def status_on(connection):
    with suppress(ConnectionError):
        return int(connection.recv(4096)[9:12] or 0)
    return 0


def still_open(connections):
    ended = select.poll()
    for connection in connections:
        ended.register(connection, select.POLLRDHUP)
    return len(connections) - len(ended.poll(0))


@pytest.fixture
def gateway(world):
    app, stop = world().app, threading.Event()
    listener = listen(Settings(http={"port": 0}))

    async def serve():
        serving_task = asyncio.create_task(serving.Server(application(app)).serve([listener]))
        await asyncio.to_thread(stop.wait)
        serving_task.cancel()

    (thread := threading.Thread(target=asyncio.run, args=[serve()])).start()
    with listener:
        with ExitStack() as stack:
            yield Gateway(app, listener, stack)
        until(lambda: not limits.BoundedProtocol.oldest_first)
        stop.set()
        thread.join()


def test_headers_are_bounded(gateway):
    assert gateway.ask(b"Cookie: " + b"a" * 30_000 + b"\r\n") == 200
    assert gateway.ask(b"Cookie: " + b"a" * 70_000 + b"\r\n") == 431
    assert gateway.ask(b"A: b\r\n" * 200) == 400
    endless = gateway.open(b"GET / HTTP/1.1\r\nCookie: " + b"a" * 5_000_000)
    until(lambda: not still_open([endless]))


def test_strangers_who_stall_are_dropped_and_the_owner_gets_in(gateway, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ANONYMOUS_CONNECTIONS", 20)
    upload = gateway.begin_message()
    stalled = [gateway.open(sent) for sent in (b"", b"GET / HT", STALLED_POST) * 20]
    until(lambda: still_open(stalled) <= 20, 10)
    assert gateway.ask() == 200
    upload.sendall(b'{"text": "/help"}')
    assert status_on(upload) == 202


def test_stalled_bodies_share_one_budget(gateway):
    stalled = [gateway.open(STALLED_POST + bytes(1_900_000)) for _ in range(20)]
    until(lambda: still_open(stalled) == limits.MAX_ANONYMOUS_BYTES // 1_900_000, 10)
    assert gateway.ask() == 200


def test_a_request_must_arrive_in_time_but_an_answer_may_take_long(gateway, monkeypatch):
    monkeypatch.setattr(limits, "READ_TIMEOUT", 0.5)
    events = gateway.open(b"GET /api/conversations/a/events HTTP/1.1\r\n" + gateway.bearer + b"\r\n")
    assert status_on(events) == 200
    stalled = [gateway.open(), gateway.open(b"GET / HT"), gateway.open(STALLED_POST), gateway.begin_message()]
    until(lambda: not still_open(stalled), 10)
    assert still_open([events])


@pytest.mark.parametrize("content", ["", " \r\n", "\ufeff"])
def test_an_empty_token_file_lets_nobody_in_and_is_renewed(world, content):
    world = world()
    world.home.token.write_text(content)
    client = TestClient(application(build.build(world.home, world.app.settings)))
    for header in ("Bearer None", "Bearer ", "Bearer"):
        assert client.get("/v1/models", headers={"Authorization": header}).status_code == 401
        assert client.post("/hooks/x", headers={"Authorization": header}).status_code == 401
    findings = doctor.examine(world.home, call_model=False)
    assert next(found.state for found in findings if found.check in ("token", "disk")) == "failed"
    world.home.create()
    assert len(world.home.token.read_text()) == 48


def test_a_blank_hook_secret_signs_nothing(world):
    world = world()
    world.home.secrets.write_text(json.dumps({"WEBHOOK_x": " "}))
    headers = {"X-Hub-Signature-256": digest(b" ", b"{}", "sha256").hex()}
    assert TestClient(application(world.app)).post("/hooks/x", content=b"{}", headers=headers).status_code == 401


@pytest.mark.parametrize("text", ["Where do quokkas live?", "/help"])
def test_a_request_without_a_user_is_not_recalled_and_leaves_nothing(world, text):
    world = world()
    app = world.app
    message = Completion(messages=[{"role": "user", "content": text}]).incoming(app)
    name = message.conversation
    world.model.script("quokkas", say("Quokkas live in Australia."))
    receive(app, message)
    until(lambda: world.rig.settle() or world.said(name))
    assert not app.memory.search("quokkas help").notes

    Maintenance(app).park_idle(after=0)
    world.rig.settle()
    app.engine.sweep(0, 0)
    redis = app.engine.redis
    assert not [key for key in redis.keys(f"*{name}*") if redis.ttl(key) == -1]
    assert name not in (*app.chats.names(), *redis.zrange("unparked", 0, -1))
    assert not world.home.conversation(name).exists()


def test_a_reminder_set_without_a_user_reaches_the_default_chat(world):
    world = world()
    with world.app.engine.batch() as tx:
        world.app.chats.notify(tx, temporary.new_name(), "Water the basil.", "")
    assert world.said() == ["Water the basil."]
