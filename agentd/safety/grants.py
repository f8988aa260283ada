"""What the owner has allowed beyond a single call."""

import hashlib
import time
from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel

from agentd.durable import Batch, Engine
from agentd.errors import UserError
from agentd.safety.access import Access, Permission
from agentd.safety.addresses import covers

ALWAYS = "always"
DAYS_KEPT = 30  # for a chat or a goal


class Grant(BaseModel, frozen=True):
    # As for a need, and two more. folder: tools may use it. direct: a program or function goes around the proxy.
    kind: Literal["host", "standing", "tool", "unsandboxed", "folder", "direct"]
    subject: str
    holder: str = ALWAYS  # or `chat:NAME`, `goal:ID`, `function:NAME`
    until: float | None = None

    @property
    def id(self) -> str:
        return hashlib.sha256(f"{self.kind} {self.holder} {self.subject}".encode()).hexdigest()[:10]

    def meets(self, access: Access, need: Permission) -> bool:
        # A function works unwatched, so what was allowed in its chat does not pass to it.
        holders = ALWAYS, holder_of(access), None if access.function else f"chat:{access.chat}"
        if self.kind != need.kind or self.holder not in holders:
            return False
        return covers(self.subject, need.subject) if self.kind == "host" else self.subject == need.subject


def holder_of(access: Access) -> str:
    if access.goal:
        return f"goal:{access.goal}"
    return f"function:{access.function}" if access.function else f"chat:{access.chat}"


def grants_for(access: Access, needs: Sequence[Permission], always: bool) -> list[Grant]:
    """Standing behaviour is opened only for a while, to a chat or a goal: any page read later could rewrite it."""
    holder = holder_of(access)
    until = None if holder.startswith("function:") else time.time() + DAYS_KEPT * 86400
    return [
        Grant(kind=need.kind, subject=need.subject)
        if always and need.kind != "standing"
        else Grant(kind=need.kind, subject=need.subject, holder=holder, until=until)
        for need in needs
        if until or need.kind != "standing"
    ]


class Grants:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def all(self) -> list[Grant]:
        live = (grant for grant in self._stored() if not _expired(grant))
        return sorted(live, key=lambda grant: (grant.kind, grant.subject, grant.holder))

    def subjects(self, kind: str) -> list[str]:
        return [grant.subject for grant in self.all() if grant.kind == kind and grant.holder == ALWAYS]

    def add(self, tx: Batch, grant: Grant) -> None:
        tx.redis("HSET", "grants", grant.id, tx.encode(grant))

    def revoke(self, tx: Batch, id_or_subject: str) -> list[Grant]:
        if not (found := [grant for grant in self.all() if id_or_subject in (grant.id, grant.subject)]):
            raise UserError(f"No grant has the id or subject {id_or_subject!r}. See /grants or `agentd grants`.")
        tx.redis("HDEL", "grants", *(grant.id for grant in found))
        return found

    def end(self, tx: Batch, holder: str) -> None:
        for grant in self._stored():
            if grant.holder == holder:
                tx.redis("HDEL", "grants", grant.id)

    def sweep(self) -> None:
        for grant in filter(_expired, self._stored()):
            self.engine.query("HDEL", "grants", grant.id)

    def _stored(self) -> list[Grant]:
        return [Grant.model_validate_json(stored) for stored in self.engine.query("HVALS", "grants")]


def _expired(grant: Grant) -> bool:
    return grant.until is not None and grant.until < time.time()
