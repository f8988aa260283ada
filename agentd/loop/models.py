"""The loop's stored records and kinds of run.

A `route` is a chat's address on a channel, such as `telegram:42`. An empty route means only the feed, which the
terminal, the console and HTTP read. None means wherever the conversation was last written to from.
"""

import hashlib
import time
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from agentd.durable import Kind, new_id
from agentd.llm.entries import Call, Result
from agentd.loop.scope import Outcome, Scope
from agentd.safety.access import Permission


class Chat(BaseModel, frozen=True):
    route: str = ""
    private: bool = True  # the owner's memory may be used here
    model: str = ""  # chosen with /model

    @property
    def is_group(self) -> bool:
        """Only a group has `private` stored, whichever way it is set."""
        return "private" in self.model_fields_set


class Button(BaseModel, frozen=True):
    label: str
    command: str  # the chat command that a tap stands for


class ChatMessage(BaseModel, frozen=True):
    """A message as people see it."""

    id: str = Field(default_factory=new_id)
    role: Literal["user", "assistant"] = "assistant"
    text: str
    at: float = Field(default_factory=time.time)
    run: str | None = None  # that sent it; None for a person's message and for the answer to a command
    route: str = ""
    notice: bool = False  # written by the daemon, not by the model
    outside: bool = False
    buttons: tuple[Button, ...] = ()
    files: tuple[Path, ...] = ()
    interim: bool = False  # part of a reply whose turn goes on
    asks_secret: bool = False  # so a client masks what is typed next, and keeps it out of its history


class AnswerMark(BaseModel, frozen=True):
    """A question on a channel that is to be shown as answered."""

    route: str
    message: str  # the id of its `ChatMessage`
    text: str
    outcome: str


class TurnInput(BaseModel, frozen=True):
    route: str | None = None
    tag: list[str | int] | None = None  # lets the feature that started the turn recognise it


class JobInput(BaseModel, frozen=True):
    scope: Scope
    call: Call
    needs: tuple[Permission, ...] = ()  # what the owner must allow first
    replaces: bool = False  # the call is the clean view's, and differs from the one in the transcript


class ReportInput(BaseModel, frozen=True):
    job: str
    call: Call
    route: str | None = None
    goal: str | None = None


class SubagentInput(BaseModel, frozen=True):
    task: str
    scope: Scope


class MaintenanceInput(BaseModel, frozen=True):
    route: str | None = None
    at: float = Field(default_factory=time.time)  # when it was asked for


class ReflectionInput(BaseModel, frozen=True):
    scope: Scope
    text: str


# Its result is the start of the answer, or None if nothing called for one.
TURN: Kind[TurnInput, str | None] = Kind("turn", TurnInput, str | None, attempts=12)
# One run for each message to a channel, in order for each route.
DELIVERY: Kind[ChatMessage, None] = Kind("delivery", ChatMessage, None, queue="gateway", quiet=True)
ANSWER_MARK: Kind[AnswerMark, None] = Kind("answer-mark", AnswerMark, None, queue="gateway", quiet=True)
JOB = Kind("job", JobInput, Result, quiet=True)
REPORT: Kind[ReportInput, None] = Kind("report", ReportInput, None, quiet=True)
SUBAGENT = Kind("subagent", SubagentInput, Outcome, attempts=12)
RENEWAL: Kind[MaintenanceInput, None] = Kind("renewal", MaintenanceInput, None)
COMPACTION: Kind[MaintenanceInput, None] = Kind("compaction", MaintenanceInput, None, attempts=3)
IDLE_COMPACTION: Kind[MaintenanceInput, None] = Kind("idle-compaction", MaintenanceInput, None, quiet=True)
PARKING: Kind[MaintenanceInput, None] = Kind("parking", MaintenanceInput, None, quiet=True)
REFLECTION: Kind[ReflectionInput, None] = Kind("reflection", ReflectionInput, None, attempts=5)


def work_of(conversation: str) -> str:
    """The key that a conversation's turns share, and the group of runs that /stop cancels."""
    return f"chat:{conversation}"


def job_id(run: str, call: Call) -> str:
    return hashlib.sha256(f"{run} {call.id}".encode()).hexdigest()[:12]


def report_id(job: str) -> str:
    return f"report-{job}"
