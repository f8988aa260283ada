"""One account's folders, over an open connection. Nothing here expunges, and reading changes no flag."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from agentd.errors import UserError
from agentd.mail import providers, query
from agentd.mail.messages import Mail
from agentd.mail.models import INBOX, Account, Folder
from agentd.mail.query import Query
from agentd.mail.store import MailStore

if TYPE_CHECKING:
    from agentd.mail.connections import Imap

FIRST_WINDOW = 500
SCAN_SECONDS = 1.0  # of reading bodies in one folder on a server with no index, after which only headers are searched
MAX_SEARCH_SECONDS = 10  # in one folder
MAX_MESSAGE_BYTES = 50_000_000
MAX_THREAD = 20
MOVED_MARGIN = 5000  # messages before the first of a thread that are searched for its replies too
GONE = "That message has been moved or deleted. Find it again with mail_search."
# The usual names of each special folder, for servers that do not mark them (RFC 6154).
SPECIAL = {
    "sent": ("sent", "sent items", "sent messages", "sent mail"),
    "drafts": ("drafts",),
    "archive": ("archive", "archives"),
    "trash": ("trash", "deleted items", "deleted messages"),
    "junk": ("junk", "spam", "junk email"),
    "all": (),
}


@dataclass(frozen=True)
class Fetched:
    folder: Folder
    uid: int
    arrived: float
    size: int
    flags: tuple[bytes, ...]
    mail: Mail

    @property
    def id(self) -> str:
        return self.folder.id_of(self.uid)


class Mailbox:
    def __init__(self, client: "Imap", account: Account, store: MailStore) -> None:
        self.client = client
        self.account = account
        self.store = store
        self.count = 0  # of the messages in the open folder
        self.remarks: list[str] = []  # what a search left out

    @cached_property
    def folders(self) -> dict[str, set[str]]:
        """Each folder's name, with the special uses that it has."""
        found = {}
        for flags, delimiter, name in self.client.list_folders():
            marks = {flag.decode().lstrip("\\").lower() for flag in flags}
            plain = str(name).lower().removeprefix(f"inbox{(delimiter or b'').decode()}")
            if "noselect" not in marks:
                found[str(name)] = marks | {f"named {use}" for use, names in SPECIAL.items() if plain in names}
        return found

    def special(self, use: str) -> str | None:
        marks = (use, f"named {use}")
        return next((name for mark in marks for name, has in self.folders.items() if mark in has), None)

    def named(self, wanted: str) -> str | None:
        same = [name for name in self.folders if name.lower() == wanted.lower()]
        use = {"spam": "junk"}.get(wanted.lower(), wanted.lower())
        found = same[0] if same else self.special(use) if use in SPECIAL else None
        return wanted if wanted in same else found or (self.special("all") if use == "archive" else None)

    def existing(self, wanted: str) -> str:
        if name := self.named(wanted):
            return name
        raise UserError(f"{self.account.address} has no folder {wanted!r}. It has: {', '.join(self.folders)}.")

    def made(self, use: str) -> str:
        """The special folder, which is created if there is none."""
        if not (name := self.named(use)):
            personal = self.client.namespace().personal if self.client.has_capability("NAMESPACE") else None
            self.client.create_folder(name := (personal[0][0] if personal else "") + use.title())
            self.folders[name] = {use}
        return name

    def usual(self) -> list[str]:
        """Where mail is kept that is neither spam nor deleted."""
        everything = self.special("all")
        return [everything] if everything else [INBOX, *filter(None, map(self.special, ("archive", "sent")))]

    def open(self, name: str, write: bool = False) -> Folder:
        status = self.client.select_folder(name, readonly=not write)
        self.count = status[b"EXISTS"]
        folder = Folder(account=self.account.address, name=name, validity=status[b"UIDVALIDITY"])
        self.store.put_folder(folder)
        return folder

    def fetch(self, folder: Folder, uids: Sequence[int], length: int | None = None) -> list[Fetched]:
        """From the open folder: the headers, or with `length` that many bytes of each whole message."""
        part = f"BODY.PEEK[]<0.{length}>" if length else "BODY.PEEK[HEADER]"
        key = b"BODY[]<0>" if length else b"BODY[HEADER]"
        answers = self.client.fetch(list(uids), ["INTERNALDATE", "RFC822.SIZE", "FLAGS", part])
        found = []
        for uid, data in sorted(answers.items()):
            if key in data:  # or else it only says that another program changed a flag
                arrived = data[b"INTERNALDATE"].timestamp() if data[b"INTERNALDATE"] else 0
                found.append(
                    Fetched(folder, uid, arrived, data[b"RFC822.SIZE"], data[b"FLAGS"], Mail(data[key] or b""))
                )
        return found

    def get(self, folder: Folder, uid: int, length: int | None = None, write: bool = False) -> Fetched:
        found = self.fetch(folder, [uid], length) if self.open(folder.name, write) == folder else []
        if not found:
            raise UserError(GONE)
        return found[0]

    def search(self, wanted: Query, limit: int) -> list[Fetched]:
        names = [self.existing(wanted.folder)] if wanted.folder else self.usual() if wanted.names_text else [INBOX]
        # The large providers keep an index of bodies, so only the round trips take time there.
        is_slow = wanted.has_words and not providers.by_server(self.account.imap)
        found = []
        for name in names:
            folder = self.open(name)
            uids, left = self._scan(wanted.everywhere(), limit, SCAN_SECONDS if is_slow else MAX_SEARCH_SECONDS)
            if left and is_slow:
                self.remarks.append(
                    f"In the oldest {left:,} messages of {name}, only senders and subjects were searched. "
                    "body:WORD searches every text, slowly."
                )
                older, left = self._scan(wanted.in_headers(), limit - len(uids), MAX_SEARCH_SECONDS, last=left)
                uids += older
            if left:
                self.remarks.append(
                    f"There was no time for the oldest {left:,} messages of {name}. Reach them with before:DATE."
                )
            found += self.fetch(folder, sorted(uids)[-limit:])
        return found

    def _scan(self, criteria: list[bytes], limit: int, seconds: float, last: int = 0) -> tuple[list[int], int]:
        """Search ever larger windows, the newest first. Also returns how many messages there was no time for."""
        uids: list[int] = []
        last, size, deadline = last or self.count, FIRST_WINDOW, time.monotonic() + seconds
        while last and len(uids) < limit:
            first, began = max(last - size, 0) + 1, time.monotonic()
            uids += self.client.find(b"%d:%d" % (first, last), b"UNDELETED", *criteria)
            last, now = first - 1, time.monotonic()
            if len(uids) < limit and now > deadline:
                return uids, last
            # A window cannot be interrupted, so it is no larger than what fits in the time that is left.
            size = max(int(size * min(4, (deadline - now) / max(now - began, 0.001))), FIRST_WINDOW)
        return uids, 0

    def thread(self, message: Fetched, length: int) -> list[Fetched]:
        """The other messages of its thread, the oldest first."""
        own, earlier = message.mail.message_id, message.mail.references
        if not (root := earlier[0] if earlier else own):
            return []
        tests = [(b"References", root), (b"In-Reply-To", own or root)]
        tests += [(b"Message-ID", id) for id in dict.fromkeys([root, *earlier[-MAX_THREAD:]])]
        criteria = query.any_of([[b"HEADER", name, query.text(id)] for name, id in tests])
        found = {}
        for name in dict.fromkeys([*self.usual(), message.folder.name]):
            folder = self.open(name)
            # Replies come after the message that began their thread, unless it was moved here later.
            is_after = folder == message.folder and not earlier
            span = [b"UID", b"%d:*" % max(message.uid - MOVED_MARGIN, 1)] if is_after else []
            uids, left = self._scan([*span, *criteria], MAX_THREAD + 1, SCAN_SECONDS)
            if left and earlier:
                self.remarks.append(f"The oldest {left:,} messages of {name} were not searched for this thread.")
            for each in self.fetch(folder, sorted(uids)[-MAX_THREAD - 1 :], length):
                if each.id != message.id and (not own or each.mail.message_id != own):
                    found[each.mail.message_id or each.id] = each
        if len(found) > MAX_THREAD:
            self.remarks.append(f"Only the newest {MAX_THREAD} of the thread's other messages are shown.")
        return sorted(found.values(), key=lambda each: each.arrived)[-MAX_THREAD:]

    def has(self, use: str, message_id: str) -> bool:
        """Whether the message is among the newest of a special folder."""
        if not (name := self.named(use)):
            return False
        self.open(name)
        return bool(self._scan([b"HEADER", b"Message-ID", query.text(message_id)], 1, 0)[0])

    def file(self, use: str, message_id: str, raw: bytes, *flags: bytes) -> None:
        """Put a copy in a special folder, unless one is there."""
        if not self.has(use, message_id):
            self.client.append(self.made(use), raw, [rb"\Seen", *flags])

    def move(self, uid: int, name: str) -> None:
        if self.client.has_capability("MOVE"):
            self.client.move([uid], name)
        else:
            self.client.copy([uid], name)
            self.client.add_flags([uid], [rb"\Deleted"])
