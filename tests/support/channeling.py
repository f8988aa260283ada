"""Telegram, Slack and Discord behind the same few verbs, so that one suite tests them all."""

import io
import itertools
import re
import time
from contextlib import ExitStack, contextmanager

from PIL import Image

from tests.support.harness import Daemon, unique, until
from tests.support.scripted.discord import BOT, ScriptedDiscord
from tests.support.scripted.slack import ME, ScriptedSlack, pings
from tests.support.scripted.telegram import ScriptedTelegram

OWNERS = range(1, 400)
_owners, _others = iter(OWNERS), itertools.count(1000)


class Side:
    """Each test gets a private chat of its own, with an account of the owner's."""

    def __init__(self, daemon, server):
        self.daemon, self.model, self.server = daemon, daemon.model, server
        self.owner, self.chat = self.person(next(_owners))

    def stranger(self):
        return self.person(next(_others))

    def paired(self):
        user, chat = self.stranger()
        self.server.write(chat, "hello")
        self.daemon.app.channels.pair(re.search(r"agentd pair (\w+)", self.heard("agentd pair", chat).text)[1])
        return user, chat

    def route(self, chat=None):
        return f"{self.name}:{chat or self.chat}"

    def script(self, *steps):
        """A marker that the model answers with these steps, or else with `re MARKER`."""
        marker = unique("say")
        self.model.script(marker, *steps or [f"re {marker}"])
        return marker

    def say(self, text, **fields):
        return self.server.write(self.chat, text, **fields)

    def heard(self, part, chat=None):
        return self.server.heard(chat or self.chat, part)

    def texts(self, chat=None):
        return self.server.texts(chat or self.chat)

    def round_trip(self):
        """Once it is over, all that was written before it has been taken in."""
        self.say(marker := self.script())
        self.heard(f"re {marker}")
        return marker

    def allowed_group(self):
        group = self.group()
        self.command(group, "group allow")
        self.heard("without your memory", group)
        return group


class TelegramSide(Side):
    name, sending, receiving = "telegram", "sendMessage", "getUpdates"
    mark = "/"  # of a command

    def person(self, number):
        return number, number

    def group(self):
        return -next(_others)

    def mention(self, group, text, user=None, thread=None):
        return self.server.write(group, f"@agent_bot {text}", user or self.owner, thread)

    def command(self, chat, text, user=None, thread=None):
        name, _, argument = text.partition(" ")
        return self.server.write(chat, f"/{name}@Agent_Bot {argument}".strip(), user or self.owner, thread)

    def thread(self, chat):
        return next(_others)

    def upload(self, name, content, text):
        return self.say(None, document=self.server.file(content, file_name=name), caption=text)

    def speak(self, content):
        return self.say(None, voice=self.server.file(content, duration=1))

    def forward(self, text, comment):
        self.say(comment + " " * 3000)  # long enough to wait for what follows, which the instant model would not
        origin = {"type": "hidden_user", "date": int(time.time()), "sender_user_name": "Someone"}
        return self.say(text, forward_origin=origin)

    def is_to(self, chat):
        return lambda fields: str(fields.get("chat_id")) == str(chat)

    def is_quiet(self, sent):
        entities = sent.fields.get("entities", [])
        code = sum(entity["type"] == "code" for entity in entities)
        has_no_ping = code >= sent.text.count(" @") and not any("tg:" in entity.get("url", "") for entity in entities)
        return has_no_ping and sent.fields["link_preview_options"]["is_disabled"]

    def code_in(self, sent):
        units = sent.text.encode("utf-16-le")
        blocks = [entity for entity in sent.fields.get("entities", []) if entity["type"] == "pre"]
        return "\n".join(units[2 * e["offset"] : 2 * (e["offset"] + e["length"])].decode("utf-16-le") for e in blocks)


