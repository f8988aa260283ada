"""Discord's HTTP API on loopback, with its gateway. It refuses what Discord refuses, and ids are real snowflakes."""

import itertools
import json
import re
import time
from dataclasses import dataclass
from datetime import UTC, datetime

from tests.support.scripted.chat_platform import Platform, Refused, Sent, Upload, require, utf16
from tests.support.scripted.discord_gateway import Gateway

EPOCH = 1420070400000
BOT = {"id": "900000000000000001", "username": "agentd", "bot": True}
ROLE = "900000000000000002"
GUILD = {"id": "900000000000000003", "roles": [{"id": "1"}, {"id": ROLE, "tags": {"bot_id": BOT["id"]}}]}
TEXT, DIRECT, THREAD = 0, 1, 11
MAX_UPLOAD = 10 * 2**20
INVALID = "Invalid Form Body"
MESSAGES = r"/channels/(?P<channel>\d+)/messages"
ROUTES = {
    "GET /users/@me": "get_user",
    "GET /oauth2/applications/@me": "get_application",
    "GET /gateway/bot": "get_gateway",
    f"GET /applications/{BOT['id']}/commands": "get_commands",
    f"PUT /applications/{BOT['id']}/commands": "set_commands",
    r"GET /channels/(?P<channel>\d+)": "get_channel",
    r"POST /channels/(?P<channel>\d+)/typing": "typing",
    f"GET {MESSAGES}": "get_messages",
    f"POST {MESSAGES}": "create_message",
    rf"PATCH {MESSAGES}/(?P<id>\d+)": "edit_message",
    rf"DELETE {MESSAGES}/(?P<id>\d+)": "delete_message",
    r"POST /interactions/(?P<id>\d+)/(?P<token>[^/]+)/callback": "answer_interaction",
}


@dataclass
class Written:
    event: dict

    @property
    def id(self):
        return self.event["id"]


