"""Who is asking, and what they ask for."""

import hashlib
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, field_validator

from agentd.safety.kinds import KINDS

MAX_TITLE_LENGTH = 200


class Job(BaseModel, frozen=True):
    """What a yes is given to: one request of the owner's, a goal, a schedule or a function."""

    kind: Literal["request", "goal", "schedule", "function"]
    id: str  # a later job with the same id would inherit the grants, so end them with `GrantStore.end`
    title: str = ""  # the request, the objective, the task and its times, or the function's name; may be untrusted

    @property
    def holder(self) -> str:
        return f"{self.kind}:{self.id}"


class Access(BaseModel, frozen=True):
    """What the policy knows of a turn, a sub-agent or a function."""

    chat: str  # the conversation that it works for, where the owner is asked
    route: str | None = None  # the chat's address on a channel such as Telegram
    sender: Literal["owner", "guest", "system"] = "system"
    exposed: bool = False  # its context contains untrusted text
    job: Job | None = None
    run: str = ""  # the turn or scheduled run that the work began in
    attended: bool = True  # the owner is there to be asked; otherwise what lacks a permission is refused at once
    goal: str | None = None
    function: str | None = None
    folder: Path | None = None  # a real path: opened to it, and the root of its relative paths
    hosts: tuple[str, ...] = ()  # granted to it alone; `*` is every public host


def _digest(text: str) -> str:
    return hashlib.sha256(ascii(text).encode()).hexdigest()


class Permission(BaseModel, frozen=True):
    """Something that a call will do, which an untrusted call may not do unasked."""

    kind: str  # one of `KINDS`
    subject: str  # what a grant would cover: the address, the host, the file or the tool
    detail: str  # exactly what will happen: the command or the diff. Empty if the subject says it all
    summary: str = ""  # Markdown made by code, which says in words what `detail` comes to
    job: Job | None = None  # asked on behalf of this job, which the call creates, and not of the caller's own
    even_trusted: bool = False  # a trusted call needs it too
    once: bool = False  # a plain yes covers this call alone, as for an outgoing message
    folder: Path | None = None  # the real path of the folder that a command works in, for "always in this folder"
    # Stored and shown, those texts have their secrets removed. An approval covers this digest of the originals.
    digest: str = Field(default_factory=lambda fields: _digest(fields.get("summary", "") + fields.get("detail", "")))

    @field_validator("kind")
    @classmethod
    def _is_known(cls, kind: str) -> str:
        if kind not in KINDS:
            raise ValueError(f"{kind} is not a kind of permission")
        return kind

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Permission) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def _identity(self) -> tuple[str, str, str]:
        return self.kind, self.subject, self.digest
