"""Past conversations, read from the files that the feed only ever appends to."""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

from agentd.errors import UserError
from agentd.memory.logs import stamp_of
from agentd.memory.notes import Note
from agentd.storage.config import Settings
from agentd.storage.files import read_text
from agentd.storage.home import Home

FOLDER = "conversations"
Active = Callable[[float], Iterable[str]]  # the names of the conversations that have had a message since a time


class Messages:
    """A conversation's `file` is the path of its folder, relative to the home."""

    def __init__(self, home: Home, settings: Settings) -> None:
        self.home = home
        self.settings = settings
        self.hidden = home.root / "forgotten.json"

    def file(self, conversation: str) -> str:
        return f"{FOLDER}/{self.home.conversation(conversation).name}"

    def files(self) -> set[str]:
        try:
            return {f"{FOLDER}/{name}" for name in os.listdir(self.home.root / FOLDER)}  # noqa: PTH208
        except FileNotFoundError:
            return set()

    def stamps(self, files: Iterable[str]) -> dict[str, str]:
        """Of those that exist."""
        root = self.home.root
        return {file: stamp for file in files if (stamp := stamp_of(f"{root}/{file}/messages.jsonl"))}

    def read(self, file: str, offset: int, count: int) -> Iterator[tuple[int, bytes]]:
        """Up to `count` whole lines from an offset, each with the offset at which it starts."""
        with suppress(FileNotFoundError), (self.home.root / file / "messages.jsonl").open("rb") as lines:
            lines.seek(offset)
            for _, line in zip(range(count), lines, strict=False):
                if line.endswith(b"\n"):
                    yield offset, line
                offset += len(line)

    def parse(self, file: str, number: int, line: bytes) -> Note | None:
        try:
            message = json.loads(line)
            text, at = (
                message["text"].encode(errors="replace").decode(),
                datetime.fromtimestamp(message["at"], self.settings.zone),
            )
        except (ValueError, KeyError, TypeError):
            return None
        # Approval requests are not indexed: they quote text that the owner has not accepted.
        if message.get("buttons") or not text.strip():
            return None
        role = message.get("role", "")
        return Note(file, number, text, at.isoformat(" ")[:16], _is_untrusted(message), role=role)

    def forgotten(self) -> dict[str, str]:
        """By source, a digest of each message that recall must not find. Only format 1 wrote these."""
        try:
            return dict(json.loads(read_text(self.hidden) or "{}"))
        except (ValueError, TypeError):
            raise UserError(f"{self.hidden} is damaged. Delete it, and forget those messages again.") from None


def _is_untrusted(message: dict[str, Any]) -> bool:
    """Format 1, which has no field `interim`, left replies unmarked that were written after reading files or output."""
    is_old_reply = message.get("role") != "user" and "interim" not in message
    return is_old_reply or bool(message.get("outside"))
