"""One model call, with whatever it takes to make the context acceptable."""

import logging
from collections.abc import Callable

from pydantic import BaseModel

from agentd.durable import Context, Retry
from agentd.errors import Problem
from agentd.llm.entries import Reply, Request, Said
from agentd.llm.provider import Overflow, Rejected
from agentd.loop import pruning
from agentd.loop.chats import Chats
from agentd.loop.epochs import Epochs, is_summary, keepable
from agentd.loop.scope import Halt, Scope
from agentd.loop.transcript import Transcript

MOST_REPAIRS = 4
COMPACTION_PAUSE = 120

log = logging.getLogger(__name__)


class Thought(BaseModel):
    reply: Reply = Reply()
    exposed: bool = False
    halted: str | None = None


class Thinker:
    def __init__(self, epochs: Epochs, chats: Chats) -> None:
        self.epochs = epochs
        self.transcripts = epochs.transcripts
        self.models = epochs.models
        self.chats = chats

    def think(self, ctx: Context, scope: Scope, advice: str | None, first: bool) -> Thought:
        """A reply that goes on working joins the transcript here. An answer joins it when it is delivered."""
        try:
            transcript = self._advised(ctx, scope, [advice, *(hook(ctx, scope) for hook in self.epochs.hooks.thinking)])
            transcript, reply = self._reply(ctx, scope, transcript, first)
        except Halt as halt:
            return Thought(halted=str(halt), exposed=self.transcripts.load(scope.conversation).exposed)
        if reply.calls or reply.stop == "pause":
            self.transcripts.append(ctx.tx, transcript, reply)
            reply = reply.but(native=())
        return Thought(reply=reply, exposed=transcript.exposed)

    def _advised(self, ctx: Context, scope: Scope, advice: list[str | None]) -> Transcript:
        transcript = self.transcripts.load(scope.conversation)
        if not transcript.epoch or transcript.parked:
            raise Problem("The conversation has moved on, so this work cannot go on.")
        last = transcript.entries[-1]
        if isinstance(last, Reply) and last.stop != "pause" and not last.calls:
            advice = [*advice, "The owner asked for an earlier turn that did not finish to be tried again."]
        note = Said(text=f"<notes>{' '.join(filter(None, advice))}</notes>")
        if not any(advice) or last.text == note.text:
            return transcript
        self.transcripts.append(ctx.tx, transcript, note)
        return self._stored(ctx, scope)

    def _stored(self, ctx: Context, scope: Scope) -> Transcript:
        ctx.flush()
        return self.transcripts.load(scope.conversation)

    def _reply(self, ctx: Context, scope: Scope, transcript: Transcript, first: bool) -> tuple[Transcript, Reply]:
        # Read on every call, so that /model also frees a turn that waits on a broken one.
        model = scope.model or self.models.of(scope.chat)
        window = self.models.window(model)
        if self.epochs.is_full(transcript, window):
            transcript = self._compacted_if_possible(ctx, scope, transcript, window, first)
        overflows = rejections = 0
        while True:
            try:
                reply = self.models.complete(
                    ctx, _request(scope, transcript), scope.payer, model, self._show(ctx, scope)
                )
            except Overflow as overflow:
                overflows += 1
                self._shrink(
                    ctx, scope, transcript, min(window, self.epochs.size(transcript)), overflows, overflow, first
                )
            except Rejected as rejection:
                rejections += 1
                self._repair(ctx, scope, transcript, rejections, rejection)
            else:
                if reply.stop == "refusal":
                    self._give_up(ctx, scope, transcript, f"The model declined to answer. {reply.text}".strip())
                return transcript, reply
            transcript = self._stored(ctx, scope)

    def _compacted_if_possible(
        self, ctx: Context, scope: Scope, old: Transcript, window: int, first: bool
    ) -> Transcript:
        """There is still room, so a summary that fails holds nothing up. It is tried again after a pause."""
        paused = f"compaction-paused:{scope.conversation}"
        if self.models.engine.query("EXISTS", paused):
            return old
        try:
            self.epochs.compact(ctx, scope, old, window, keepable(old, window), between_turns=first)
        except (Retry, Problem) as error:
            log.warning("Compaction failed, and the history is kept: %s", error)
            self.models.engine.query("SET", paused, 1, "EX", COMPACTION_PAUSE)
            return old
        return self._stored(ctx, scope)

    def _shrink(
        self, ctx: Context, scope: Scope, old: Transcript, window: int, round: int, overflow: Overflow, first: bool
    ) -> None:
        """The real window may be far smaller than was thought, so each round asks much less of it."""
        if round >= MOST_REPAIRS:
            self._give_up(ctx, scope, old, f"{overflow} Compacting did not help: choose a model with a larger one.")
        if round < MOST_REPAIRS - 1 and old.seen:
            self.epochs.compact(ctx, scope, old, window // round, window // 5 if round == 1 else 0, between_turns=first)
            if round == 1:
                return
            old = self._stored(ctx, scope)
        length = max(window // 2**round, 400)
        outputs = self.epochs.outputs
        self.epochs.rewrite(
            ctx.tx, scope, old, lambda entry: pruning.trimmed(pruning.without_media(entry), length, outputs)
        )

    def _repair(self, ctx: Context, scope: Scope, old: Transcript, round: int, rejection: Rejected) -> None:
        """First without the thinking, then without pictures and PDFs too."""
        has_thinking = any(isinstance(entry, Reply) and entry.native for entry in old.entries)
        has_media = any(entry.media for entry in old.entries)
        if round > 2 or not (has_thinking or has_media):
            self._give_up(ctx, scope, old, str(rejection))
        log.warning("Repairing the context: %s", rejection)
        self.epochs.rewrite(ctx.tx, scope, old, (lambda entry: entry) if has_thinking else pruning.without_media)

    def _give_up(self, ctx: Context, scope: Scope, old: Transcript, reason: str) -> None:
        """Set the newest entries aside first, or every later turn would fail in the same way."""
        what, outputs = "Something that the model could not take", self.epochs.outputs
        # A new summary stands for the whole history, so it goes only if the rest has gone before to no avail.
        spared = is_summary(old.entries[0]) and not any(what in entry.text for entry in old.entries)
        start = old.seen or int(spared)
        self.epochs.rewrite(ctx.tx, scope, old, lambda entry: pruning.set_aside(entry, what, outputs), start)
        ctx.flush()
        raise Problem(reason)

    def _show(self, ctx: Context, scope: Scope) -> Callable[[str | None], None] | None:
        def show(text: str | None) -> None:
            type, data = ("reset", {}) if text is None else ("delta", {"text": text})
            self.chats.feed.flash(scope.chat, type, run=ctx.run.id, route=scope.route, **data)

        # Nothing that a goal's worker says is shown before it is judged.
        return show if scope.role == "main" and (scope.sender != "system" or not scope.goal) else None


def _request(scope: Scope, transcript: Transcript) -> Request:
    assert transcript.epoch
    system, tools = transcript.epoch.system, transcript.epoch.tools
    # People pause for longer than five minutes, and sub-agents do not.
    return Request(system, transcript.entries, tools, cache="1h" if scope.role == "main" else "5m")
