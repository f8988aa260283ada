"""One model call, with whatever it takes to make the context acceptable."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from pydantic import BaseModel

from agentd.durable import Context, Retry
from agentd.errors import UserError
from agentd.llm.base import Overflow
from agentd.llm.entries import Entry, Reply, Request, UserEntry
from agentd.llm.models import Models
from agentd.llm.refusals import RequestRefused, Send, accepts
from agentd.loop import caching, pruning
from agentd.loop.epochs import Epochs, tokens_to_keep
from agentd.loop.feature import Features
from agentd.loop.scope import Halt, Scope
from agentd.loop.store.chats import Chats
from agentd.loop.store.transcripts import Transcript, Transcripts

MAX_REPAIRS = 4

log = logging.getLogger(__name__)


class ModelStep(BaseModel):
    reply: Reply = Reply()
    exposed: bool = False
    halted: str | None = None


class Repaired(Exception):
    """The transcript was changed into one that the model accepts."""


class HistoryRefused(Exception):
    """The model takes the newest entries alone, so the size or the content of the older ones is the cause."""


class Thinker:
    def __init__(self, models: Models, transcripts: Transcripts, epochs: Epochs, features: Features, chats: Chats):
        self.models = models
        self.transcripts = transcripts
        self.epochs = epochs
        self.features = features
        self.chats = chats

    def think(self, ctx: Context, scope: Scope, advice: str | None, first: bool) -> ModelStep:
        """A reply with tool calls is added to the transcript here. A final answer is added when it is delivered."""
        try:
            transcript = self._with_advice(
                ctx, scope, [advice, *(hooks.before_think(ctx, scope) for hooks in self.features.hooks)]
            )
            transcript, reply = self._reply(ctx, scope, transcript, first)
        except Halt as halt:
            return ModelStep(halted=str(halt), exposed=self.transcripts.load(scope.conversation).exposed)
        reply = reply.but(exposed=transcript.exposed)
        if reply.calls or reply.stop == "pause":
            self.transcripts.append(ctx.tx, transcript, reply)
            reply = reply.but(native=(), state=())
        return ModelStep(reply=reply, exposed=transcript.exposed)

    def _with_advice(self, ctx: Context, scope: Scope, advice: list[str | None]) -> Transcript:
        transcript = self.transcripts.load(scope.conversation)
        if not transcript.epoch or transcript.parked:
            raise UserError("The conversation has moved on, so this work cannot go on.")
        last = transcript.entries[-1]
        if isinstance(last, Reply) and last.stop != "pause" and not last.calls:
            advice = [*advice, "The owner asked for an earlier turn that did not finish to be tried again."]
        note = UserEntry(text=f"<notes>{' '.join(filter(None, advice))}</notes>")
        if not any(advice) or last.text == note.text:
            return transcript
        self.transcripts.append(ctx.tx, transcript, note)
        return self._reload(ctx, scope)

    def _reload(self, ctx: Context, scope: Scope) -> Transcript:
        """Store the step's changes so far, and read the transcript with them."""
        ctx.flush()
        return self.transcripts.load(scope.conversation)

    def _reply(self, ctx: Context, scope: Scope, transcript: Transcript, first: bool) -> tuple[Transcript, Reply]:
        # Read on every call, so that /model also frees a turn that waits on a broken one.
        model = scope.model or self.models.of(scope.chat)
        window = self.models.window(model)
        if self.epochs.is_full(transcript, window):
            transcript = self._compacted_if_possible(ctx, scope, transcript, window, first)
        rounds = 0
        for _ in range(2 * MAX_REPAIRS):
            request, repair = _request(scope, transcript), partial(self._repair, ctx, scope, transcript)
            try:
                reply = self.models.complete(ctx, request, scope.payer, model, self._streamer(ctx, scope), repair)
            except Repaired:
                pass
            except Overflow as overflow:
                rounds += 1
                self._shrink(ctx, scope, transcript, min(window, self.epochs.size(transcript)), rounds, overflow, first)
            except HistoryRefused as refusal:
                rounds += 1
                self._drop_history(ctx, scope, transcript, rounds, refusal, first)
            except RequestRefused as refusal:
                self._give_up(ctx, scope, transcript, str(refusal))
            else:
                if reply.stop == "refusal":
                    self._give_up(ctx, scope, transcript, f"The model declined to answer. {reply.text}".strip())
                return transcript, reply
            transcript = self._reload(ctx, scope)
        raise UserError(f"{model} keeps refusing this conversation. /new starts afresh, and /model chooses another.")

    def _compacted_if_possible(
        self, ctx: Context, scope: Scope, old: Transcript, window: int, first: bool
    ) -> Transcript:
        """The window is not full yet, so the turn goes on if the summary fails. It is tried again after a pause."""
        if self.transcripts.is_compaction_paused(scope.conversation):
            return old
        try:
            self.epochs.compact(ctx, scope, old, window, tokens_to_keep(old, window), between_turns=first)
        except (Retry, UserError) as error:
            log.warning("Compaction failed, and the history is kept: %s", error)
            self.transcripts.pause_compaction(scope.conversation)
            return old
        return self._reload(ctx, scope)

    def _shrink(
        self, ctx: Context, scope: Scope, old: Transcript, window: int, round: int, overflow: Overflow, first: bool
    ) -> None:
        """The real window may be far smaller than was thought, so each round asks much less of it."""
        if round >= MAX_REPAIRS:
            self._give_up(ctx, scope, old, f"{overflow} Compacting did not help: choose a model with a larger one.")
        if round < MAX_REPAIRS - 1 and old.seen:
            self.epochs.compact(ctx, scope, old, window // round, window // 5 if round == 1 else 0, between_turns=first)
            if round == 1:
                return
            old = self._reload(ctx, scope)
        length = max(window // 2**round, 400)
        outputs = self.epochs.outputs
        self.epochs.rewrite(
            ctx.tx, scope, old, lambda entry: pruning.trimmed(pruning.without_media(entry), length, outputs)
        )

    def _repair(self, ctx: Context, scope: Scope, old: Transcript, send: Send, refusal: RequestRefused) -> None:
        """Find what the model refuses by trying smaller requests. Raises unless the cause is the newest text."""
        log.warning("Looking for the cause: %s", refusal)
        request = _request(scope, old)
        has_reasoning = any(isinstance(entry, Reply) and (entry.native or entry.state) for entry in old.entries)
        has_media = any(entry.media for entry in old.entries)
        changes: list[list[Callable[[Entry], Entry]]] = []
        if has_reasoning:
            changes.append([_without_reasoning])
        if has_media:
            changes.append([_without_media])
        if has_reasoning and has_media:
            changes.append([_without_reasoning, _without_media])
        for change in changes:
            if accepts(send, replace(request, entries=[_changed(change, entry) for entry in old.entries])):
                self.epochs.rewrite(ctx.tx, scope, old, partial(_changed, change))
                if _without_media in change and scope.role == "main":
                    self._report_dropped_media(ctx, scope, refusal)
                raise Repaired
        start = _unseen_start(old)
        if start:
            last = old.entries[start - 1]
            calls = [last] if isinstance(last, Reply) and last.calls else []  # results cannot go without their calls
            newest = [pruning.without_media(entry) for entry in (*calls, *old.entries[start:])]
            if accepts(send, replace(request, entries=[pruning.carried(entry) for entry in newest])):
                raise HistoryRefused(str(refusal))

    def _report_dropped_media(self, ctx: Context, scope: Scope, refusal: RequestRefused) -> None:
        """Once in a turn, however many pictures it goes on to read."""
        id = f"{ctx.run.id}-media"
        if not any(message["id"] == id for message in self.chats.feed.messages(scope.chat)):
            notice = f"I am going on without this chat's pictures and PDFs, because {refusal}"
            self.chats.say(ctx.tx, scope.chat, notice, scope.route, id=id)

    def _drop_history(
        self, ctx: Context, scope: Scope, old: Transcript, round: int, refusal: HistoryRefused, first: bool
    ) -> None:
        """Summarise it, keeping less each round. If the summary is refused too, move the history to files."""
        if round >= MAX_REPAIRS:
            raise UserError(f"{refusal} Compacting did not help. /new starts afresh, and /model chooses another model.")
        if round < MAX_REPAIRS - 1 and old.seen:
            size = self.epochs.size(old)
            try:
                self.epochs.compact(ctx, scope, old, size, size // 5 if round == 1 else 0, between_turns=first)
                return
            except UserError as error:
                log.warning("The refused history could not be summarised: %s", error)
        history = {id(entry) for entry in old.entries[: _unseen_start(old)]}
        self.epochs.rewrite(ctx.tx, scope, old, lambda entry: self._set_aside(entry) if id(entry) in history else entry)
        if scope.role == "main":
            self.chats.say(ctx.tx, scope.chat, f"I moved the earlier messages to files, because {refusal}", scope.route)

    def _give_up(self, ctx: Context, scope: Scope, old: Transcript, reason: str) -> None:
        """Set the newest entries aside first, or every later turn would fail in the same way."""
        # A summary is all that is left of the history, so it is set aside only after an earlier attempt did not help.
        is_repeat = any(entry.refused for entry in old.entries)
        self.epochs.rewrite(ctx.tx, scope, old, self._set_aside, old.seen if is_repeat else _unseen_start(old))
        ctx.flush()
        raise UserError(reason)

    def _set_aside(self, entry: Entry) -> Entry:
        return pruning.set_aside(entry, "Something that the model could not take", self.epochs.outputs).but(
            refused=True
        )

    def _streamer(self, ctx: Context, scope: Scope) -> Callable[[str | None], None] | None:
        def show(text: str | None) -> None:
            type, data = ("reset", {}) if text is None else ("delta", {"text": text})
            self.chats.feed.flash(scope.chat, type, run=ctx.run.id, route=scope.route, **data)

        # Nothing that a goal's worker says is shown before it is judged.
        return show if scope.role == "main" and (scope.sender != "system" or not scope.goal) else None


def _request(scope: Scope, transcript: Transcript) -> Request:
    assert transcript.epoch
    system, tools = transcript.epoch.system, transcript.epoch.tools
    cache = caching.lifetime(transcript.entries) if scope.role == "main" else "5m"
    return Request(system, transcript.entries, tools, cache=cache)


def _unseen_start(transcript: Transcript) -> int:
    """Where the entries start that are neither seen by the model nor a summary."""
    if transcript.seen:
        return transcript.seen
    first = transcript.entries[0]
    return 1 if isinstance(first, UserEntry) and first.kind == "summary" else 0


def _changed(changes: list[Callable[[Entry], Entry]], entry: Entry) -> Entry:
    for change in changes:
        entry = change(entry)
    return pruning.carried(entry)  # as a new epoch will hold it


def _without_reasoning(entry: Entry) -> Entry:
    return entry.but(native=(), state=()) if isinstance(entry, Reply) else entry


def _without_media(entry: Entry) -> Entry:
    if not entry.media:
        return entry
    entry = pruning.without_media(entry)
    return entry.but(text=f"{entry.text}\n[The model refused it, so you cannot see it.]")