class SlackSide(Side):
    name, sending, receiving = "slack", "chat.postMessage", "apps.connections.open"
    mark = "!"

    def person(self, number):
        return f"U{number}", f"D{number}"

    def group(self):
        return f"C{next(_others)}"

    def mention(self, group, text, user=None, thread=None):
        return self.server.write(group, f"<@{ME}> {text}", user or self.owner, thread)

    def command(self, chat, text, user=None, thread=None):
        return self.server.write(chat, f"!{text}", user or self.owner, thread)

    def thread(self, chat):
        return self.server.write(chat, "A thread starts here.", "U999").ts

    def upload(self, name, content, text):
        return self.say(text, subtype="file_share", files=[self.server.file(content, name=name)])

    def speak(self, content):
        return self.say(
            "", subtype="file_share", files=[self.server.file(content, name="a.m4a", subtype="slack_audio")]
        )

    def forward(self, text, comment):
        return self.say(comment, attachments=[{"is_share": True, "author_name": "Someone", "text": text}])

    def is_to(self, chat):
        return lambda fields: fields.get("channel") == chat

    def is_quiet(self, sent):
        unfurls = sent.fields["unfurl_links"] or sent.fields["unfurl_media"]
        return not (pings(sent.text) or unfurls or {"link_names", "parse"} & set(sent.fields))

    def code_in(self, sent):
        assert sent.text.count("```") % 2 == 0
        return "".join(sent.text.split("```")[1::2])


class DiscordSide(Side):
    name, sending, receiving = "discord", "create_message", "get_gateway"
    mark = "/"

    def person(self, number):
        return str(number), self.server.direct(str(number))

    def group(self):
        return self.server.channel()

    def mention(self, group, text, user=None, thread=None):
        return self.server.write(group, f"<@{BOT['id']}> {text}", user or self.owner, thread)

    def command(self, chat, text, user=None, thread=None):
        return self.server.write(chat, f"/{text}", user or self.owner, thread)

    def thread(self, chat):
        return self.server.channel(parent=chat)

    def upload(self, name, content, text):
        return self.say(text, attachments=[self.server.file(content, name)])

    def speak(self, content):
        return self.say("", flags=1 << 13, attachments=[self.server.file(content, "voice-message.ogg")])

    def forward(self, text, comment):
        return self.say(comment, message_snapshots=[{"message": {"type": 0, "content": text}}])

    def is_to(self, chat):
        return lambda fields: fields.get("channel") == chat

    def is_quiet(self, sent):
        return sent.fields["allowed_mentions"] == {"parse": []} and sent.fields["flags"] & 4

    code_in = SlackSide.code_in


SIDES = {"telegram": TelegramSide, "slack": SlackSide, "discord": DiscordSide}
SERVERS = {"telegram": ScriptedTelegram, "slack": ScriptedSlack, "discord": ScriptedDiscord}


class Pocket:
    """A daemon with these channels on."""

    def __init__(self, daemon, servers):
        self.daemon, self.servers = daemon, servers
        vars(self).update(servers)
        for name, server in servers.items():
            owners = (f"U{number}" if name == "slack" else str(number) for number in OWNERS)
            daemon.env |= server.env | {f"AGENTD_{name.upper()}__OWNERS": ",".join(owners)}

    def side(self, name):
        return SIDES[name](self.daemon, self.servers[name])

    def sides(self):
        return tuple(map(self.side, self.servers))

    def broken_rules(self):
        """Since the last look, apart from the refusals that a well-behaved bot meets."""
        refused = [each for server in self.servers.values() for each in server.refused]
        for server in self.servers.values():
            server.refused.clear()
        return [each for each in refused if not each[1].startswith(("Too Many", "Conflict"))]


@contextmanager
def pocket_in(folder, channels=("telegram", "slack")):
    with ExitStack() as running:
        pocket = Pocket(Daemon(folder), {name: running.enter_context(SERVERS[name]()) for name in channels})
        running.callback(pocket.daemon.close)
        yield pocket


def picture():
    Image.new("RGB", (8, 8), "red").save(out := io.BytesIO(), "PNG")
    return out.getvalue()


def request_for(side, marker):
    return until(lambda: side.model.seen(marker), what=marker)[-1]
