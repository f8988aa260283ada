"""The one way in for a person's message, whichever channel it came by."""

import hashlib
import re
import time
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, TypeVar

from agentd.durable import Batch, Conflict, new_id
from agentd.durable.syncing import deferred
from agentd.errors import UserError
from agentd.llm.entries import UserEntry
from agentd.loop.core import Core
from agentd.loop.feature import CommandContext, CommandReply
from agentd.loop.models import TURN, ChatMessage, work_of
from agentd.loop.outputs import PICTURE_SUFFIXES
from agentd.loop.store.feed import position, question_of
from agentd.safety import converters
from agentd.safety.boundary import Boundary
from agentd.safety.convert import convert

MAX_MESSAGE_LENGTH = 200_000
MAX_NAME_LENGTH = 200  # bytes, as a folder's name
COMMAND = re.compile(r"/([A-Za-z_]+)(?:\s+(.*))?", re.DOTALL)
MAX_ATTACHED_PAGES = 10  # a whole PDF is paid for with every later request, and providers refuse long ones
MARKUP = re.compile(r"[\s*_`~#>•-]")  # ignored in comparisons, since platforms change it when they quote
PLAIN_LABELS = {"yes", "no", "ok"}  # they steer nothing, and the owner types them too
HIDDEN = "(hidden)"
HIDDEN_TIMEOUT = 600  # a later message may or may not be the secret, so it is neither used nor stored
TOO_LATE = "I was still waiting for a secret, so I dropped that message unread. Send it again, or repeat the command."
T = TypeVar("T")


class TooLong(UserError):
    pass


@dataclass(frozen=True)
class Incoming:
    conversation: str
    text: str
    id: str = field(default_factory=new_id)  # a repeated id in the same conversation is the same message
    route: str = ""
    sender: Literal["owner", "guest"] = "owner"
    name: str = ""  # of a guest
    private: bool | None = None  # whether the owner's memory may be used here; None leaves it as it was
    quoted: str = ""  # what the message forwards or replies to
    quotes_me: bool = False  # it replies to the agent
    files: Sequence[Path] = ()  # from `store_file`
    position: float | None = None  # its place in the order of the platform's chat
    as_of: float | None = None  # its sender cannot have seen anything later than this time
    history: Sequence[UserEntry] = ()  # what came before, from a client that keeps the conversation itself
    tapped: bool = False  # the text is a button's


@dataclass(frozen=True)
class Receipt:
    id: str
    cursor: str  # of the feed, just before the message
    reply: str | None  # to a chat command
    is_new: bool


def check_name(core: Core, conversation: str) -> None:
    fits = len(core.home.conversation(conversation).name) <= MAX_NAME_LENGTH
    if not fits or not conversation.strip() or not conversation.isprintable() or conversation.startswith("/"):
        raise UserError("A conversation's name must be short, printable, and not start with a slash.")


def conversation_named(core: Core, typed: str) -> str:
    """Spacing and Unicode spelling make no new conversation. One that already has such a name keeps it."""
    check_name(core, typed)
    tidy = unicodedata.normalize("NFC", " ".join(typed.split()))
    if tidy == typed or core.feed.messages(typed, 1):
        return typed
    check_name(core, tidy)
    return tidy


def time_of(cursor: str) -> float | None:
    """The end of the millisecond in which an event of the feed was stored."""
    if not cursor:
        return None
    if not re.fullmatch(r"[0-9]{1,18}-[0-9]{1,18}", cursor):
        raise UserError("`seen` is not the id of an event.")
    return (position(cursor)[0] + 1) / 1000


def receive(core: Core, message: Incoming) -> Receipt:
    """Once this returns, the message is stored and will be answered."""
    cursor = core.feed.cursor(message.conversation)
    reply, is_new = store_once(
        core, f"message {message.conversation} {message.id}", lambda tx: admit(core, tx, message)
    )
    return Receipt(message.id, cursor, reply, is_new)


def store_once(core: Core, key: str, fill: Callable[[Batch], T], sync: bool = True) -> tuple[T, bool]:
    """Store a batch once per key, filling it again after a conflict. Returns `fill`'s result and whether it was new."""
    while True:
        with suppress(Conflict):
            result = fill(tx := Batch(core.engine.encode))
            with deferred(not sync):
                return result, core.engine.store(tx, once=key)


