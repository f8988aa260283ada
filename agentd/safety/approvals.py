"""Asks the owner for approval. The run that asks waits durably, and holds no thread."""

from collections.abc import Callable, Sequence
from typing import Literal

from agentd.durable import Batch, Context, Engine, new_id
from agentd.errors import UserError
from agentd.safety.access import Access, Permission
from agentd.safety.models import Answer, ApprovalRequest, Grant, grants_for
from agentd.safety.store import ApprovalStore, GrantStore

Extent = Literal["once", "chat", "always"]
MAX_REQUEST_LENGTH = 60_000


class Refused(UserError):
    pass


class Approvals:
    def __init__(
        self, engine: Engine, grants: GrantStore, timeout: float, post: Callable[[Batch, ApprovalRequest], None]
    ) -> None:
        self.engine = engine
        self.store = ApprovalStore(engine)
        self.grants = grants
        self.timeout = timeout
        self.post = post  # shows a request to the owner

    def ask(self, ctx: Context, access: Access, permissions: Sequence[Permission]) -> None:
        id, until = ctx.step("ask", self._post, ctx, access, permissions)
        # A function can emit events, so the event only wakes the run. Only the owner can store an answer.
        ctx.wait(f"answered.{id}", until, lambda _: self.store.answer(id) is not None)
        answer = ctx.step("answer", self._collect, ctx, id)
        if not answer:
            raise Refused("The owner did not answer the request for approval in time, so this was not done.")
        if not answer["approved"]:
            raise Refused(f"The owner denied this. {answer['reason']}".strip())

    def _post(self, ctx: Context, access: Access, permissions: Sequence[Permission]) -> tuple[str, float]:
        now = ctx.clock()
        request = ApprovalRequest(
            id=new_id()[:8], run=ctx.run.id, access=access, needs=tuple(permissions), at=now, until=now + self.timeout
        )
        if len(request.text) > MAX_REQUEST_LENGTH:
            raise UserError(
                f"This needs approval, but is over {MAX_REQUEST_LENGTH:,} characters. Do it in smaller parts."
            )
        self.store.add(ctx.tx, request)
        self.post(ctx.tx, request)
        return request.id, request.until

    def _collect(self, ctx: Context, id: str) -> Answer | None:
        self.store.delete(ctx.tx, id)
        return self.store.answer(id)

    def pending(self, chat: str | None = None) -> list[ApprovalRequest]:
        """The requests that a run still waits on, the oldest first."""
        asked = (request for request in self.store.all() if chat in (None, request.access.chat))
        live = (request for request in asked if (run := self.engine.get(request.run)) and not run.finished)
        return sorted(live, key=lambda request: request.at)

    def find(self, id: str) -> ApprovalRequest:
        if not (found := [request for request in self.pending() if request.id == id.lower()]):
            raise UserError(f"No approval {id} is waiting. It was answered, stopped or timed out.")
        return found[0]

    def approve(self, tx: Batch, request: ApprovalRequest, extent: Extent = "once") -> list[Grant]:
        """Returns the grants that it makes, which also answer the other requests that they cover."""
        self._decide(tx, request, True)
        grants = [] if extent == "once" else grants_for(request.access, request.needs, extent == "always")
        for grant in grants:
            self.grants.add(tx, grant)
        for other in self.pending() if grants else ():
            if all(any(grant.meets(other.access, permission) for grant in grants) for permission in other.needs):
                self._answer(tx, other, True)
        return grants

    def deny(self, tx: Batch, request: ApprovalRequest, reason: str = "") -> None:
        self._decide(tx, request, False, reason)

    def _decide(self, tx: Batch, request: ApprovalRequest, approved: bool, reason: str = "") -> None:
        self.store.require_unanswered(tx, request.id)
        self._answer(tx, request, approved, reason)

    def _answer(self, tx: Batch, request: ApprovalRequest, approved: bool, reason: str = "") -> None:
        self.store.save_answer(tx, request.id, Answer(approved=approved, reason=reason))
        tx.emit(f"answered.{request.id}")

    def sweep(self) -> None:
        """Forget the requests of runs that were stopped and have since expired."""
        for request in self.store.all():
            if not self.engine.get(request.run):
                with self.engine.batch() as tx:
                    self.store.delete(tx, request.id)