class ScriptedDiscord(Platform):
    token = "c2NyaXB0ZWQ.scripted.discord-token"

    def __init__(self, limits=True, port=0):
        super().__init__(limits, port)
        self.gateway = Gateway(self, BOT, GUILD)
        self.has_intent = True  # Message Content, as set on the application's page
        self.mute = False  # heartbeats are answered, and events are dropped
        self.sessions_left = 1000
        self.channels, self.history, self.files = {}, {}, {}
        self.blocked = set()
        self.commands, self.whispers = [], []
        self._interactions = {}
        self._numbers = itertools.count(1)

    @property
    def settings(self):
        return {"token": self.token, "api_url": f"{self.url}/api/v10"}

    @property
    def env(self):
        return {f"AGENTD_DISCORD__{name.upper()}": value for name, value in self.settings.items()}

    @property
    def gateway_url(self):
        return f"ws://127.0.0.1:{self.port}/gateway"

    def stop(self):
        """The outage is too long for a session to be resumed."""
        super().stop()
        self.gateway.session = None

    # What people do.

    def direct(self, user, id=None):
        id = id or self._id()
        self.channels[id] = {"id": id, "type": DIRECT, "recipients": [_person(user)]}
        return id

    def channel(self, parent=None):
        id = self._id()
        category = "900000000000000004"
        fields = {"type": THREAD if parent else TEXT, "parent_id": parent or category}
        self.channels[id] = {"id": id, "guild_id": GUILD["id"], **fields}
        return id

    def write(self, chat, text="", user=None, thread=None, **fields):
        author = _person(user) if user else self.channels[chat]["recipients"][0]
        self.redeliver(written := Written(self._message(thread or chat, author, text, **fields)))
        return written

    def paste_table(self, chat, text, rows):
        """A message has no field for a table, so it comes as the clipboard's plain text."""
        return self.write(chat, "\n".join([text, "", *map("\t".join, rows)]))

    def redeliver(self, written):
        self.push("MESSAGE_CREATE", self._shown(written.event) | self._place(written.event["channel_id"]))

    def edit(self, written, text):
        written.event |= {"content": text, "edited_timestamp": datetime.now(UTC).isoformat()}
        self.push("MESSAGE_UPDATE", self._shown(written.event) | self._place(written.event["channel_id"]))

    def slash(self, chat, text, user=None):
        name, _, argument = text.partition(" ")
        [command] = [each for each in self.commands if each["name"] == name]
        options = {"options": [{"type": 3, "name": command["options"][0]["name"], "value": argument}]}
        self._interact(chat, user, type=2, data={"name": name, "type": 1} | (options if argument else {}))

    def tap(self, sent, label, user=None):
        message = {"id": sent.id, "content": sent.text, "components": sent.fields.get("components", [])}
        data = {"component_type": 2, "custom_id": sent.buttons[label]}
        self._interact(sent.thread or sent.chat, user, type=3, data=data, message=message)

    def file(self, content, name):
        self.files[id := self._id()] = content
        return {"id": id, "filename": name, "size": len(content), "url": f"{self.url}/attachments/{id}?hm=signed"}

    def push(self, type, data):
        if not self.mute:
            self.gateway.push(type, data)

    def _id(self):
        return str((int(time.time() * 1000) - EPOCH) << 22 | next(self._numbers) % 4096)

    def _place(self, channel):
        return {"channel_id": channel} | ({"guild_id": GUILD["id"]} if "guild_id" in self.channels[channel] else {})

    def _message(self, channel, author, text, **fields):
        event = {"id": self._id(), "type": 0, "channel_id": channel, "author": author, "content": text}
        event |= {"mentions": [BOT] if f"<@{BOT['id']}>" in text else [], "edited_timestamp": None}
        event |= {"attachments": [], "embeds": [], **fields}
        self.history[event["id"]] = event
        return event

    def _shown(self, event):
        is_direct = self.channels[event["channel_id"]]["type"] == DIRECT
        may_read = self.has_intent or is_direct or event["mentions"] or event["author"] == BOT
        return dict(event) if may_read else event | {"content": "", "attachments": [], "embeds": []}

    def _interact(self, channel, user, **fields):
        person = _person(user) if user else self.channels[channel]["recipients"][0]
        place = self._place(channel)
        who = {"member": {"user": person}} if "guild_id" in place else {"user": person}
        event = {"id": (id := self._id()), "token": f"token-{id}", **place, **who, **fields}
        self._interactions[id] = event, person["id"]
        self.push("INTERACTION_CREATE", event)

    # The HTTP API.

    def respond(self, request):
        if request.path == "/gateway":
            return self.gateway.serve(request)
        if request.path.startswith("/attachments/"):
            content = self.files.get(request.path.rpartition("/")[2])
            return (200, content, {}) if content and request.fields.get("hm") == "signed" else (404, b"", {})
        line = f"{request.command} {request.path.removeprefix('/api/v10')}"
        routes = ((name, found) for route, name in ROUTES.items() if (found := re.fullmatch(route, line)))
        name, found = next(routes, (line, None))
        fields = request.fields | json.loads(request.fields.get("payload_json", "{}"))
        fields |= {"text": fields.get("content", "")} | (found.groupdict() if found else {})
        try:
            require(request.headers.get("Authorization") == f"Bot {self.token}", "401: Unauthorized", 401)
            require(request.headers["User-Agent"].startswith("DiscordBot ("), "Blocked", 403)
            result = self.dispatch(name, fields)
            return (204, b"", {}) if result is None else (200, result, {})
        except Refused as refusal:
            headers = {"Retry-After": refusal.details["retry_after"]} if refusal.status == 429 else {}
            return (
                refusal.status,
                {"message": str(refusal), "code": 0} | refusal.details,
                headers | {"Via": "1.1 google"},
            )

    def perform(self, method, fields):
        require(method in ROUTES.values(), "404: Not Found", 404)
        require("channel" not in fields or fields["channel"] in self.channels, "Unknown Channel", 404)
        return getattr(self, f"api_{method}")(fields)

    def api_get_user(self, _):
        return BOT

    def api_get_application(self, _):
        return {"id": BOT["id"], "flags": 1 << 19 if self.has_intent else 0}

    def api_get_gateway(self, _):
        limit = {"total": 1000, "remaining": self.sessions_left, "reset_after": 3600_000, "max_concurrency": 1}
        return {"url": self.gateway_url, "shards": 1, "session_start_limit": limit}

    def api_get_commands(self, _):
        return self.commands

    def api_set_commands(self, fields):
        for each in (each for command in fields["items"] for each in (command, *command.get("options", ()))):
            require(re.fullmatch(r"[a-z0-9_-]{1,32}", each["name"]) and 0 < len(each["description"]) <= 100, INVALID)
        self.commands = fields["items"]
        return self.commands

    def api_get_channel(self, fields):
        return self.channels[fields["channel"]]

    def api_typing(self, fields):
        self.signs.append(fields["channel"])

    def api_get_messages(self, fields):
        """Newest first. With `after`, they are the ones that follow it at once."""
        limit, after, before = (
            int(fields.get("limit", 50)),
            int(fields.get("after", 0)),
            int(fields.get("before", 2**63)),
        )
        require(0 < limit <= 100 and not {"after", "before"} <= set(fields), INVALID)
        ids = sorted(int(id) for id, event in list(self.history.items()) if event["channel_id"] == fields["channel"])
        ids = [id for id in ids if after < id < before]
        return [self._shown(self.history[str(id)]) for id in reversed(ids[:limit] if after else ids[-limit:])]

    def _checked(self, fields, has_file=False):
        """The message's buttons."""
        require(fields.get("content", "").strip() or has_file, "Cannot send an empty message")
        require(utf16(fields.get("content", "")) <= 2000, INVALID)
        rows = [row["components"] for row in fields.get("components", ())]
        require(len(rows) <= 5 and all(0 < len(row) <= 5 for row in rows), INVALID)
        buttons = [button for row in rows for button in row]
        require(all(0 < utf16(each["label"]) <= 80 and utf16(each["custom_id"]) <= 100 for each in buttons), INVALID)
        require(len({each["custom_id"] for each in buttons}) == len(buttons), INVALID)
        return {each["label"]: each["custom_id"] for each in buttons}

    def api_create_message(self, fields):
        channel, file = self.channels[fields["channel"]], fields.get("files[0]")
        require(channel["id"] not in self.blocked, "Cannot send messages to this user", 403)
        require(not file or len(file.content) <= MAX_UPLOAD, "Request entity too large", 413)
        buttons = self._checked(fields, isinstance(file, Upload))
        self.limit(channel["id"], 5, 5)
        event = self._message(channel["id"], BOT, fields["text"])
        chat, thread = (channel["parent_id"], channel["id"]) if channel["type"] == THREAD else (channel["id"], None)
        self.record(Sent(event["id"], chat, thread, fields["text"], fields, buttons, file))
        self.redeliver(Written(event))
        return event

    def _own(self, id):
        require(id in self.history, "Unknown Message", 404)
        require(self.history[id]["author"] == BOT, "Cannot edit a message authored by another user", 403)
        return next(sent for sent in self.sent if sent.id == id)

    def _edit(self, id, fields):
        sent, buttons = self._own(id), self._checked(fields)
        sent.answered = "components" in fields and not buttons
        self.rewrite(sent, fields["content"], fields)
        self.edit(Written(self.history[id]), sent.text)
        return self.history[id]

    def api_edit_message(self, fields):
        self.limit(f"edit {fields['channel']}", 5, 5)
        return self._edit(fields["id"], fields)

    def api_delete_message(self, fields):
        require(event := self.history.get(fields["id"]), "Unknown Message", 404)
        if event["author"] == BOT:
            self._own(fields["id"]).deleted = True
        else:
            require(self.channels[fields["channel"]]["type"] != DIRECT, "Cannot execute action on a DM channel", 403)
        del self.history[fields["id"]]

    def api_answer_interaction(self, fields):
        require(fields["id"] in self._interactions, "Interaction has already been acknowledged.")
        event, user = self._interactions.pop(fields["id"])
        require(fields["token"] == event["token"], "Unknown interaction", 404)
        require(fields["type"] == 4 or (fields["type"] == 7 and "message" in event), INVALID)
        if fields["type"] == 7:
            self._edit(event["message"]["id"], fields["data"])
        else:
            self._checked(fields["data"])
            self.whispers.append((user, fields["data"]["content"]))


def _person(id):
    return {"id": id, "username": f"user{id}", "global_name": None}