def admit(core: Core, tx: Batch, message: Incoming) -> str | None:
    """Add the message and its turn to a batch. For a chat command, returns the reply."""
    name = message.conversation
    check_name(core, name)
    if len(message.text) + len(message.quoted) + sum(len(entry.text) for entry in message.history) > MAX_MESSAGE_LENGTH:
        raise TooLong(f"The message is longer than {MAX_MESSAGE_LENGTH:,} characters. Put the text in a file instead.")
    if not (message.text.strip() or message.quoted or message.files):
        raise UserError("The message is empty.")
    message = _with_command(core, message)
    is_guest = message.sender == "guest"
    awaited, since = ("", 0.0) if is_guest else core.chats.awaited_command(name)
    is_hidden = bool(awaited) and _is_value(core, message)
    outside = is_guest or _is_untrusted_tap(core, message.text)
    text = HIDDEN if is_hidden else _concealed(core, message.text)
    shown = ChatMessage(
        id=message.id, role="user", text=text, route=message.route, files=tuple(message.files), outside=outside
    )
    core.chats.show(tx, name, shown)
    if message.route:
        core.chats.update(tx, name, route=message.route)
    if message.private is False and core.chats.is_private(name):
        with core.engine.batch() as now:  # ahead of `tx`, or a group's first command would run as in a private chat
            core.chats.update(now, name, private=0)
    if message.private is not None:
        core.chats.update(tx, name, private=int(message.private))
    if awaited:
        core.chats.hide_next(tx, name, "")
    extras = CommandReply()
    reply = (
        _take_hidden(core, tx, message, extras, awaited, since) if is_hidden else _command(core, tx, message, extras)
    )
    if reply is not None:
        if message.files and not (is_hidden or is_guest):
            for file in message.files:
                core.chats.keep_for_next_turn(tx, name, _attachment(core, file))
            reply += "\n\nI will see what you attached with your next message."
        if extras.hide_next:
            core.chats.hide_next(tx, name, extras.hide_next)
        core.chats.say(tx, name, reply, message.route, buttons=extras.buttons, asks_secret=bool(extras.hide_next))
        return reply
    # Notices follow the owner to the terminal or the console, unless the conversation is a chat app's own.
    if not message.route and not core.chats.own_route(name):
        core.chats.update(tx, name, route="")
    if not is_guest:
        tx.supersede(work_of(name), TURN)
    core.chats.start_turn(tx, name, _entries(core, message, outside), message.route)
    tx.emit("message.received", {"conversation": name, "text": message.text, "outside": outside})
    return None


def holds_secret(core: Core, message: Incoming) -> bool:
    """Whether `admit` would hide some of the message, so that it must not be stored on its way there either."""
    if message.sender != "owner":
        return False
    message = _with_command(core, message)
    is_awaited = bool(core.chats.awaited_command(message.conversation)[0]) and _is_value(core, message)
    return is_awaited or _concealed(core, message.text) != message.text


def _with_command(core: Core, message: Incoming) -> Incoming:
    """Put the command in front of a message that it recognizes, such as the address that ends a sign-in."""
    if message.sender == "owner":
        for name, command in core.features.commands.items():
            if command.recognizes(message.text):
                return replace(message, text=f"/{name} {message.text}")
    return message


def _is_value(core: Core, message: Incoming) -> bool:
    """A tap or a command is not the value that is awaited, and ends the wait."""
    match = COMMAND.fullmatch(message.text.strip())
    return not message.tapped and not (match and match[1].lower() in core.features.commands)


def _concealed(core: Core, text: str) -> str:
    match = COMMAND.fullmatch(text.strip())
    command = core.features.commands.get(match[1].lower()) if match else None
    if not (match and match[2] and command) or (shown := command.conceal(match[2])) == match[2]:
        return text
    return f"/{command.name} {shown}"


def _take_hidden(core: Core, tx: Batch, message: Incoming, extras: CommandReply, awaited: str, since: float) -> str:
    if time.time() - since > HIDDEN_TIMEOUT:
        return TOO_LATE
    name, _, argument = awaited.removeprefix("/").partition(" ")
    argument = f"{argument} {message.text.strip()}".strip()
    before = len(tx.arguments)
    try:
        if not message.text.strip():
            raise UserError("That message has no text of your own.")
        context = CommandContext(message.conversation, message.route, argument, tx, reply=extras)
        return core.features.commands[name].run(context)
    except UserError as error:
        del tx.arguments[before:]
        extras.hide_next = awaited  # or a second try would go to the model
        return f"{error} Send it again, or /cancel."


