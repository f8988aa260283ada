"""A Bot API server on loopback that refuses what Telegram refuses.

    with ScriptedTelegram(limits=False) as telegram:      # the daemon's variables are in `telegram.env`
        update = telegram.write(42, "hello")
        reply = telegram.heard(42, "ok")
        print(reply.at - update.at)

All times are `time.perf_counter()`. Faults: `fail`, `hold`, `deaf`, `blocked`, `redeliver`, and `stop` then `start`.
"""

import itertools
import json
import re
import threading
import time
from dataclasses import dataclass

from tests.support.scripted.chat_platform import Platform, Refused, Sent, require, utf16

BOT = {"id": 7000, "is_bot": True, "first_name": "Agent", "username": "agent_bot"}
STRUCTURED = {"entities", "reply_markup", "link_preview_options", "allowed_updates", "commands", "reply_parameters"}
ACCEPTED = {"deleteMyCommands", "setMessageReaction", "setMyDescription", "setMyShortDescription", "close", "logOut"}


@dataclass
class Update:
    id: int
    body: dict
    at: float  # when it was written
    fetched: float | None = None  # when a poll first returned it
    confirmed: bool = False
    deleted: bool = False  # by the bot

    @property
    def message(self):
        return self.body.get("message") or self.body["edited_message"]


def person(id):
    return {"id": id, "is_bot": False, "first_name": f"User{id}"}


def chat_of(id):
    return {"id": id, "type": "private", "first_name": f"User{id}"} if id > 0 else {"id": id, "type": "supergroup"}


