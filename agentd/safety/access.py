"""Who is asking, and what they ask for."""

import hashlib
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field


class Access(BaseModel, frozen=True):
    """What the policy knows of a turn, a sub-agent or a function."""

    chat: str  # the conversation that it works for, where the owner is asked
    route: str | None = None  # the chat's address on a channel such as Telegram
    sender: Literal["owner", "guest", "system"] = "system"
    exposed: bool = False  # its context contains outside text
    goal: str | None = None
    function: str | None = None
    folder: Path | None = None  # a real path: opened to it, and the root of its relative paths
    hosts: tuple[str, ...] = ()  # granted to it alone; `*` is every public host


class Permission(BaseModel, frozen=True):
    """Something that a call will do, which an exposed conversation may not do unasked."""

    # host: send data there. standing: change a function, skill, memory file or schedule. tool: use an outside tool.
    # unsandboxed: run code on a machine where no sandbox works. This one asks even if nothing is exposed.
    kind: Literal["host", "standing", "tool", "unsandboxed"]
    subject: str  # what a lasting grant would cover: the host, the file or the tool
    detail: str  # exactly what will happen: the address, the command or the diff
    # Stored and shown, `detail` has its secrets removed. An approval covers this digest of the original.
    digest: str = Field(default_factory=lambda fields: hashlib.sha256(ascii(fields.get("detail")).encode()).hexdigest())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Permission) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def _identity(self) -> tuple[str, str, str]:
        return self.kind, self.subject, self.digest
