"""What is done to a conversation between its turns: /new, /compact, and parking an idle one."""

import shutil
import time

from agentd.durable import Batch, Context, Kind
from agentd.loop import pruning, summaries, temporary
from agentd.loop.chats import work_of
from agentd.loop.outputs import clip
from agentd.loop.scope import Opening, Scope
from agentd.loop.turns import Turns
from agentd.prompts import prompt

RENEWAL = Kind("renewal")
COMPACTION = Kind("compaction", attempts=3)
PARKING = Kind("parking", quiet=True)
REFLECTION = Kind("reflection", attempts=5)
PARK_AFTER = 6 * 3600


def line_up(tx: Batch, kind: Kind, conversation: str, route: str | None = None) -> None:
    """Under the key of the conversation's turns, so that the context never changes in the middle of one."""
    work = work_of(conversation)
    group = work if kind is COMPACTION else None  # it may wait long for a model, so /stop and /new must reach it
    tx.spawn(kind, {"route": route, "at": time.time()}, key=work, group=group, conversation=conversation)


class Maintenance:
    def __init__(self, turns: Turns) -> None:
        self.turns = turns
        self.chats = turns.chats
        self.epochs = turns.epochs
        self.transcripts = turns.transcripts
        self.models = turns.epochs.models

    def renew(self, ctx: Context) -> None:
        ctx.step("renew", self._renew, ctx, self.turns.scope_of(ctx.run))

    def _renew(self, ctx: Context, scope: Scope) -> None:
        self.chats.drain(ctx.tx, scope.chat, before=ctx.input["at"])
        transcript = self.transcripts.load(scope.conversation)
        self.transcripts.end(ctx.tx, transcript)
        if scope.private and transcript.seen:
            text = summaries.render(pruning.unexposed(transcript.entries, self.epochs.outputs))
            departing = {"scope": scope.but(exposed=transcript.exposed), "text": clip(text, 200_000)}
            ctx.tx.spawn(REFLECTION, departing, conversation=scope.chat)

    def reflect(self, ctx: Context) -> None:
        """Note the lasting facts of a conversation that was started afresh."""
        scope = Scope.model_validate(ctx.input["scope"])
        text = clip(ctx.input["text"], 2 * self.models.window(self.models.small))
        facts = ctx.step("think", summaries.write, ctx, self.models, scope, prompt("facts"), text)
        ctx.step("note", self.epochs.note_facts, ctx, scope, facts)

    def compact(self, ctx: Context) -> None:
        ctx.step("compact", self._compact, ctx, self.turns.scope_of(ctx.run).but(sender="owner"))

    def _compact(self, ctx: Context, scope: Scope) -> None:
        opening = Opening(scope, [], "compaction")
        for hooks in self.epochs.features.hooks:
            hooks.on_open(ctx, opening)
        old = self.transcripts.load(scope.conversation)
        # A call that a superseded turn left open must get its result, or its job would never report.
        if not old.parked and (results := self.turns.agent.actor.settle(ctx.tx, old)):
            self.transcripts.append(ctx.tx, old, *results)
            ctx.flush()
            old = self.transcripts.load(scope.conversation)
        if old.seen:
            window = self.models.window(self.models.of(scope.chat))
            self.epochs.compact(ctx, opening.scope, old, window, keep=0, between_turns=True)
        done = f"Compacted about {self.epochs.size(old):,} tokens." if old.seen else "There is nothing to compact."
        self.chats.say(ctx.tx, scope.chat, done, scope.route)

    def park_idle(self, after: float = PARK_AFTER) -> None:
        engine = self.chats.engine
        idle = engine.query("ZRANGEBYSCORE", "unparked", 0, time.time() - after)
        # A chat command or a notice starts no turn, and so is not among those.
        silent = engine.query("ZRANGEBYSCORE", "chats", 0, time.time() - after)
        for conversation in {*idle, *filter(temporary.is_temporary, silent)}:
            if not engine.members(work_of(conversation)):
                with engine.batch() as tx:
                    tx.redis("ZREM", "unparked", conversation)
                    line_up(tx, PARKING, conversation)

    def park(self, ctx: Context) -> None:
        ctx.step("park", self._park, ctx, str(ctx.run.conversation))

    def _park(self, ctx: Context, conversation: str) -> None:
        if temporary.is_temporary(conversation):
            self._discard(ctx.tx, conversation)
            return
        self.transcripts.park(ctx.tx, self.transcripts.load(conversation))
        self.chats.feed.shed(ctx.tx, conversation)

    def _discard(self, tx: Batch, conversation: str) -> None:
        if (transcript := self.transcripts.load(conversation)).epoch:
            self.transcripts.expire(tx, transcript, 0)
        tx.redis("DEL", *(f"{family}:{conversation}" for family in ("chat", "feed", "inbox", "notices")))
        tx.redis("ZREM", "chats", conversation)
        shutil.rmtree(self.transcripts.home.conversation(conversation), ignore_errors=True)