class ScriptedTelegram(Platform):
    """A positive chat id is a private chat with that user, and a negative one is a group."""

    token = "7000:scripted-telegram-token"

    def __init__(self, limits=True, port=0):
        super().__init__(limits, port)
        self.updates = []  # those that are not confirmed
        self.written = {}  # people's messages, by chat and id
        self.files = {}
        self.commands = []
        self.webhook = ""
        self.blocked = set()  # chats that answer 403
        self.migrated = {}
        self.conflicts = 0  # polls that another poll cut off
        self.polling = False
        self.drafting = set()  # chats with a live draft, where Android disables its Send button
        self._update_ids, self._message_ids = itertools.count(1000), itertools.count(1)
        self._poller = None

    @property
    def env(self):
        return {"AGENTD_TELEGRAM__TOKEN": self.token, "AGENTD_TELEGRAM__API_URL": self.url}

    # What people do.

    def push(self, **body):
        with self.changed:
            id = next(self._update_ids)
            self.updates.append(update := Update(id, {"update_id": id, **body}, time.perf_counter()))
            self.changed.notify_all()
        return update

    def write(self, chat, text=None, user=None, topic=None, **fields):
        assert chat not in self.drafting, "Send is disabled while the bot shows a draft."
        message = {"message_id": next(self._message_ids), "date": int(time.time()), "chat": chat_of(chat)}
        message |= {"from": person(user or chat), **fields}
        if text:
            marks = [("bot_command", found) for found in re.finditer(r"^/[\w@]+", text)]
            marks += [("mention", found) for found in re.finditer(r"(?<!\w)@\w+", text)]
            entities = [{"type": type, "offset": utf16(text[: m.start()]), "length": len(m[0])} for type, m in marks]
            message = {"text": text, **({"entities": entities} if entities else {}), **message}
        if topic:
            message |= {"message_thread_id": topic, "is_topic_message": True}
        with self.changed:
            update = self.written[chat, message["message_id"]] = self.push(message=message)
        return update

    def write_rich(self, chat, *blocks, **fields):
        """A list, a table or a formatted paste, which has no `text`."""
        return self.write(chat, rich_message={"blocks": list(blocks)}, **fields)

    def paste_table(self, chat, text, rows):
        cells = [[{"text": cell, "align": "left", "valign": "top"} for cell in row] for row in rows]
        return self.write_rich(chat, {"type": "paragraph", "text": text}, {"type": "table", "cells": cells})

    def edit(self, update, text):
        return self.push(edited_message=update.message | {"text": text, "edit_date": int(time.time())})

    def redeliver(self, update):
        with self.changed:
            self.updates = sorted([update, *(u for u in self.updates if u is not update)], key=lambda each: each.id)
            update.confirmed = False
            self.changed.notify_all()

    def tap(self, sent, label, user=None):
        tap = {"id": str(next(self._message_ids)), "from": person(user or sent.chat), "chat_instance": "1"}
        return self.push(callback_query=tap | {"data": sent.buttons[label], "message": self.as_message(sent)})

    def file(self, content, **fields):
        """For the `document` or `voice` of a message, or an item of its `photo`."""
        id = f"file{len(self.files)}"
        self.files[id] = content
        return {"file_id": id, "file_unique_id": id, "file_size": len(content), **fields}

    def migrate(self, old, new, announce=True):
        self.migrated[old] = new
        if announce:
            self.write(old, user=1, migrate_to_chat_id=new)

    def restart_ids(self, first):
        self._update_ids = itertools.count(first)

    def as_message(self, sent):
        message = {"message_id": sent.id, "date": int(time.time()), "chat": chat_of(sent.chat), "from": BOT}
        topic = {"message_thread_id": sent.thread, "is_topic_message": True} if sent.thread else {}
        return message | topic | {"text": sent.text}

    # The API.

    def respond(self, request):
        found = re.fullmatch(r"(/file)?/bot([^/]+)/(.+)", request.path)
        try:
            require(found, "Not Found", 404)
            require(found[2] == self.token, "Unauthorized", 401)
            if found[1]:
                require(found[3] in self.files, "Not Found", 404)
                return 200, self.files[found[3]], {}
            fields = {
                name: json.loads(value) if name in STRUCTURED and isinstance(value, str) else value
                for name, value in request.fields.items()
            }
            return 200, {"ok": True, "result": self.dispatch(found[3], fields)}, {}
        except Refused as refusal:
            parameters = {"parameters": refusal.details} if refusal.details else {}
            return (
                refusal.status,
                {"ok": False, "error_code": refusal.status, "description": str(refusal), **parameters},
                {},
            )

    def perform(self, method, fields):
        require(method in ACCEPTED or hasattr(self, f"api_{method}"), "Not Found", 404)
        return method in ACCEPTED or getattr(self, f"api_{method}")(fields)

    def api_getMe(self, _):
        return BOT | {"can_join_groups": True, "can_read_all_group_messages": True, "supports_inline_queries": False}

    def api_getWebhookInfo(self, _):
        return {"url": self.webhook, "has_custom_certificate": False, "pending_update_count": len(self.updates)}

    def api_deleteWebhook(self, fields):
        self.webhook = ""
        if str(fields.get("drop_pending_updates")).lower() == "true":
            self.updates.clear()
        return True

    def api_getChat(self, fields):
        gifts = dict.fromkeys(("unlimited_gifts", "limited_gifts", "unique_gifts", "premium_subscription"), False)
        more = {
            "accent_color_id": 0,
            "max_reaction_count": 1,
            "accepted_gift_types": gifts | {"gifts_from_channels": False},
        }
        return chat_of(self._chat(fields)) | more

    def api_setMyCommands(self, fields):
        for command in fields["commands"]:
            require(re.fullmatch(r"[a-z0-9_]{1,32}", command["command"]), "Bad Request: BOT_COMMAND_INVALID")
            require(0 < len(command["description"]) <= 256, "Bad Request: command description is too long")
        self.commands = fields["commands"]
        return True

    def api_getMyCommands(self, _):
        return self.commands

    def api_getUpdates(self, fields):
        require(not self.webhook, "Conflict: can't use getUpdates method while webhook is active", 409)
        offset, me = int(fields.get("offset") or 0), threading.current_thread()
        with self.changed:
            if offset < 0:
                self.updates = self.updates[offset:]
            for update in self.updates:
                update.confirmed = update.id < offset
            self.updates = [update for update in self.updates if not update.confirmed]
            self._poller, self.polling = me, True
            self.changed.notify_all()
            timeout = float(fields.get("timeout") or 0)
            self.changed.wait_for(lambda: self.updates or self._poller is not me or not self.running, timeout)
            if self._poller is not me:
                self.conflicts += 1
                raise Refused("Conflict: terminated by other getUpdates request", 409)
            self.polling = False
            batch = self.updates[: int(fields.get("limit") or 100)]
        while self.deaf and self.running:
            time.sleep(0.02)
        for update in batch:
            update.fetched = update.fetched or time.perf_counter()
        return [update.body for update in batch]

    def _chat(self, fields):
        chat = int(fields["chat_id"])
        require(chat not in self.blocked, "Forbidden: bot was blocked by the user", 403)
        if chat in self.migrated:
            reason = "Bad Request: group chat was upgraded to a supergroup chat"
            raise Refused(reason, migrate_to_chat_id=self.migrated[chat])
        return chat

    def _limit(self, chat):
        """About one a second in a chat, with short bursts, and twenty a minute in a group."""
        self.limit(chat, 4, 3)
        if chat < 0:
            self.limit((chat, "minute"), 20, 60)
        self.limit("all", 30, 1)

    def _text(self, fields):
        text, entities = str(fields.get("text", "")), fields.get("entities") or []
        # Markup is not parsed here, so text that has some gets the benefit of the doubt.
        shown = re.sub(r"<[^>]*>|[\\*_`]", "", text) if fields.get("parse_mode") else text
        require(text.strip(), "Bad Request: message text is empty")
        require(utf16(shown) <= 4096, "Bad Request: message is too long")
        require(len(entities) <= 100, "Bad Request: ENTITIES_TOO_LONG")
        for entity in entities:
            require(entity["offset"] + entity["length"] <= utf16(text), "Bad Request: can't parse entities")
            require("." in entity.get("url", "."), "Bad Request: wrong HTTP URL")
        return text

    def _post(self, fields, text, file=None):
        chat = self._chat(fields)
        rows = (fields.get("reply_markup") or {}).get("inline_keyboard", [])
        buttons = {button["text"]: button.get("callback_data", "url") for row in rows for button in row}
        require(all(0 < len(data.encode()) <= 64 for data in buttons.values()), "Bad Request: BUTTON_DATA_INVALID")
        self._limit(chat)
        self.drafting.discard(chat)
        topic = int(fields.get("message_thread_id") or 0) or None
        return self.as_message(self.record(Sent(next(self._message_ids), chat, topic, text, fields, buttons, file)))

    def api_sendMessage(self, fields):
        return self._post(fields, self._text(fields))

    def api_sendDocument(self, fields, field="document", most=50_000_000):
        require(0 < len(fields[field].content) <= most, "Bad Request: file must be non-empty and not too big")
        require(utf16(fields.get("caption", "")) <= 1024, "Bad Request: message caption is too long")
        return self._post(fields, fields.get("caption", ""), fields[field])

    def api_sendPhoto(self, fields):
        require(fields["photo"].content.startswith((b"\x89PNG", b"\xff\xd8")), "Bad Request: IMAGE_PROCESS_FAILED")
        return self.api_sendDocument(fields, "photo", 10_000_000)

    def api_sendMessageDraft(self, fields):
        require(self._chat(fields) > 0 and int(fields["draft_id"]), "Bad Request: TEXTDRAFT_PEER_INVALID")
        self.limit((self._chat(fields), "draft"), 4, 3)
        self.drafting.add(self._chat(fields))
        self.previews.append((self._chat(fields), self._text(fields)))
        return True

    def _find(self, fields):
        sent = next((each for each in self.visible(self._chat(fields)) if each.id == int(fields["message_id"])), None)
        require(sent, "Bad Request: message not found")
        return sent

    def api_editMessageText(self, fields):
        sent, text = self._find(fields), self._text(fields)
        is_same = (text, fields.get("entities")) == (sent.text, sent.fields.get("entities"))
        require(not is_same, "Bad Request: message is not modified")
        self._limit(sent.chat)
        self.rewrite(sent, text, fields)
        return self.as_message(sent)

    def api_editMessageReplyMarkup(self, fields):
        (sent := self._find(fields)).answered = True
        return self.as_message(sent)

    def api_deleteMessage(self, fields):
        chat = self._chat(fields)
        written = self.written.get((chat, int(fields["message_id"])))
        # A bot may delete incoming messages in a private chat, and in a group only as an administrator.
        require(not written or chat > 0, "Bad Request: message can't be deleted")
        (written or self._find(fields)).deleted = True
        return True

    def api_sendChatAction(self, fields):
        self.signs.append(self._chat(fields))
        return True

    def api_answerCallbackQuery(self, _):
        return True

    def api_getFile(self, fields):
        require(len(self.files[id := fields["file_id"]]) <= 20 * 2**20, "Bad Request: file is too big")
        return {"file_id": id, "file_unique_id": id, "file_path": id}
