"""Talks to this home's gateway. It uses `http.client`, which loads quickly and never sends the token to a proxy."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException, HTTPResponse
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

from agentd.errors import UserError
from agentd.storage.home import Home

RETRY_SECONDS = 0.1


class Unreachable(UserError):
    """The daemon is not there, or cannot serve for now."""


class Event(NamedTuple):
    kind: str
    data: dict[str, Any]


@dataclass(frozen=True)
class Client:
    home: Home

    def request(self, method: str, path: str, body: object = None, timeout: float = 30) -> Any:
        content = None if body is None else json.dumps(body).encode()
        with self._open(method, path, {"Content-Type": "application/json"}, content, timeout) as response:
            return json.loads(response.read() or "null")

    def status(self) -> Any:
        return self.request("GET", "/api/status", timeout=10)

    def messages(self, conversation: str, limit: int) -> Any:
        return self.request("GET", f"{_path(conversation)}/messages?limit={limit}")

    def send(self, conversation: str, text: str, max_outage: float = 15, seen: str = "") -> Any:
        """Store a message, waiting out a restart. Its id makes a second attempt harmless."""
        message = {"text": text, "id": os.urandom(12).hex(), "seen": seen, "script": not seen}
        deadline = time.monotonic() + max_outage
        while True:
            try:
                return self.request("POST", f"{_path(conversation)}/messages", message)
            except Unreachable:
                if time.monotonic() > deadline:
                    raise
                time.sleep(RETRY_SECONDS)

    def events(self, conversation: str, cursor: str, max_outage: float = float("inf")) -> Iterator[Event]:
        """Every event after `cursor`, once each, across restarts of the daemon.

        An outage shows as `offline` and then `online`. One longer than `max_outage` seconds raises `Unreachable`.
        """
        offline_since = None
        while True:
            connected = False
            try:
                with self._open("GET", f"{_path(conversation)}/events", {"Last-Event-ID": cursor}) as stream:
                    connected = True
                    if offline_since:
                        offline_since = None
                        yield Event("online", {})
                    for fields in _server_sent(stream):
                        cursor = fields.get("id", cursor)
                        if "data" in fields:
                            yield Event(fields.get("event", "message"), json.loads(fields["data"]))
            except Unreachable:
                if not connected and not offline_since:
                    offline_since = time.monotonic()
                    yield Event("offline", {})
                if offline_since and time.monotonic() - offline_since > max_outage:
                    raise
            time.sleep(RETRY_SECONDS)

    @contextmanager
    def _open(
        self, method: str, path: str, headers: dict[str, str], body: bytes | None = None, timeout: float = 60
    ) -> Iterator[HTTPResponse]:
        try:
            # Read for every request: a restarted gateway may have another port.
            address = json.loads(self.home.address.read_text())
            with closing(HTTPConnection(urlsplit(address["url"]).netloc, timeout=timeout)) as connection:
                # The gateway refuses a body that is too large before its end, and its answer can still be read.
                with suppress(BrokenPipeError, ConnectionResetError):
                    connection.request(method, path, body, {**headers, "Authorization": f"Bearer {address['token']}"})
                with connection.getresponse() as response:
                    if response.status >= 300:
                        raise _refusal(response)
                    yield response
        except (OSError, HTTPException) as error:
            raise Unreachable(f"The daemon does not answer. Start it with `agentd`, or see {self.home.log}.") from error


def _path(conversation: str) -> str:
    return f"/api/conversations/{quote(conversation, safe='', errors='replace')}"


def _refusal(response: HTTPResponse) -> UserError:
    try:
        reason = json.load(response)["error"]
    except (ValueError, KeyError):
        reason = f"The daemon answered {response.status} {response.reason}."
    # A 401 means that the address is stale and the port now belongs to something else.
    return Unreachable(reason) if response.status in (401, 503) else UserError(reason)


def _server_sent(stream: HTTPResponse) -> Iterator[dict[str, str]]:
    """The fields of each whole event. The gateway writes its JSON on one line."""
    fields: dict[str, str] = {}
    for line in stream:
        if line.strip():
            name, _, value = line.decode(errors="replace").partition(":")
            fields[name] = value.strip()
        else:
            yield fields
            fields = {}
