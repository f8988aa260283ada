"""Turns, sub-agents and their jobs, as the owner sees them."""

from functools import partial

from agentd.durable import Engine, Run, new_id
from agentd.llm.entries import UserEntry
from agentd.loop.acting import summary
from agentd.loop.core import Core
from agentd.loop.models import (
    COMPACTION,
    JOB,
    REFLECTION,
    RENEWAL,
    REPORT,
    SUBAGENT,
    TURN,
    ChatMessage,
    JobInput,
    ReportInput,
    report_id,
    work_of,
)
from agentd.loop.scope import Scope
from agentd.loop.store.feed import Event, position
from agentd.loop.views import Action, RunView, refused
from agentd.safety.access import MAX_TITLE_LENGTH

ASKED_AGAIN = "<notes>The owner repeats this earlier message, which you did not finish. Part may be done.</notes>"
REPEATED_AS = "repeated_as"  # metadata: the run that took this one's place


def views(core: Core) -> list[RunView]:
    return [
        RunView(TURN, "Turn", about=partial(_about_turn, core.engine), retry=partial(_retry_turn, core)),
        RunView(SUBAGENT, "Sub-agent", about=_task, retry=partial(_retry_subagent, core)),
        RunView(
            SUBAGENT,
            "The task's agent",
            listed=False,
            about=_task,
            retry=lambda run: refused("It ran for a scheduled task. Ask for the task again in the chat."),
            matches=lambda run: run.subject == "scheduled",
        ),
        RunView(
            JOB,
            "Tool call",
            listed=False,
            about=lambda run: summary(JOB.input_of(run).call),
            retry=lambda run: refused("The model has been told how this call ended. Ask for it again in the chat."),
        ),
        RunView(RENEWAL, "New context", retry=lambda run: refused("Send /new in the chat again.")),
        RunView(COMPACTION, "Compaction", retry=lambda run: refused("Send /compact in the chat again.")),
        RunView(REFLECTION, "Reflection", listed=False),
    ]


def scope_of_turn(engine: Engine, run: Run) -> Scope | None:
    """None until the turn has opened, and if it found nothing to answer."""
    opened = engine.step(run.id, "open")
    return Scope.model_validate(opened.value) if opened and opened.value else None


def _about_turn(engine: Engine, run: Run) -> str:
    scope = scope_of_turn(engine, run)
    return (scope and scope.job and scope.job.title) or run.result or ""


def _task(run: Run) -> str:
    return SUBAGENT.input_of(run).task


def _retry_turn(core: Core, run: Run) -> Action | None:
    """A turn's steps refer to the end of its transcript. Once more follows, only a new turn can say what is meant."""
    chat = str(run.conversation)
    if core.engine.metadata(run.id).get(REPEATED_AS):
        return refused("It has been asked again already.")
    newest = (
        later
        for kind in (TURN, RENEWAL, COMPACTION)
        for later in core.engine.runs(1, kind=kind.name, conversation=chat)
    )
    if all(later.created <= run.created for later in newest) and not core.transcripts.load(chat).parked:
        return None
    if not (message := _owners_message(core, run)):
        return refused("The conversation has moved on. Ask again in the chat.")
    note = "The conversation has moved on, so your message is sent again as a new one."
    return Action("Ask again", note, partial(_ask_again, core, run, message))


def _owners_message(core: Core, run: Run) -> Event | None:
    """The message that the turn answered, if that was the owner's and was only text."""
    scope = scope_of_turn(core.engine, run)
    words = scope.job.title if scope and scope.job and scope.job.kind == "request" else ""
    for message in reversed(core.feed.messages(str(run.conversation))):
        # A message is stored in the same batch as its turn.
        if message["role"] == "user" and position(message["cursor"])[0] <= run.created * 1000 + 5:
            is_plain = not (message["files"] or message["outside"])
            return message if is_plain and words and message["text"][:MAX_TITLE_LENGTH] == words else None
    return None


def _ask_again(core: Core, run: Run, message: Event) -> str:
    chat, route, text = str(run.conversation), message["route"], message["text"]
    entry = UserEntry(text=text, origin="owner", sender="owner", wakes=True, notes=ASKED_AGAIN)
    with core.engine.batch() as tx:
        core.chats.show(tx, chat, ChatMessage(role="user", text=text, route=route))
        tx.set_metadata(run.id, **{REPEATED_AS: core.chats.start_turn(tx, chat, [entry], route)})
    return f"Asked again in {chat}."


def _retry_subagent(core: Core, run: Run) -> Action:
    """Whoever waited for it has gone on. So it starts afresh as a background job, whose result wakes the chat."""
    parent = core.engine.get(run.parent or "")
    job = JOB.input_of(parent) if parent and parent.kind == JOB.name else None
    if core.engine.metadata(run.id).get(REPEATED_AS):
        return refused("It has been started again already.")
    if not job or job.scope.role != "main" or job.scope.goal:
        return refused("The work that it was part of has gone on without it. Ask for it again in the chat.")
    note = f"It starts from the beginning, and reports in {job.scope.chat}."
    return Action("Start again", note, partial(_start_again, core.engine, run, job))


def _start_again(engine: Engine, run: Run, job: JobInput) -> str:
    id, chat = new_id(), job.scope.chat
    report = ReportInput(job=id, call=job.call, route=job.scope.route)
    with engine.batch() as tx:
        tx.cause = run
        tx.spawn(JOB, job, id=id, group=work_of(chat), conversation=chat, subject=job.call.name)
        tx.spawn(REPORT, report, id=report_id(id), group=work_of(chat), conversation=chat)
        tx.set_metadata(run.id, **{REPEATED_AS: id})
    return f"Started again. Its answer will come in {chat}."
