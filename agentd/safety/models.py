"""Grants, and requests for approval."""

import hashlib
import time
from collections.abc import Sequence
from typing import TypedDict

from pydantic import BaseModel

from agentd.safety.access import Access, Permission
from agentd.safety.addresses import covers
from agentd.safety.kinds import KINDS
from agentd.safety.quoting import code_block, span

NOTE = "a note"  # the subject of an offer to keep something in memory
ALWAYS = "always"
DAYS_KEPT = 30  # for a chat or a goal


class Grant(BaseModel, frozen=True):
    kind: str  # one of `KINDS`
    subject: str
    holder: str = ALWAYS  # or `chat:NAME`, `goal:ID`, `function:NAME`
    until: float | None = None

    @property
    def id(self) -> str:
        return hashlib.sha256(f"{self.kind} {self.holder} {self.subject}".encode()).hexdigest()[:10]

    def meets(self, access: Access, permission: Permission) -> bool:
        # A function runs unattended, so what was allowed in its chat does not pass to it.
        holders = ALWAYS, holder_of(access), None if access.function else f"chat:{access.chat}"
        job = permission.job or access.job
        if self.kind != permission.kind or self.holder not in (*holders, job and job.holder):
            return False
        return covers(self.subject, permission.subject) if self.kind == "host" else self.subject == permission.subject


def holder_of(access: Access) -> str:
    if access.goal:
        return f"goal:{access.goal}"
    return f"function:{access.function}" if access.function else f"chat:{access.chat}"


def grants_for(access: Access, permissions: Sequence[Permission], always: bool) -> list[Grant]:
    """Protected files are opened only for a while, to a chat or a goal: any page read later could rewrite them."""
    holder = holder_of(access)
    until = None if holder.startswith("function:") else time.time() + DAYS_KEPT * 86400
    return [
        Grant(kind=permission.kind, subject=permission.subject)
        if always and permission.kind != "standing"
        else Grant(kind=permission.kind, subject=permission.subject, holder=holder, until=until)
        for permission in permissions
        if until or permission.kind != "standing"
    ]


class ApprovalRequest(BaseModel, frozen=True):
    id: str
    run: str
    access: Access
    needs: tuple[Permission, ...]
    at: float
    until: float

    @property
    def is_offer(self) -> bool:
        return all(permission.kind == "standing" and permission.subject == NOTE for permission in self.needs)

    @property
    def text(self) -> str:
        """Markdown that shows all of what is approved, in which none of that can act as markup."""
        parts = [f"Approval needed ({self.id})."]
        for detail in dict.fromkeys(permission.detail for permission in self.needs):
            actions = (
                KINDS[permission.kind].action.format(span(permission.subject))
                for permission in self.needs
                if permission.detail == detail
            )
            parts += [
                "Keep this in memory?" if self.is_offer else f"May I {' and '.join(actions)}?",
                code_block(detail),
            ]
        if self.access.exposed:
            parts.append("I ask because text from outside was read, and could be behind this.")
        return "\n\n".join(parts)

    @property
    def choices(self) -> dict[str, str]:
        """The chat command for each label."""
        if self.is_offer:
            return {"Keep": f"/approve {self.id}", "Discard": f"/deny {self.id}"}
        holder = holder_of(self.access).partition(":")[0]
        choices = {"Approve once": f"/approve {self.id}"}
        if grants_for(self.access, self.needs, always=False):
            choices[f"For this {holder}"] = f"/approve {self.id} chat"
        if any(permission.kind != "standing" for permission in self.needs):
            choices["Always"] = f"/approve {self.id} always"
        return choices | {"Deny": f"/deny {self.id}"}


class Answer(TypedDict):
    approved: bool
    reason: str
