"""Grants and approvals, in Redis."""

import json

from agentd.durable import Batch, Engine
from agentd.errors import UserError
from agentd.safety.access import Job, Permission
from agentd.safety.grants import ALWAYS, CHAT_GRANT_SECONDS, Grant, job_of
from agentd.safety.models import Answer, ApprovalRequest

ANSWER_TTL = 90 * 86400  # long, in case the run is paused or the daemon is off


class GrantStore:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def all(self) -> list[Grant]:
        # An expired grant is hidden and not deleted, in case the clock is ahead and will be corrected.
        stored = self._stored()
        now = self.engine.now() if any(grant.until for grant in stored) else 0
        live = (grant for grant in stored if grant.until is None or grant.until >= now)
        return sorted(live, key=lambda grant: (grant.kind, grant.subject, grant.holder))

    def held(self, job: Job) -> list[Grant]:
        return [grant for grant in self.all() if grant.holder == job.holder]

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
        """A job has ended: drop its grants and its open notices."""
        tx.redis("DEL", f"reported:{holder}")
        for grant in self._stored():
            if grant.holder == holder:
                tx.redis("HDEL", "grants", grant.id)

    def realign(self, tx: Batch, now: float) -> None:
        for grant in self._stored():
            if grant.until and grant.until > now + CHAT_GRANT_SECONDS:
                self.add(tx, grant.model_copy(update={"until": now + CHAT_GRANT_SECONDS}))

    def _stored(self) -> list[Grant]:
        return [Grant.model_validate_json(stored) for stored in self.engine.query("HVALS", "grants")]


class ApprovalStore:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def all(self) -> list[ApprovalRequest]:
        return [ApprovalRequest.model_validate_json(stored) for stored in self.engine.query("HVALS", "questions")]

    def get(self, id: str) -> ApprovalRequest | None:
        stored = self.engine.query("HGET", "questions", id)
        return ApprovalRequest.model_validate_json(stored) if stored else None

    def add(self, tx: Batch, request: ApprovalRequest) -> None:
        tx.redis("HSET", "questions", request.id, tx.encode(request))

    def require_unanswered(self, tx: Batch, id: str) -> None:
        """If another answer is stored first, nothing in this batch is applied."""
        tx.require("HEXISTS", "questions", id)

    def save_answer(self, tx: Batch, id: str, answer: Answer) -> None:
        tx.redis("SET", f"answer:{id}", tx.encode(answer), "NX", "EX", ANSWER_TTL)
        tx.redis("HDEL", "questions", id)

    def answer(self, id: str) -> Answer | None:
        answer: Answer | None = json.loads(self.engine.query("GET", f"answer:{id}") or "null")
        return answer

    def delete(self, tx: Batch, id: str) -> None:
        tx.redis("HDEL", "questions", id)
        tx.redis("DEL", f"answer:{id}")

    def reported(self, request: ApprovalRequest) -> dict[str, str]:
        """For each permission that its job has lacked, the id of the notice that said so."""
        return dict(self.engine.query("HGETALL", self._reported_key(request)))

    def mark_reported(self, tx: Batch, request: ApprovalRequest) -> None:
        for permission in request.needs:
            tx.redis("HSET", self._reported_key(request), self.field(permission), request.id)

    def unmark_reported(self, tx: Batch, request: ApprovalRequest) -> None:
        tx.redis("HDEL", self._reported_key(request), *map(self.field, request.needs))

    @staticmethod
    def field(permission: Permission) -> str:
        """A digest, since a subject may hold a secret."""
        return Grant(kind=permission.kind, subject=permission.subject).id

    @staticmethod
    def _reported_key(request: ApprovalRequest) -> str:
        job = job_of(request.access)
        return f"reported:{job.holder if job else f'chat:{request.access.chat}'}"
