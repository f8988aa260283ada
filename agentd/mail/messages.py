"""Reads a message as a person would see it, however badly it is formed."""

import mimetypes
import re
from collections.abc import Iterator
from contextlib import suppress
from email import message_from_bytes, policy
from email.headerregistry import HeaderRegistry
from email.message import Message
from email.utils import getaddresses, parsedate_to_datetime
from typing import Any, cast

import webencodings

from agentd.errors import UserError
from agentd.mail.models import Attachment
from agentd.safety import converters
from agentd.safety.convert import convert
from agentd.storage.text import decode

MAX_HEADER_LENGTH = 4000
MAX_PARTS = 100
ROBOTS = re.compile(r"(mailer-daemon|postmaster|(do-?not|no)[-_.]?reply|bounces?)\b")
_as_text = HeaderRegistry(use_default_map=False)  # the parsers of structured headers raise on real mail
POLICY = policy.default.clone(header_factory=lambda name, value: _as_text(name, value[:MAX_HEADER_LENGTH]))


class Mail:
    def __init__(self, raw: bytes) -> None:
        try:
            self.message: Message = message_from_bytes(_with_sound_headers(raw), policy=POLICY)
        except (RecursionError, ValueError, LookupError):
            self.message = message_from_bytes(re.split(rb"\r?\n\r?\n", raw)[0], policy=policy.compat32)
            del self.message["Content-Type"], self.message["Content-Transfer-Encoding"]
            self.message.set_payload("[This message is too badly formed to read. Open it in a mail program.]")

    def _raw(self, name: str) -> str:
        value = next((value for key, value in self.message.raw_items() if key.lower() == name), "")
        return one_line(decode(value.encode(errors="surrogateescape")).text) if not value.isascii() else one_line(value)

    def header(self, name: str) -> str:
        return _decoded(self._raw(name))

    def people(self, name: str) -> list[tuple[str, str]]:
        """Names and addresses. Split before they are decoded, so that a name cannot pass for an address."""
        with suppress(RecursionError):
            found = getaddresses([self._raw(name)[:MAX_HEADER_LENGTH]])
            return [(_decoded(person), address.lower()) for person, address in found if address]
        return []

    def listed(self, name: str) -> str:
        people = (f"{person} <{address}>" if person else address for person, address in self.people(name))
        return ", ".join(people) or self.header(name)

    @property
    def sender(self) -> str:
        return next((address for _, address in self.people("from") if "@" in address), "")

    @property
    def message_id(self) -> str:
        return next(iter(self._ids("message-id")), "")

    @property
    def references(self) -> list[str]:
        """The messages that it follows, the first one first."""
        return list(dict.fromkeys([*self._ids("references"), *self._ids("in-reply-to")]))

    def _ids(self, name: str) -> list[str]:
        return re.findall(r"<[!-;=?-~]{1,250}>", self._raw(name))

    @property
    def written(self) -> float | None:
        with suppress(ValueError, OverflowError):
            return parsedate_to_datetime(self._raw("date")).timestamp()
        return None

    @property
    def is_automatic(self) -> bool:
        """Whether a program or a list sent it, so that no program may answer it (RFC 3834)."""
        return (
            self._raw("auto-submitted").lower() not in ("", "no")
            or self._raw("precedence").lower() in ("bulk", "junk", "list", "auto_reply")
            or self._raw("return-path") == "<>"
            or any(map(self._raw, ("list-id", "list-unsubscribe", "x-autoreply", "x-autorespond")))
            or bool(ROBOTS.match(self.sender))
        )

    def text(self) -> str:
        texts = (_text_of(part) for part in self._parts() if _is_body(part))
        return "\n\n".join(filter(None, texts))

    def attachments(self) -> list[Attachment]:
        return [_attachment(part) for part in self._parts() if not _is_body(part)]

    def _parts(self) -> list[Message]:
        return [part for part, _ in zip(_leaves(self.message), range(MAX_PARTS), strict=False)]


def _with_sound_headers(raw: bytes) -> bytes:
    """Python ends the headers at a line such as `Subject : Hi` or one that lost its indent. Mail programs read on."""
    if raw.startswith((b"\r\n", b"\n")) or not (end := re.search(rb"\n\r?\n", raw)):
        return raw
    head = re.sub(rb"(?m)^([!-9;-~]+)[ \t]+:", rb"\1:", raw[: end.start()])
    return re.sub(rb"\n(?![ \t]|[!-9;-~]+:)", b"\n ", head) + raw[end.start() :]


def one_line(text: str) -> str:
    return " ".join("".join(each if each.isprintable() else " " for each in text).split())


def _decoded(header: str) -> str:
    try:
        return one_line(str(_as_text("subject", header[:MAX_HEADER_LENGTH])))
    except (ValueError, LookupError):
        return header[:MAX_HEADER_LENGTH]


def _children(part: Message) -> list[Message]:
    return cast(list[Message], part.get_payload())


def _leaves(part: Message) -> Iterator[Message]:
    if part.get_content_maintype() != "multipart" or not part.is_multipart():
        yield part
    elif part.get_content_subtype() == "alternative":
        # The last is what a mail program shows. The plain one is often a stub, and could say something else.
        forms = [list(_leaves(child)) for child in _children(part)]
        shown = next((form for form in reversed(forms) if any(map(_is_body, form))), [])
        yield from (leaf for form in forms for leaf in form if form is shown or not _is_body(leaf))
    else:
        for child in _children(part):
            yield from _leaves(child)


def _is_body(part: Message) -> bool:
    type = part.get_content_type()
    # A multipart whose boundary never comes is left as text.
    is_text = type in ("text/plain", "text/html", "message/delivery-status") or type.startswith("multipart/")
    return is_text and part.get_content_disposition() != "attachment" and not _filename(part)


def _filename(part: Message) -> str:
    with suppress(ValueError, LookupError, TypeError):
        return one_line(part.get_filename(""))
    return "attachment"


def _content(part: Message) -> bytes:
    if part.is_multipart():  # a message inside a message
        with suppress(ValueError, LookupError):
            as_it_came: Any = policy.compat32.clone(max_line_length=None)
            return b"".join(child.as_bytes(policy=as_it_came) for child in _children(part))
        return b""
    return cast(bytes, part.get_payload(decode=True)) or b""


def _text_of(part: Message) -> str:
    content, charset = _content(part), part.get_content_charset("us-ascii")
    encoding = None if charset == "us-ascii" else webencodings.lookup(charset)
    text = webencodings.decode(content, encoding)[0] if encoding else decode(content).text
    if part.get_content_subtype() == "html":
        try:
            text = convert(converters.mail_html, text.encode(errors="replace")).decode()
        except UserError as error:
            text = f"[An HTML part was left out. {error}]"
    return str(text).replace("\r\n", "\n").strip()


def _attachment(part: Message) -> Attachment:
    type = part.get_content_type()
    name = re.split(r"[/\\]", _filename(part))[-1].lstrip(". ") or f"attachment{mimetypes.guess_extension(type) or ''}"
    return Attachment(name.encode()[-200:].decode(errors="ignore"), type, _content(part))
