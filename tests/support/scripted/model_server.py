"""The HTTP side of the scripted model."""

import json
import select
import socket
import socketserver
import sys
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from tests.support.scripted import (
    anthropic_wire,
    deepseek_wire,
    gemini_wire,
    openai_wire,
    openrouter_wire,
    responses_wire,
)
from tests.support.scripted.model_request import Request
from tests.support.scripted.model_steps import Answer, Error, Refusal, error

PING_INTERVAL = 0.05
STREAM_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
STREAM_END = b"0\r\n\r\n"
BEFORE_FAILURE = Answer("Half an ans")
NOT_FOUND = error(404, message="Not found")
WIRES = {  # By the end of the path.
    "/v1/messages": anthropic_wire,
    "/responses": responses_wire,
    ":streamGenerateContent": gemini_wire,
    "/deepseek/chat/completions": deepseek_wire,
    "/api/v1/chat/completions": openrouter_wire,
    "/chat/completions": openai_wire,
}


class Server(ThreadingHTTPServer):
    request_queue_size = 4096

    def __init__(self, port, endpoint):
        self.endpoint = endpoint
        self.connections = set()
        super().__init__(("127.0.0.1", port), Handler)

    def server_bind(self):
        socketserver.TCPServer.server_bind(self)  # HTTPServer would add a slow reverse lookup.

    def process_request(self, connection, address):
        self.connections.add(connection)
        super().process_request(connection, address)

    def close_request(self, connection):
        self.connections.discard(connection)
        super().close_request(connection)

    def server_close(self):
        super().server_close()
        for connection in self.connections.copy():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def handle_error(self, connection, address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(connection, address)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        endpoint = self.server.endpoint
        wire = anthropic_wire if "anthropic-version" in self.headers else openai_wire
        _, is_models, model = unquote(urlsplit(self.path).path).partition("/v1/models")
        if not is_models:
            response = failure(wire, NOT_FOUND)
        elif not self.has_key():
            response = failure(wire, Refusal(*wire.WRONG_KEY).error)
        elif model := model.strip("/"):
            response = document(200, wire.describe(model, endpoint.window))
        else:
            listed = [wire.describe(name, endpoint.window) for name in endpoint.models]
            response = document(200, {"object": "list", "data": listed, "has_more": False})
        self.wfile.write(response)

    def do_POST(self):
        endpoint, raw, path = self.server.endpoint, self.read_body(), urlsplit(self.path).path
        wire = next((wire for end, wire in WIRES.items() if path.endswith(end)), None)
        if not wire:
            self.wfile.write(failure(anthropic_wire, NOT_FOUND))
            return
        request = Request(wire.PROVIDER, raw, self.headers, getattr(wire, "as_chat", None))
        if wire is gemini_wire:
            request.model = path.rpartition("/")[2].partition(":")[0]
        try:
            last_bytes = self.respond(wire, request)
            request.answered = time.perf_counter()  # Before the write, so the client never sees it unset.
            self.wfile.write(last_bytes)
        except ConnectionError:
            request.aborted = self.close_connection = True
        finally:
            if not endpoint.keep:
                request.forget_content()

    def read_body(self):
        if self.headers.get("transfer-encoding") == "chunked":
            chunks = []
            while size := int(self.rfile.readline() or b"0", 16):
                chunks.append(self.rfile.read(size + 2)[:-2])
            self.rfile.readline()
            return b"".join(chunks)
        size = int(self.headers.get("content-length", 0))
        raw = self.rfile.read(size)
        if len(raw) < size:
            raise ConnectionAbortedError  # A client killed halfway broke no rule.
        return raw

    def has_key(self):
        key = self.server.endpoint.key
        given = self.headers["x-api-key"] or self.headers["x-goog-api-key"]
        return key is None or given == key or self.headers["authorization"] == f"Bearer {key}"

    def respond(self, wire, request):
        """Send whatever must go early and return the rest of the response."""
        endpoint = self.server.endpoint
        try:
            prompt = self.check(wire, request)
        except Refusal as refusal:
            endpoint.refused.append((request, str(refusal)))
            return failure(wire, refusal.error)
        step = endpoint.answer(request)
        streaming = request.body.get("stream") or wire is gemini_wire
        if isinstance(step, Error):
            if not (step.mid_stream and streaming):
                return failure(wire, step)
            opening, _, _ = wire.streamed(request, self.compose(wire, request, prompt, BEFORE_FAILURE), BEFORE_FAILURE)
            return STREAM_HEAD + chunk(opening + wire.error_event(step)) + STREAM_END
        if step.delay:
            self.watch_client(step.delay)
        body = self.compose(wire, request, prompt, step)
        if step.cut == "break":
            self.close_connection = True
        if streaming:
            return self.stream(wire, step, *wire.streamed(request, body, step))
        self.wait_at(step.gate)
        if step.cut == "close":
            self.close_connection = True
            return b""
        return document(200, body)[: -1 if step.cut else None]

    def check(self, wire, request):
        if not self.has_key():
            raise Refusal(*wire.WRONG_KEY)
        try:
            request.model = request.model or request.body["model"]
            return wire.check(request, self.server.endpoint)
        except KeyError as missing:
            raise Refusal(f"{missing.args[0]}: Field required") from None
        except (AttributeError, TypeError, ValueError) as problem:
            raise Refusal(f"The request body is not valid: {problem}") from None

    def compose(self, wire, request, prompt, answer):
        body = wire.whole(request, prompt, answer, self.server.endpoint)
        request.usage = body.get("usage") or body["usageMetadata"]
        return body

    def stream(self, wire, answer, opening, content, ending):
        unsent = STREAM_HEAD + chunk(opening)
        if answer.gate:
            self.wfile.write(unsent)
            self.wait_at(answer.gate, chunk(wire.PING))
            unsent = b""
        unsent += chunk(content if answer.cut else content + ending)
        return unsent if answer.cut == "break" else unsent + STREAM_END

    def wait_at(self, gate, ping=b""):
        while gate and not gate.wait(PING_INTERVAL):
            self.watch_client(0)
            self.wfile.write(ping)

    def watch_client(self, seconds):
        """Wait, unless the client leaves: one that awaits a response has nothing else to send."""
        poller = select.poll()
        poller.register(self.connection, select.POLLIN)
        if poller.poll(seconds * 1000):
            raise ConnectionAbortedError


def failure(wire, error):
    retry_after = "" if error.retry_after is None else f"Retry-After: {error.retry_after}\r\n"
    return document(error.status, wire.error_body(error), retry_after)


def document(status, body, headers=""):
    data = json.dumps(body)
    headers += f"Content-Type: application/json\r\nContent-Length: {len(data)}\r\n"
    return f"HTTP/1.1 {status} {'OK' if status == 200 else 'Error'}\r\n{headers}\r\n{data}".encode()


def chunk(text):
    data = text.encode()
    return b"%x\r\n%s\r\n" % (len(data), data) if data else b""
