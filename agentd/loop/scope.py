"""The scope that the agent works in, the outcome of its work, and what turn hooks are given."""

from dataclasses import dataclass, field
from typing import Any, Self

from pydantic import BaseModel

from agentd.llm.entries import Reply, UserEntry
from agentd.llm.spending import Payer
from agentd.safety.access import Access


class Scope(Access, frozen=True):
    conversation: str  # whose transcript it uses: the chat's for a turn, its own for a sub-agent
    role: str = "main"  # also the name of its prompt file
    private: bool = True  # it may see the owner's memory
    tools: tuple[str, ...] | None = None  # only these, in place of all that are offered to its role
    model: str | None = None
    own_budget: bool = False

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    @property
    def payer(self) -> Payer:
        return Payer(
            cause="goal" if self.goal else "chat" if self.role == "main" else self.role,
            conversation=self.chat,
            goal=self.goal,
            function=self.function,
            attended=self.sender == "owner",
            own_budget=self.own_budget,
        )


def in_chat(scope: Scope) -> bool:
    """Whether it is a conversation's own turn, not a sub-agent's."""
    return scope.role == "main"


class Outcome(BaseModel, frozen=True):
    text: str = ""
    halted: bool = False  # the loop was stopped, and `text` says why
    final: Any = None  # from a tool whose call is the answer
    exposed: bool = False
    spoke: bool = False  # the chat has been sent a tool's message, or words that came before a tool call
    used: tuple[str, ...] = ()  # the name of each tool that was called
    reply: Reply | None = None  # the answer, which joins the transcript only when it is delivered


class Halt(Exception):
    """Raised before a model call to end the loop. The text says why."""


@dataclass
class Opening:
    """A turn that is about to start. It goes ahead only if one of its entries wakes the agent."""

    scope: Scope
    entries: list[UserEntry]
    tag: list[str | int] | None = None  # as given to `Chats.start_turn`
    compacting: bool = False  # /compact only needs the scope that a turn would have, and no turn follows


@dataclass(frozen=True)
class FollowUp:
    """A notice that is sent after the turn's answer."""

    text: str
    label: str  # of its button
    command: str


@dataclass
class Ending:
    scope: Scope
    outcome: Outcome
    deliver: bool = True  # False keeps the answer out of the chat
    follow_ups: list[FollowUp] = field(default_factory=list)
