"""Bounds what clients that have not authenticated can take: bytes, time and connections.

Past a bound the oldest of them is dropped, rather than the newest refused, so they cannot lock the owner out.
"""

import asyncio
from typing import Any, ClassVar

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from agentd.web.auth import is_authenticated

MAX_HEAD_BYTES = 64 * 1024
MAX_HEADERS = 100
MAX_PIPELINED = 16
MAX_ANONYMOUS_CONNECTIONS = 512
MAX_ANONYMOUS_BYTES = 16_000_000  # in all their unanswered requests together
READ_TIMEOUT = 30  # for a whole request, or, once it has authenticated, between its parts
SLICE = 16 * 1024
TOO_LARGE = b"HTTP/1.1 431 Request Header Fields Too Large\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"


class BoundedProtocol(HttpToolsProtocol):
    """Each request authenticates anew, since a reverse proxy sends everyone's over the same connections."""

    oldest_first: ClassVar[dict["BoundedProtocol", None]] = {}

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.is_reading_head = True
        self.head_bytes = 0
        self.request_bytes = 0
        self.timer: asyncio.TimerHandle | None = None

    @property
    def is_anonymous(self) -> bool:
        return not (self.cycle and not self.cycle.response_complete and is_authenticated(self.cycle.scope))

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_request()
        self._make_room()

    def connection_lost(self, exc: Exception | None) -> None:
        self._forget()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self.request_bytes += len(data)
        # In slices, because the parser keeps a header to itself until its end, however long it is.
        for start in range(0, len(data), SLICE):
            if self.transport.is_closing():
                return
            part = data[start : start + SLICE]
            self.head_bytes += len(part)
            super().data_received(part)
            if self.is_reading_head and self.head_bytes >= MAX_HEAD_BYTES:
                self.transport.write(TOO_LARGE)
                self.transport.close()
        if self.request_bytes > MAX_HEAD_BYTES and self.is_anonymous:
            self._make_room()

    def on_header(self, name: bytes, value: bytes) -> None:
        if len(self.headers) >= MAX_HEADERS:
            raise ValueError("Too many headers")  # which uvicorn answers with 400
        super().on_header(name, value)

    def on_headers_complete(self) -> None:
        if len(self.pipeline) >= MAX_PIPELINED:
            raise ValueError("Too many requests at once")
        self.is_reading_head = False
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self.is_reading_head, self.head_bytes = True, 0
        super().on_message_complete()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self in self.oldest_first:
            self._await_request()

    def _await_request(self) -> None:
        self._forget()
        self.oldest_first[self] = None
        self.request_bytes = 0
        self.timer = self.loop.call_later(READ_TIMEOUT, self._check_progress, 0)

    def _check_progress(self, bytes_before: int) -> None:
        if self.is_anonymous or (self.cycle.more_body and self.request_bytes == bytes_before):
            self._drop()
        elif self.cycle.more_body:
            self.timer = self.loop.call_later(READ_TIMEOUT, self._check_progress, self.request_bytes)

    def _make_room(self) -> None:
        anonymous = [connection for connection in self.oldest_first if connection.is_anonymous]
        for connection in anonymous[:-MAX_ANONYMOUS_CONNECTIONS]:
            connection._drop()
        held = 0
        for connection in reversed(anonymous[-MAX_ANONYMOUS_CONNECTIONS:]):
            held += connection.request_bytes
            if held > MAX_ANONYMOUS_BYTES and connection.request_bytes:
                connection._drop()

    def _drop(self) -> None:
        self._forget()
        self.transport.abort()

    def _forget(self) -> None:
        self.oldest_first.pop(self, None)
        if self.timer:
            self.timer.cancel()
