"""The whole app in the test's own process, with a scripted model."""

import subprocess
from contextlib import contextmanager

import pytest
from redis import Redis

from agentd.loop import epochs
from agentd.loop.intake import Incoming, receive
from agentd.service import build
from agentd.service.private_redis import program
from agentd.storage.home import Home
from tests.support.harness import unique, until
from tests.support.rig import Rig
from tests.support.scripted.model import call, say


def is_summary(request):
    return "You write the summary" in request.system


def is_clean_view(request):
    return "This is a planning step" in request.last


@contextmanager
def bare_redis(folder):
    command = [program(), "--port", "0", "--unixsocket", "r.sock", "--save", ""]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as server:
        try:
            until((folder / "r.sock").exists)
            yield Redis(unix_socket_path=str(folder / "r.sock"), decode_responses=True, protocol=2)
        finally:
            server.kill()


class World:
    def __init__(self, redis, folder, model, /, **options):
        self.model = model
        self.home = Home(folder / unique("home"))
        self.home.create()
        url = f"unix://{redis.connection_pool.connection_kwargs['path']}"
        self.app = build.build(self.home, build.SETTINGS(redis_url=url, timezone="UTC", **options))
        self.rig = Rig(redis, self.app)
        model.when(is_summary, say("The story so far."))

    def send(self, text, chat="main"):
        return receive(self.app, Incoming(chat, text)).reply

    def ask(self, text, chat="main"):
        self.send(text, chat)
        until(lambda: self.rig.settle() or not self.app.engine.query("EXISTS", f"line:chat:{chat}"))
        return self.said(chat)[-1]

    def said(self, chat="main"):
        return [message["text"] for message in self.app.feed.messages(chat) if message["role"] == "assistant"]

    def wake(self, chat):
        with self.app.engine.batch() as tx:
            self.app.chats.wake(tx, chat, "Time for your rounds.")
        self.rig.settle()

    def ask_cold(self, text):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(epochs, "CACHE_SECONDS", -1)
            return self.ask(text)

    def file(self, name, text):
        (self.home.workspace / name).parent.mkdir(exist_ok=True)
        (self.home.workspace / name).write_text(text)
        return call("read", path=name)

    @property
    def last(self):
        return self.model.requests[-1]
