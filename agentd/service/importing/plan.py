"""What another assistant's home holds, in agentd's terms. Making a plan changes nothing."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agentd.errors import UserError, explain

WRONG_SHAPE = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError, sqlite3.Error)


@dataclass(frozen=True)
class Job:
    id: str  # in the other assistant
    text: str
    at: float | None = None
    every: float | None = None  # seconds
    cron: str | None = None  # with the seconds first, if it has six fields
    zone: str | None = None  # the owner's, if it names none
    paused: bool = False
    route: str = ""  # where it reported, such as `telegram:42`

    def __str__(self) -> str:
        when = f"cron {self.cron} {self.zone or ''}" if self.cron else "once"
        when = f"every {self.every / 60:g} min" if self.every else when.strip()
        return f"{' '.join(self.text.split())[:70]} ({when}{', paused' if self.paused else ''})"


@dataclass(frozen=True)
class Message:
    conversation: str
    role: str
    text: str
    at: float
    is_owners: bool = False


@dataclass
class Plan:
    name: str
    root: Path
    texts: dict[str, str] = field(default_factory=dict)  # by path in agentd's workspace
    skills: list[Path] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)
    servers: dict[str, dict[str, Any]] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    tokens: dict[str, str] = field(default_factory=dict)  # settings that are secret
    keys: dict[str, str] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)  # its `.env`; only what is needed becomes a key
    messages: list[Message] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)

    @property
    def slug(self) -> str:
        return self.name.lower()

    def leave(self, what: object, why: str) -> None:
        if (line := f"{what}: {why}") not in self.left_out:
            self.left_out.append(line)

    @contextmanager
    def attempt(self, what: object) -> Iterator[None]:
        """One thing that fails is left out, and does not stop the others."""
        try:
            yield
        except (UserError, OSError) as error:
            self.leave(what, explain(error))
        except WRONG_SHAPE as error:
            self.leave(what, f"It could not be read ({type(error).__name__}: {str(error)[:100]}).")

    def add_text(self, file: str, text: str) -> None:
        if text.strip():
            self.texts[file] = "\n\n".join(filter(None, (self.texts.get(file), text.strip())))

    def is_owner(self, channel: object, user: object) -> bool:
        return str(user) in self.settings.get(f"{channel}.owners", ())

    def without_keys(self, text: str) -> str:
        for name, value in {**self.keys, **self.tokens}.items():
            text = text.replace(value, f"[secret {name}]") if len(value) >= 8 else text
        return text

    def preview(self) -> list[str]:
        notes = [file for file in self.texts if "/" in file]
        conversations = {message.conversation for message in self.messages}
        lines = [
            *(f"{file}: {len(text):,} characters" for file, text in self.texts.items() if "/" not in file),
            f"Files of notes: {len(notes):,}" if notes else "",
            f"Skills: {', '.join(skill.name for skill in self.skills)}" if self.skills else "",
            *(f"Job: {job}" for job in self.jobs),
            *(f"MCP server {name}: {_target(server)}" for name, server in self.servers.items()),
            *(f"Setting {key} = {value}" for key, value in self.settings.items()),
            f"Past conversations: {len(conversations):,}, with {len(self.messages):,} messages"
            if conversations
            else "",
            f"Keys, if you agree: {', '.join([*self.keys, *self.tokens])}" if self.keys or self.tokens else "",
        ]
        return [self.without_keys(line) for line in lines if line]


def _target(server: dict[str, Any]) -> str:
    return str(server.get("url") or " ".join([server.get("command", ""), *server.get("args", ())]))
