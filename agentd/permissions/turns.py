"""How questions and grants take part in a conversation's turns."""

from agentd.durable import Batch, Context
from agentd.llm.entries import UserEntry
from agentd.loop.core import Core
from agentd.loop.feature import CommandContext, TurnHooks
from agentd.loop.models import JOB, report_id
from agentd.loop.scope import Ending, Opening, Scope
from agentd.loop.temporary import is_temporary
from agentd.permissions.answers import Answers
from agentd.permissions.folders import offer_folder
from agentd.safety.access import Job
from agentd.safety.models import ApprovalRequest
from agentd.safety.wording import gist


def _waiting_note(request: ApprovalRequest, scope: Scope) -> UserEntry:
    """The note is trusted, so it quotes nothing of the question."""
    about = "notes are offered for the memory" if request.is_offer else gist(request.job, request.needs)
    text = f"A question waits for the owner to tap its button or send /approve {request.id}: {about}."
    hint = " `look_up` has its text, under `questions`." if scope.private else ""
    return UserEntry(text=f"<notes>{text}{hint}</notes>")


class PermissionTurns(TurnHooks):
    def __init__(self, core: Core, answers: Answers) -> None:
        self.core = core
        self.answers = answers
        self.approvals = answers.approvals
        self.questions = answers.questions
        self.chats = answers.chats

    def on_message(self, message: CommandContext) -> str | None:
        return self.answers.in_words(message)

    def status(self, conversation: str) -> list[str]:
        waiting = self.answers.visible_from(conversation)
        return [f"Waiting for you: {request.summary}. `/approve {request.id}`" for request in waiting]

    def on_open(self, ctx: Context, opening: Opening) -> None:
        scope = opening.scope
        if any(entry.sender == "owner" for entry in opening.entries):
            # So that the model can answer the owner's questions about them.
            for request in self.approvals.pending(scope.chat):
                opening.entries.insert(0, _waiting_note(request, scope))
            self._bring_along(ctx.tx, scope)
        elif not scope.goal and sum(entry.wakes for entry in opening.entries) == 1:
            opening.scope = self._continued(ctx, scope)

    def _bring_along(self, tx: Batch, scope: Scope) -> None:
        """When the owner turns up on another channel, show there, once, the questions that hold up work."""
        route = scope.route or ""
        for request in self.answers.visible_from(scope.chat) if not is_temporary(scope.chat) else ():
            channels = {copy.route.partition(":")[0] for copy in self.questions.shown(request)}
            if request.run and not request.is_offer and route.partition(":")[0] not in channels:
                self.questions.repeat(tx, request, scope.chat, route)

    def _continued(self, ctx: Context, scope: Scope) -> Scope:
        """A turn that a background call or a function woke goes on with the job that started it."""
        cause = ctx.run.cause or ""
        run = ctx.engine.get(cause.removeprefix(report_id(""))) if cause else None
        if run and run.kind == "function" and run.subject:
            return scope.but(job=Job(kind="function", id=run.subject, title=run.subject), attended=False)
        if run and run.kind == JOB.name and run.id != cause:
            earlier = JOB.input_of(run).scope
            if earlier.job and not earlier.goal:
                return scope.but(job=earlier.job, attended=earlier.attended)
        return scope

    def on_close(self, ctx: Context, ending: Ending) -> None:
        offer_folder(self.core, ending)
        chat = ending.scope.chat
        if requests := self._requests_with_grants(chat):
            going_on = (JOB.input_of(run).scope.job for run in self.chats.jobs(chat))
            for holder in requests - {job.holder for job in going_on if job}:
                self.approvals.grants.end(ctx.tx, holder)

    def on_stop(self, conversation: str, tx: Batch) -> None:
        for holder in (f"chat:{conversation}", *self._requests_with_grants(conversation)):
            self.approvals.grants.end(tx, holder)
        stopped = {run.id for run in self.chats.runs(conversation)}
        for request in self.approvals.pending(conversation):
            if self._descends_from(request.run, stopped):
                self.approvals.withdraw(tx, request)

    def _descends_from(self, id: str | None, ancestors: set[str]) -> bool:
        while id and id not in ancestors:
            run = self.chats.engine.get(id)
            id = run.parent if run else None
        return bool(id)

    def _requests_with_grants(self, chat: str) -> set[str]:
        holders = {grant.holder for grant in self.approvals.grants.all() if grant.chat == chat}
        return {holder for holder in holders if holder.startswith("request:")}
