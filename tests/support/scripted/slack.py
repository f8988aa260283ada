"""Slack's Web API and Socket Mode on loopback. It refuses what Slack refuses, and grants only the manifest's scopes.

A chat whose id starts with D is a direct one with the user of the same number, so D7 is with U7.
"""

import itertools
import json
import re
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from importlib.resources import files

import yaml

from tests.support.scripted import websocket
from tests.support.scripted.chat_platform import Platform, Refused, Sent, Upload
from tests.support.scripted.websocket import PING, PONG, TEXT

ME = "UBOT"
MANIFEST = yaml.safe_load(files("agentd.channels.slack").joinpath("manifest.yaml").read_text())
SCOPES = {"chat": "chat:write", "reactions": "reactions:write", "files": "files:write", "conversations": "im:history"}
ACK_SECONDS = 3


def require(condition, error):
    if not condition:
        raise Refused(error, 200)


def rich_text(text):
    section = {"type": "rich_text_section", "elements": [{"type": "text", "text": text}]}
    return {"type": "rich_text", "elements": [section]}


@dataclass
class Envelope:
    type: str
    payload: dict
    at: float
    attempts: int = 0
    confirmed: bool = False

    @property
    def ts(self):
        return self.payload["event"]["ts"]


class ScriptedSlack(Platform):
    bot_token, app_token = "xoxb-scripted-slack", "xapp-scripted-slack"

    def __init__(self, limits=True, port=0):
        super().__init__(limits, port)
        self.history = []
        self.files = {}
        self.blocked = set()  # chats that are archived
        self.mute = False  # pings are answered, and events are dropped
        self.sockets = []
        self.opened = 0
        self.whispers = []
        self._envelopes = {}
        self._numbers = itertools.count(1)
        self._writing = threading.Lock()

    @property
    def env(self):
        tokens = {"AGENTD_SLACK__BOT_TOKEN": self.bot_token, "AGENTD_SLACK__APP_TOKEN": self.app_token}
        return tokens | {"AGENTD_SLACK__API_URL": f"{self.url}/api/"}

    # What people do.

    def write(self, chat, text="", user=None, thread=None, **fields):
        event = {"type": "message", "channel": chat, "user": user or f"U{chat[1:]}", "text": text, "ts": self._ts()}
        event |= ({"thread_ts": thread} if thread else {}) | fields
        self.history.append(event)
        if f"<@{ME}>" in text and not chat.startswith("D"):
            self.push("events_api", {"event": event | {"type": "app_mention"}})
        return self.push("events_api", {"event": event})

    def paste_table(self, chat, text, rows):
        """The typed words come twice, and the table only in an attachment."""
        cells = [[rich_text(cell) for cell in rows[0]]]
        cells += [[{"type": "raw_text", "text": cell} for cell in row] for row in rows[1:]]
        table = {"id": 1, "fallback": "[no preview available]", "blocks": [{"type": "table", "rows": cells}]}
        return self.write(chat, text, blocks=[rich_text(text)], attachments=[table])

    def edit(self, envelope, text):
        before = envelope.payload["event"]
        after = before | {"text": text, "edited": {"user": before["user"], "ts": self._ts()}}
        event = {"type": "message", "subtype": "message_changed", "channel": before["channel"], "ts": self._ts()}
        return self.push("events_api", {"event": event | {"message": after, "previous_message": before}})

    def slash(self, chat, text, user=None):
        payload = {"command": "/agentd", "text": text, "channel_id": chat, "user_id": user or f"U{chat[1:]}"}
        return self.push("slash_commands", payload | {"trigger_id": self._ts()})

    def tap(self, sent, label, user=None):
        message = {"ts": sent.id, "text": sent.text, "blocks": sent.fields.get("blocks") or [{"type": "divider"}]}
        action = {"type": "button", "value": sent.buttons[label], "text": {"type": "plain_text", "text": label}}
        payload = {"type": "block_actions", "channel": {"id": sent.chat}, "user": {"id": user or f"U{sent.chat[1:]}"}}
        thread = {"thread_ts": sent.thread} if sent.thread else {}
        return self.push("interactive", payload | {"message": message | thread, "actions": [action]})

    def file(self, content, **fields):
        id = f"F{next(self._numbers)}"
        self.files[id] = Upload(fields.get("name"), content)
        return {"id": id, "url_private": f"{self.url}/files/{id}", **fields}

    def push(self, type, payload):
        self.redeliver(envelope := Envelope(type, payload, time.perf_counter()))
        return envelope

    def redeliver(self, envelope):
        """With no socket open it is lost. Otherwise it comes up to three more times until it is acknowledged."""
        id, envelope.confirmed = f"envelope-{next(self._numbers)}", False
        self._envelopes[id] = envelope
        if self.sockets and not self.mute:
            frame = {"envelope_id": id, "type": envelope.type, "payload": envelope.payload}
            self._send(self.sockets[-1], TEXT, json.dumps(frame | {"retry_attempt": envelope.attempts}).encode())
            envelope.attempts += 1
            timer = threading.Timer(
                ACK_SECONDS, lambda: envelope.confirmed or envelope.attempts > 3 or self.redeliver(envelope)
            )
            timer.daemon = True
            timer.start()

    def refresh(self):
        self._send(self.sockets[-1], TEXT, b'{"type": "disconnect", "reason": "refresh_requested"}')

    def _ts(self):
        return f"{int(time.time())}.{next(self._numbers):06}"

    # Socket Mode.

    def _send(self, connection, opcode, data):
        if not self.deaf:
            with self._writing, suppress(OSError):
                connection.sendall(websocket.frame(opcode, data))

    def _serve_socket(self, request):
        connection = websocket.accept(request)
        self.sockets.append(connection)
        self.opened += 1
        self._send(connection, TEXT, b'{"type": "hello"}')
        try:
            for opcode, data in websocket.frames(request):
                if opcode == PING:
                    self._send(connection, PONG, data)
                elif opcode == TEXT:
                    self._envelopes[json.loads(data)["envelope_id"]].confirmed = True
        finally:
            self.sockets.remove(connection)
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    # The Web API.

    def respond(self, request):
        _, area, name = request.path.split("/")
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if area == "socket":
            return self._serve_socket(request)
        if area == "upload":
            self.files[name].content = request.body
            return 200, b"OK", {}
        if area == "files":
            if token == self.bot_token and name in self.files:
                return 200, self.files[name].content, {}
            return 200, b"<html>Sign in</html>", {"Content-Type": "text/html"}
        try:
            require(token == (self.app_token if name.startswith("apps.") else self.bot_token), "invalid_auth")
            return 200, {"ok": True, **self.dispatch(name, request.fields)}, {}
        except Refused as refusal:
            headers = {"Retry-After": refusal.details["retry_after"]} if refusal.status == 429 else {}
            return refusal.status, {"ok": False, "error": "ratelimited" if headers else str(refusal)}, headers

    def perform(self, method, fields):
        require(handler := getattr(self, f"api_{method.replace('.', '_')}", None), "unknown_method")
        require(
            SCOPES.get(method.partition(".")[0]) in (None, *MANIFEST["oauth_config"]["scopes"]["bot"]), "missing_scope"
        )
        require(fields.get("channel") not in self.blocked, "is_archived")
        return handler(fields) or {}

    def api_auth_test(self, _):
        return {"user_id": ME, "user": "agentd", "team": "Home", "bot_id": "B1"}

    def api_apps_connections_open(self, _):
        return {"url": f"ws://127.0.0.1:{self.port}/socket/link?ticket=1"}

    def _buttons(self, fields):
        buttons = {}
        for block in fields.get("blocks") or ():
            require(block["type"] != "section" or 0 < len(block["text"]["text"]) <= 3000, "invalid_blocks")
            for button in block["elements"] if block["type"] == "actions" else ():
                require(len(button["text"]["text"]) <= 75 and len(button["value"]) <= 2000, "invalid_blocks")
                buttons[button["text"]["text"]] = button["value"]
        return buttons

    def _post(self, sent):
        event = {"type": "message", "channel": sent.chat, "user": ME, "bot_id": "B1", "text": sent.text, "ts": sent.id}
        self.history.append(event := event | ({"thread_ts": sent.thread} if sent.thread else {}))
        self.record(sent)
        self.push("events_api", {"event": event})

    def api_chat_postMessage(self, fields):
        require(fields.get("text", "").strip(), "no_text")
        require(len(fields["text"]) <= 40_000, "msg_too_long")
        sent = Sent(
            self._ts(), fields["channel"], fields.get("thread_ts"), fields["text"], fields, self._buttons(fields)
        )
        self.limit(sent.chat, 4, 3)
        self._post(sent)
        return {"ts": sent.id, "channel": sent.chat}

    def _find(self, fields):
        require(
            found := [sent for sent in self.visible(fields["channel"]) if sent.id == fields["ts"]], "message_not_found"
        )
        return found[0]

    def api_chat_update(self, fields):
        sent = self._find(fields)
        require(0 < len(fields["text"].encode()) <= 4000, "msg_too_long")
        self.limit("chat.update", 50, 60)
        sent.answered = "blocks" in fields and not self._buttons(fields)
        self.rewrite(sent, fields["text"], fields)
        edited = {"type": "message", "subtype": "message_changed", "channel": sent.chat, "ts": self._ts()}
        self.push("events_api", {"event": edited | {"message": {"text": sent.text, "bot_id": "B1"}}})

    def api_chat_delete(self, fields):
        self._find(fields).deleted = True

    def api_chat_postEphemeral(self, fields):
        self.whispers.append((fields["user"], fields["text"]))

    def api_reactions_add(self, fields):
        require(any(event["ts"] == fields["timestamp"] for event in self.history), "message_not_found")
        self.signs.append(fields["channel"])

    def api_conversations_open(self, fields):
        return {"channel": {"id": f"D{fields['users'][1:]}"}}

    def _page(self, fields, events, first=()):
        """Pages are small, as Slack's may be whatever the limit."""
        span = float(fields.get("oldest", 0)), float(fields.get("latest", "inf"))
        events = [event for event in events if span[0] < float(event["ts"]) < span[1]]
        start = int(fields.get("cursor") or 0)
        messages = [
            {key: value for key, value in event.items() if key != "channel"}
            for event in (*first, *events[start : start + 15])
        ]
        more = {"response_metadata": {"next_cursor": str(start + 15)}} if events[start + 15 :] else {}
        return {"messages": messages, "has_more": bool(more), **more}

    def api_conversations_history(self, fields):
        threads = {event.get("thread_ts") for event in self.history}
        events = [event for event in self.history if event["channel"] == fields["channel"] and "thread_ts" not in event]
        return self._page(
            fields, [e | ({"thread_ts": e["ts"]} if e["ts"] in threads else {}) for e in reversed(events)]
        )

    def api_conversations_replies(self, fields):
        require(start := [event for event in self.history if event["ts"] == fields["ts"]], "thread_not_found")
        replies = [event for event in self.history if event.get("thread_ts") == fields["ts"]]
        return self._page(fields, replies, [start[0] | {"thread_ts": fields["ts"]}])

    def api_files_getUploadURLExternal(self, fields):
        require(int(fields["length"]) > 0, "invalid_arguments")
        id = self.file(b"", name=fields["filename"])["id"]
        return {"file_id": id, "upload_url": f"{self.url}/upload/{id}"}

    def api_files_completeUploadExternal(self, fields):
        shared = json.loads(fields["files"])
        for file in shared:
            self._post(
                Sent(self._ts(), fields["channel_id"], fields.get("thread_ts"), "", fields, file=self.files[file["id"]])
            )
        return {"files": shared}


def pings(text):
    return re.findall(r"<[!@][^>]*>", text)
