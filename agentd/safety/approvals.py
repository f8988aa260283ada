"""Asks the owner. Attended work waits durably and holds no thread; unattended work is refused, and reported once."""

from collections.abc import Sequence
from typing import Protocol

from agentd.durable import Batch, Context, Engine, new_id
from agentd.errors import UserError
from agentd.safety.access import Access, Permission
from agentd.safety.grants import Extent, Grant, grants_for
from agentd.safety.models import Answer, ApprovalRequest
from agentd.safety.store import ApprovalStore, GrantStore

MAX_REQUEST_LENGTH = 60_000
MAX_OPEN_NOTICES = 3  # of one job, so that one which wants a new address on each run does not flood the chat
UNATTENDED = (
    "This needs the owner's permission, so it was not done. They have been told, and need no reminder. "
    "Do not try it again now. Do what you can without it."
)
WITHDRAWN = "No longer needed"
OUTCOMES = {"always": "Approved, always", "folder": "Approved, always in this folder"}


class Refused(UserError):
    pass


class Messenger(Protocol):
    """Shows questions to the owner."""

    def post(self, tx: Batch, request: ApprovalRequest) -> None: ...

    def close(self, tx: Batch, request: ApprovalRequest, outcome: str) -> None:
        """Show it as answered, wherever it was posted."""

    def resume(self, tx: Batch, request: ApprovalRequest) -> None:
        """Tell unattended work that it now has the permission which it went without."""


class Approvals:
    def __init__(self, engine: Engine, grants: GrantStore, timeout: float, messenger: Messenger) -> None:
        self.engine = engine
        self.store = ApprovalStore(engine)
        self.grants = grants
        self.timeout = timeout
        self.messenger = messenger

    def ask(self, ctx: Context, access: Access, permissions: Sequence[Permission]) -> None:
        if not (posted := ctx.step("ask", self._post, ctx, access, permissions)):
            raise Refused(UNATTENDED)
        id, until = posted
        # A function can emit events, so the event only wakes the run. Only the owner can store an answer.
        ctx.wait(f"answered.{id}", until, lambda _: self.store.answer(id) is not None)
        answer = ctx.step("answer", self._collect, ctx, id)
        if not answer:
            raise Refused("The owner did not answer the request for approval in time, so this was not done.")
        if not answer["approved"]:
            raise Refused(f"The owner denied this. {answer['reason']}".strip())

    def _post(self, ctx: Context, access: Access, permissions: Sequence[Permission]) -> tuple[str, float] | None:
        if not access.attended:
            self.report(ctx.tx, access, permissions)
            return None
        request = self._request(access, permissions, ctx.run.id)
        self._add(ctx.tx, request)
        return request.id, request.at + self.timeout

    def report(self, tx: Batch, access: Access, permissions: Sequence[Permission]) -> None:
        """Tell the owner what unattended work lacks, unless they were told before, whatever they answered."""
        request = self._request(access.model_copy(update={"attended": False}), permissions, run="")
        told = self.store.reported(request)
        if all(self.store.field(permission) in told for permission in permissions):
            return
        if sum(other.id in told.values() for other in self.store.all()) < MAX_OPEN_NOTICES:
            self._add(tx, request)
            self.store.mark_reported(tx, request)

    def _request(self, access: Access, permissions: Sequence[Permission], run: str) -> ApprovalRequest:
        now = self.engine.now()
        until = now + self.timeout if run else None
        request = ApprovalRequest(
            id=new_id()[:8], run=run, access=access, needs=tuple(permissions), at=now, until=until
        )
        held = self.grants.held(request.job) if request.job else []
        return request.model_copy(update={"held": tuple(grant for grant in held if not grant.digest)})

    def _add(self, tx: Batch, request: ApprovalRequest) -> None:
        if len(request.text) > MAX_REQUEST_LENGTH:
            raise Refused(f"This needs approval, but is over {MAX_REQUEST_LENGTH:,} characters. Do it in parts.")
        self.store.add(tx, request)
        self.messenger.post(tx, request)

    def _collect(self, ctx: Context, id: str) -> Answer | None:
        if unanswered := self.store.get(id):
            self.messenger.close(ctx.tx, unanswered, "Not answered in time")
        self.store.delete(ctx.tx, id)
        return self.store.answer(id)

    def pending(self, chat: str | None = None) -> list[ApprovalRequest]:
        """The requests that can still be answered, the oldest first."""
        asked = (request for request in self.store.all() if chat in (None, request.access.chat))
        return sorted(filter(self._is_open, asked), key=lambda request: request.at)

    def _is_open(self, request: ApprovalRequest) -> bool:
        if not request.run:  # a notice ends with its job, so that its button grants nothing to a namesake
            return request.id in self.store.reported(request).values()
        run = self.engine.get(request.run)
        return bool(run and not run.finished)

    def find(self, id: str) -> ApprovalRequest:
        request = self.store.get(id.lower())
        if not request or not self._is_open(request):
            raise UserError("No approval is waiting for that any more. It was answered, stopped or timed out.")
        return request

    def approve(self, tx: Batch, request: ApprovalRequest, extent: Extent = "job") -> list[Grant]:
        """Returns the grants that it makes, which also answer the other requests that they cover."""
        self.store.require_unanswered(tx, request.id)
        now = self.engine.now()
        grants = [grant for each in request.needs for grant in grants_for(request.access, each, extent, now)]
        is_widened = any(grant.holder.startswith(extent) for grant in grants)
        self._answer(tx, request, True, OUTCOMES.get(extent, "Approved") if is_widened else "Approved")
        self.give(tx, grants, answered=request.id)
        return grants

    def give(self, tx: Batch, grants: Sequence[Grant], answered: str = "") -> list[ApprovalRequest]:
        """Store grants, and approve the requests that no longer lack anything. Returns those."""
        for grant in grants:
            self.grants.add(tx, grant)
        held = [*grants, *self.grants.all()]

        def is_covered(request: ApprovalRequest) -> bool:
            return all(any(grant.meets(request.access, each) for grant in held) for each in request.needs)

        covered = [request for request in self.pending() if grants and request.id != answered and is_covered(request)]
        for request in covered:
            self._answer(tx, request, True, "Approved")
        return covered

    def deny(self, tx: Batch, request: ApprovalRequest, reason: str = "") -> None:
        self.store.require_unanswered(tx, request.id)
        self._answer(tx, request, False, "Denied", reason)

    def withdraw(self, tx: Batch, request: ApprovalRequest) -> None:
        self._answer(tx, request, False, WITHDRAWN, "The work was stopped.")

    def _answer(self, tx: Batch, request: ApprovalRequest, approved: bool, outcome: str, reason: str = "") -> None:
        self.messenger.close(tx, request, outcome)
        if request.run:
            self.store.save_answer(tx, request.id, Answer(approved=approved, reason=reason))
            tx.emit(f"answered.{request.id}")
            return
        self.store.delete(tx, request.id)
        if approved:
            self.store.unmark_reported(tx, request)
            self.messenger.resume(tx, request)

    def sweep(self) -> None:
        """Close the requests whose run or job has ended."""
        for request in self.store.all():
            if not self._is_open(request):
                with self.engine.batch() as tx:
                    self.withdraw(tx, request)

    def realign(self, tx: Batch) -> None:
        """After the clock was set back, nothing may seem to have been asked or granted in the future."""
        now = self.engine.now()
        self.grants.realign(tx, now)
        for request in self.store.all():
            if request.at > now:
                self.store.add(tx, request.model_copy(update={"at": now}))
