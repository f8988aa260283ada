"""Questions to the owner. The run that asks waits durably, and holds no thread."""

import json
import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import Literal

from pydantic import BaseModel

from agentd.durable import Batch, Context, Engine, new_id
from agentd.errors import UserError
from agentd.safety.access import Access, Permission
from agentd.safety.grants import Grant, Grants, grants_for, holder_of

Extent = Literal["once", "chat", "always"]
NOTE = "a note"  # the subject of an offer to keep something in memory
MAX_QUESTION_LENGTH = 60_000
ANSWER_SECONDS = 90 * 86400  # in case the run is held, or the daemon is off
ACTIONS = {"host": "connect to", "standing": "work on", "tool": "use", "unsandboxed": "run, with no sandbox,"}
# Letters and marks that draw nothing, though Unicode does not class them as controls.
BLANKS = re.compile("[\u034f\u115f\u1160\u2800\u3164\uffa0\ufe00-\ufe0d\U000e0100-\U000e01ef]")


class Refused(UserError):
    pass


class ApprovalRequest(BaseModel, frozen=True):
    id: str
    run: str
    access: Access
    needs: tuple[Permission, ...]
    at: float
    until: float

    @property
    def is_offer(self) -> bool:
        return all(need.kind == "standing" and need.subject == NOTE for need in self.needs)

    @property
    def text(self) -> str:
        """Markdown that shows all of what is approved, in which none of that can act as markup."""
        parts = [f"Approval needed ({self.id})."]
        for detail in dict.fromkeys(need.detail for need in self.needs):
            actions = (f"{ACTIONS[need.kind]} {span(need.subject)}" for need in self.needs if need.detail == detail)
            parts += ["Keep this in memory?" if self.is_offer else f"May I {' and '.join(actions)}?", _block(detail)]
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
        if any(need.kind != "standing" for need in self.needs):
            choices["Always"] = f"/approve {self.id} always"
        return choices | {"Deny": f"/deny {self.id}"}


class Approvals:
    def __init__(
        self, engine: Engine, grants: Grants, timeout: float, post: Callable[[Batch, ApprovalRequest], None]
    ) -> None:
        self.engine = engine
        self.grants = grants
        self.timeout = timeout
        self.post = post  # shows a request to the owner

    def ask(self, ctx: Context, access: Access, needs: Sequence[Permission]) -> None:
        id, until = ctx.step("ask", self._post, ctx, access, needs)
        # A function can emit events, so the event only wakes the run. The answer is where only the owner writes.
        ctx.wait(f"answered.{id}", until, lambda _: self.engine.query("EXISTS", f"answer:{id}"))
        answer = ctx.step("answer", self._collect, ctx, id)
        if not answer:
            raise Refused("The owner did not answer the request for approval in time, so this was not done.")
        if not answer["approved"]:
            raise Refused(f"The owner denied this. {answer['reason']}".strip())

    def _post(self, ctx: Context, access: Access, needs: Sequence[Permission]) -> tuple[str, float]:
        now = ctx.clock()
        question = ApprovalRequest(
            id=new_id()[:8], run=ctx.run.id, access=access, needs=tuple(needs), at=now, until=now + self.timeout
        )
        if len(question.text) > MAX_QUESTION_LENGTH:
            raise UserError(
                f"This needs approval, but is over {MAX_QUESTION_LENGTH:,} characters. Do it in smaller parts."
            )
        ctx.tx.redis("HSET", "questions", question.id, ctx.tx.encode(question))
        self.post(ctx.tx, question)
        return question.id, question.until

    def _collect(self, ctx: Context, id: str) -> object:
        ctx.tx.redis("HDEL", "questions", id)
        ctx.tx.redis("DEL", f"answer:{id}")
        return json.loads(self.engine.query("GET", f"answer:{id}") or "null")

    def pending(self, chat: str | None = None) -> list[ApprovalRequest]:
        """The questions that a run still waits on, the oldest first."""
        asked = (question for question in self._stored() if chat in (None, question.access.chat))
        live = (question for question in asked if (run := self.engine.get(question.run)) and not run.finished)
        return sorted(live, key=lambda question: question.at)

    def find(self, id: str) -> ApprovalRequest:
        if not (found := [question for question in self.pending() if question.id == id.lower()]):
            raise UserError(f"No approval {id} is waiting. It was answered, stopped or timed out.")
        return found[0]

    def approve(self, tx: Batch, question: ApprovalRequest, extent: Extent = "once") -> list[Grant]:
        """Returns the grants that it makes, which also answer the other questions that they cover."""
        self._decide(tx, question, True)
        grants = [] if extent == "once" else grants_for(question.access, question.needs, extent == "always")
        for grant in grants:
            self.grants.add(tx, grant)
        for other in self.pending() if grants else ():
            if all(any(grant.meets(other.access, need) for grant in grants) for need in other.needs):
                self._answer(tx, other, True)
        return grants

    def deny(self, tx: Batch, question: ApprovalRequest, reason: str = "") -> None:
        self._decide(tx, question, False, reason)

    def _decide(self, tx: Batch, question: ApprovalRequest, approved: bool, reason: str = "") -> None:
        """If another answer is stored first, nothing in this batch is: no grant, and no confirmation."""
        tx.require("HEXISTS", "questions", question.id)
        self._answer(tx, question, approved, reason)

    def _answer(self, tx: Batch, question: ApprovalRequest, approved: bool, reason: str = "") -> None:
        answer = tx.encode({"approved": approved, "reason": reason})
        tx.redis("SET", f"answer:{question.id}", answer, "NX", "EX", ANSWER_SECONDS)
        tx.redis("HDEL", "questions", question.id)
        tx.emit(f"answered.{question.id}")

    def sweep(self) -> None:
        """Forget the questions of runs that were stopped and have since expired."""
        for question in self._stored():
            if not self.engine.get(question.run):
                self.engine.query("HDEL", "questions", question.id)

    def _stored(self) -> list[ApprovalRequest]:
        return [ApprovalRequest.model_validate_json(stored) for stored in self.engine.query("HVALS", "questions")]


def visible(text: str) -> str:
    """With every character that draws nothing, or moves others, written as its escape."""

    def shown(found: re.Match[str]) -> str:
        hidden = unicodedata.category(found[0])[0] in "CZ" or BLANKS.match(found[0])
        return ascii(found[0])[1:-1] if hidden else found[0]

    return re.sub(r"[^ -~\n\t]", shown, text)


def _block(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{visible(text)}\n{fence}"


def span(text: str) -> str:
    return "`" + visible(text).replace("\n", r"\n").replace("`", r"\x60") + "`"
