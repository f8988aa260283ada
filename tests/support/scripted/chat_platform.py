"""What the scripted chat platforms share: an HTTP server, a record of what the bot sent, rate limits and faults."""

import email.policy
import json
import math
import socket
import threading
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.support.scripted import background

WAIT_TIMEOUT = 40


class Refused(Exception):
    def __init__(self, reason, status=400, **details):
        super().__init__(reason)
        self.status = status
        self.details = details


def require(condition, reason, status=400):
    if not condition:
        raise Refused(reason, status)


def utf16(text):
    return len(text.encode("utf-16-le")) // 2


@dataclass
class Upload:
    name: str
    content: bytes


@dataclass
class Sent:
    """A message from the bot, as it stands after any edits."""

    id: int | str
    chat: int | str
    thread: int | str | None
    text: str
    fields: dict
    buttons: dict = field(default_factory=dict)  # data by label
    file: Upload | None = None
    at: float = field(default_factory=time.perf_counter)  # of its latest text
    deleted: bool = False
    answered: bool = False  # its buttons were taken away


@dataclass
class Call:
    method: str
    fields: dict
    at: float = field(default_factory=time.perf_counter)


@dataclass
class Fault:
    method: str | None
    matches: object
    times: float
    refusal: Refused | None = None
    reached: threading.Event = field(default_factory=threading.Event)
    released: threading.Event = field(default_factory=threading.Event)

    def end(self):
        self.times = 0
        self.released.set()


class Platform:
    def __init__(self, limits, port):
        self.limits = limits
        self.port = port
        self.deaf = False  # connections stay open, and nothing comes down them
        self.sent = []
        self.calls = []
        self.refused = []  # (method, reason) for what broke a rule; injected faults are not among them
        self.previews = []  # (chat, text) of drafts, and of texts that an edit replaced
        self.signs = []  # the chat of each sign that a message was heard
        self.changed = threading.Condition()
        self.connections = set()
        self._faults = []
        self._uses = defaultdict(list)
        self._server = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.stop()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def running(self):
        return self._server is not None

    def start(self):
        """Listen, on the same port as before if this follows a `stop`."""
        self._server = Server(("127.0.0.1", self.port), Handler)
        self._server.platform, self.port = self, self._server.server_address[1]
        background.start(self._server)
        return self

    def stop(self):
        if server := self._server:
            background.stop(server)
            for connection in list(self.connections):
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
            with self.changed:
                self._server = None
                self.changed.notify_all()

    def visible(self, chat):
        return [sent for sent in self.sent if sent.chat == chat and not sent.deleted]

    def texts(self, chat):
        return [sent.text for sent in self.visible(chat)]

    def heard(self, chat, part, timeout=WAIT_TIMEOUT):
        """Wait for a message in the chat that holds this text."""
        with self.changed:
            sent = self.changed.wait_for(lambda: next((s for s in self.visible(chat) if part in s.text), None), timeout)
        assert sent, f"No {part!r} in {chat}, which has {self.texts(chat)}. Refused: {self.refused}"
        return sent

    def fail(self, method, status, reason="Scripted failure", times=1, matches=lambda fields: True, **details):
        """Refuse calls of a method, or of all if it is None, until `times` are used up or the fault's `end()`."""
        self._faults.append(fault := Fault(method, matches, times, Refused(reason, status, **details)))
        return fault

    @contextmanager
    def hold(self, method, matches=lambda fields: True):
        """The next such call hangs, and fails without effect when the block ends. Yields an event for its arrival."""
        self._faults.append(fault := Fault(method, matches, 1))
        try:
            yield fault.reached
        finally:
            fault.end()

    def dispatch(self, method, fields):
        self.calls.append(Call(method, fields))
        for fault in self._faults:
            if fault.times > 0 and fault.method in (None, method) and fault.matches(fields):
                fault.times -= 1
                fault.reached.set()
                if not fault.refusal:
                    fault.released.wait()
                raise fault.refusal or Refused("Bad Gateway", 502)
        try:
            return self.perform(method, fields)
        except Refused as refusal:
            self.refused.append((method, str(refusal)))
            raise

    def limit(self, key, most, seconds):
        if self.limits:
            now = time.monotonic()
            uses = self._uses[key] = [at for at in self._uses[key] if at > now - seconds]
            if len(uses) >= most:
                raise Refused("Too Many Requests", 429, retry_after=math.ceil(uses[0] + seconds - now))
            uses.append(now)

    def record(self, sent):
        with self.changed:
            self.sent.append(sent)
            self.changed.notify_all()
        return sent

    def rewrite(self, sent, text, fields):
        with self.changed:
            self.previews.append((sent.chat, sent.text))
            sent.text, sent.fields, sent.at = text, fields, time.perf_counter()
            self.changed.notify_all()


class Server(ThreadingHTTPServer):
    request_queue_size = 512


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def handle(self):
        self.server.platform.connections.add(self.connection)
        with suppress(OSError):
            super().handle()
        self.server.platform.connections.discard(self.connection)

    def finish(self):
        with suppress(OSError):
            super().finish()

    def do_POST(self):
        url = urlsplit(self.path)
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        form = self._form()
        self.path = unquote(url.path)
        self.fields = dict(parse_qsl(url.query)) | (form if isinstance(form, dict) else {"items": form})
        if not (response := self.server.platform.respond(self)):
            self.close_connection = True
            return
        status, body, headers = response
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        type = "application/octet-stream" if isinstance(body, bytes) else "application/json"
        for name, value in ({"Content-Type": type, "Content-Length": len(content)} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_PUT = do_PATCH = do_DELETE = do_POST

    def _form(self):
        type = self.headers.get("Content-Type", "")
        if "json" in type:
            return json.loads(self.body or "{}")
        if "multipart" not in type:
            return dict(parse_qsl(self.body.decode())) if "urlencoded" in type and "/upload/" not in self.path else {}
        form = email.message_from_bytes(f"Content-Type: {type}\r\n\r\n".encode() + self.body, policy=email.policy.HTTP)
        fields = {}
        for part in form.iter_parts():
            content, name = part.get_payload(decode=True), part.get_filename()
            fields[part.get_param("name", header="content-disposition")] = (
                Upload(name, content) if name else content.decode()
            )
        return fields

    def log_message(self, *_):
        pass
