"""A real daemon in a home of its own, talking to a scripted model."""

import http.client
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from unittest import mock
from urllib.parse import quote, urlsplit

import psutil

from agentd.storage.home import Home
from tests.support.scripted.model import ScriptedModel

AGENTD = str(Path(sys.executable).with_name("agentd"))
WAIT_TIMEOUT = 40


def unique(prefix="x"):
    """A conversation name or marker that no other test uses."""
    return f"{prefix}-{os.urandom(4).hex()}"


def until(condition, timeout=WAIT_TIMEOUT, what=None):
    """The first true value of `condition()`."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < timeout, f"Timed out waiting for {what or condition}"
        time.sleep(min(0.01 + waited / 20, 0.05))  # looking takes CPU from what is looked for
    return value


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE or not process.is_running()
    except psutil.NoSuchProcess:
        return True


class Daemon:
    def __init__(self, folder, model=None):
        self.model = model or ScriptedModel().start()
        self.home = Home(Path(folder).resolve() / "home")
        foreign = ("AGENTD_", "ANTHROPIC_", "OPENAI_")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(foreign)} | {
            "AGENTD_HOME": str(self.home.root),
            "AGENTD_HTTP__PORT": "0",
            "AGENTD_TIMEZONE": "UTC",
            "ANTHROPIC_API_KEY": self.model.key,
            "ANTHROPIC_BASE_URL": self.model.url,
            "OPENAI_API_KEY": self.model.key,
            "OPENAI_BASE_URL": f"{self.model.url}/v1",
            "OLLAMA_HOST": self.model.url,
            "NO_PROXY": "127.0.0.1,localhost",
        }
        self.process = None

    def start(self, wait=True, **env):
        """`env` adds variables, for this start and later ones."""
        self.env |= env
        self.home.address.unlink(missing_ok=True)
        with self.home.root.with_name("stderr").open("a") as stderr:
            self.process = subprocess.Popen([AGENTD, "run"], env=self.env, stderr=stderr, start_new_session=True)
        if wait:
            until(self._is_up, what="a healthy daemon")
        return self

    def _is_up(self):
        assert self.process.poll() is None, self.home.root.with_name("stderr").read_text()
        return self.healthy()

    def healthy(self):
        with suppress(OSError, http.client.HTTPException):
            return self.http("GET", "/health")[0] == 200

    def stop(self):
        """Also ends a daemon that a command started in this home."""
        if self.process and self.process.poll() is None:
            self.process.terminate()
            self.process.wait(20)
        elif self.home.pid.exists():
            self.cli("stop")

    def close(self):
        self.stop()
        self.model.stop()

    def child(self, name):
        """The process of `redis`, `gateway`, `worker` or `sidecar`, which is started if no function has run yet."""
        if name == "sidecar":
            self.child("gateway")  # by then the supervisor takes the signal
            self.process.send_signal(signal.SIGUSR2)

        def find():
            for child in psutil.Process(self.process.pid).children():
                with suppress(psutil.NoSuchProcess):
                    if name in child.name() and not is_gone(child):
                        return child
            return None

        return until(find, what=name)

    def kill(self, name="tree"):
        """SIGKILL one child, which the supervisor restarts, or the whole tree, which `start` brings back."""
        supervisor = psutil.Process(self.process.pid)
        victims = [supervisor, *supervisor.children(recursive=True)] if name == "tree" else [self.child(name)]
        for victim in victims:
            with suppress(psutil.NoSuchProcess):
                victim.kill()
        until(lambda: all(map(is_gone, victims)))
        if name == "tree":
            self.process.wait()

    def crash(self, name):
        """Kill it, and see that it comes back."""
        self.kill(name)
        if name == "tree":
            self.start()

    @cached_property
    def app(self):
        """The product's own objects in this process, on the daemon's Redis."""
        from agentd.service.build import connect

        with mock.patch.dict(os.environ, self.env, clear=True):
            return connect(self.home)

    @property
    def workspace(self):
        return self.home.workspace

    @property
    def url(self):
        return json.loads(self.home.address.read_text())["url"]

    @property
    def token(self):
        return json.loads(self.home.address.read_text())["token"]

    def cli(self, *arguments, input=None, **options):
        options = {"env": self.env, "text": True, "capture_output": True, "timeout": 90, **options}
        return subprocess.run([AGENTD, *map(str, arguments)], input=input or "", **options)

    def connect(self):
        return http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=WAIT_TIMEOUT)

    def http(self, method, path, body=None, headers=None):
        """The status, and the body: decoded if it is JSON. `headers` replace the token."""
        headers = {"Authorization": f"Bearer {self.token}"} if headers is None else headers
        with closing(self.connect()) as connection:
            connection.request(method, path, body if isinstance(body, bytes | None) else json.dumps(body), headers)
            response = connection.getresponse()
            text = response.read().decode()
        return response.status, json.loads(text) if "json" in response.getheader("content-type", "") else text

    def send(self, conversation, text, **fields):
        status, receipt = self.http("POST", _path(conversation, "messages"), {"text": text, "script": True, **fields})
        assert status == 202, receipt
        return receipt

    def command(self, conversation, text):
        return self.send(conversation, text)["reply"]

    def events(self, conversation, cursor="0-0"):
        """Server-sent events, as they come."""
        with closing(self.connect()) as connection:
            headers = {"Authorization": f"Bearer {self.token}", "Last-Event-ID": cursor}
            connection.request("GET", _path(conversation, "events"), headers=headers)
            deadline = time.monotonic() + WAIT_TIMEOUT
            for line in connection.getresponse():
                if line.startswith(b"data: "):
                    deadline = time.monotonic() + WAIT_TIMEOUT
                    yield json.loads(line[6:])
                assert time.monotonic() < deadline, f"No event came in {conversation}"

    def ask(self, conversation, text):
        """Send a message, and return what its turn ends with."""
        cursor = self.send(conversation, text)["cursor"]
        return next(event["text"] for event in self.events(conversation, cursor) if event["type"] == "done")

    def messages(self, conversation):
        return self.http("GET", _path(conversation, "messages"))[1]["messages"]

    def replies(self, conversation):
        """The text of all that the daemon said there, notices included."""
        return [message["text"] for message in self.messages(conversation) if message["role"] == "assistant"]

    def heard(self, conversation, part):
        """Wait for a message from the daemon that holds this text, and return it."""

        def find():
            with suppress(OSError, http.client.HTTPException, KeyError):
                said = (message for message in self.messages(conversation) if message["role"] == "assistant")
                return next((message for message in said if part in message["text"]), None)

        return until(find, what=f"{part!r} in {conversation}")

    def use(self, step, conversation=None):
        """Have the model make one tool call, or several at once, and return the first result that it gets."""
        marker = unique("use")
        self.model.script(marker, step, "done")
        assert self.ask(conversation or marker, marker) == "done"
        return self.model.seen(marker)[-1].results[0]


def _path(conversation, what):
    return f"/api/conversations/{quote(conversation, safe='')}/{what}"