def _command(core: Core, tx: Batch, message: Incoming, extras: CommandReply) -> str | None:
    """The reply, if the message is a chat command, or a plain answer that stands for one."""
    context = CommandContext(
        message.conversation, message.route, message.text, tx, message.position, message.as_of, extras, message.id
    )
    before = len(tx.arguments)
    try:
        if match := COMMAND.fullmatch(message.text.strip()):
            return _run(core, message, match[1].lower(), replace(context, argument=(match[2] or "").strip()))
        if message.sender != "owner" or message.files or (message.quoted and not _quotes_question(core, message)):
            return None
        return next(filter(None, (hooks.on_message(context) for hooks in core.features.hooks)), None)
    except UserError as error:
        del tx.arguments[before:]
        return str(error)


def _run(core: Core, message: Incoming, name: str, context: CommandContext) -> str | None:
    if name not in core.features.commands:
        # With more words it is an ordinary message, such as "/tmp is full".
        return None if context.argument else f"There is no command /{name}. /help lists them."
    if message.sender != "owner":
        return "Only the owner can use commands."
    return core.features.commands[name].run(context)


def _quotes_question(core: Core, message: Incoming) -> bool:
    """Whether it replies to the chat's latest message, and that is a question."""
    latest = core.feed.messages(message.conversation, 1) if message.quotes_me else []
    words = MARKUP.sub("", message.quoted)
    return any(question_of(each) and words in MARKUP.sub("", each["text"]) for each in latest)


def _is_untrusted_tap(core: Core, text: str) -> bool:
    """A tap sends the button's label, and one that an untrusted call wrote is not the owner's own words."""
    return text.casefold() not in PLAIN_LABELS and core.chats.is_untrusted_label(text.strip())


def _entries(core: Core, message: Incoming, exposed: bool) -> list[UserEntry]:
    entries = [*message.history, *(_attachment(core, file) for file in message.files)]
    if message.quoted:
        entries.append(_quote(core, message))
    text = message.text if message.text.strip() else "(no text)"
    if message.sender == "owner":
        return [*entries, UserEntry(text=text, origin="owner", sender="owner", wakes=True, exposed=exposed)]
    notes = "<notes>A guest in this group wrote this, not the owner. You may answer them.</notes>"
    return [
        *entries,
        UserEntry(text=f"{message.name}: {text}", origin="outside", sender="guest", wakes=True, notes=notes),
    ]


def _quote(core: Core, message: Incoming) -> UserEntry:
    """A quote is untrusted, unless it matches a recent message of the agent's that was trusted."""
    if not message.quotes_me:
        return UserEntry(
            kind="quote", text=message.quoted, origin="outside", notes="<notes>Quoted or forwarded:</notes>"
        )
    recent, words = core.feed.messages(message.conversation, 50), MARKUP.sub("", message.quoted)
    # The answer to a command has no run, and may list what untrusted calls wrote.
    own = (each["text"] for each in recent if each["role"] == "assistant" and each["run"] and not each["outside"])
    is_clean = any(words in MARKUP.sub("", text) for text in own)
    notes = "<notes>In reply to these words of yours:</notes>"
    return UserEntry(text=message.quoted, origin="system" if is_clean else "outside", notes=notes)


def _attachment(core: Core, file: Path) -> UserEntry:
    entry = UserEntry(text=f"An attached file, saved as {file}", origin="outside")
    is_pdf = file.suffix.lower() == ".pdf"
    if is_pdf or file.suffix.lower() in PICTURE_SUFFIXES:
        with suppress(UserError):
            content = Boundary.around(core.home).read(file)
            if is_pdf and (pages := int(convert(converters.pdf_length, content))) > MAX_ATTACHED_PAGES:
                return entry.but(text=f"An attached PDF of {pages} pages, for `read`, saved as {file}")
            return entry.but(media=(core.outputs.media(content, outside=True),))
    return entry


def store_file(core: Core, name: str, content: bytes) -> Path:
    """Save what someone sent under a safe name. The same file twice is stored once."""
    plain = re.sub(r"[^\w.-]+", "_", name.replace("\\", "/").rpartition("/")[2]).lstrip(".-")[-50:] or "file"
    path = core.home.inbox / f"{hashlib.sha256(content).hexdigest()[:8]}-{plain}"
    Boundary.around(core.home).write(path, content)
    return path
