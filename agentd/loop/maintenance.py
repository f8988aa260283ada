"""What is done to a conversation between its turns: /new, /compact, and compacting or parking an idle one."""

import hashlib
import logging
import time

from agentd.durable import Batch, Context, Kind, Retry, Run
from agentd.errors import UserError
from agentd.llm import prices
from agentd.llm.spending import Capped
from agentd.loop import summaries, temporary
from agentd.loop.core import Core
from agentd.loop.epochs import CACHE_SECONDS
from agentd.loop.models import COMPACTION, IDLE_COMPACTION, PARKING, MaintenanceInput, ReflectionInput, work_of
from agentd.loop.outputs import clip
from agentd.loop.scope import Opening, Scope
from agentd.prompts import prompt

PARK_AFTER = 6 * 3600
log = logging.getLogger(__name__)


def spawn_between_turns(
    tx: Batch, kind: Kind[MaintenanceInput, None], conversation: str, route: str | None = None
) -> None:
    """Spawn under the key of the conversation's turns, so that the context never changes in the middle of one."""
    work = work_of(conversation)
    group = work if kind is COMPACTION else None  # it may wait long for a model, so /stop and /new must reach it
    tx.spawn(kind, MaintenanceInput(route=route), key=work, group=group, conversation=conversation)


class Maintenance:
    def __init__(self, core: Core) -> None:
        self.turns = core.turns
        self.actor = core.agent.actor
        self.chats = core.chats
        self.epochs = core.epochs
        self.transcripts = core.transcripts
        self.models = core.models
        self.features = core.features
        self.settings = core.settings

    def renew(self, ctx: Context, input: MaintenanceInput) -> None:
        ctx.step("renew", self._renew, ctx, self.turns.scope_of(ctx.run, input.route), input.at)

    def _renew(self, ctx: Context, scope: Scope, asked_at: float) -> None:
        self.chats.drain(ctx.tx, scope.chat, before=asked_at)
        transcript = self.transcripts.load(scope.conversation)
        self.transcripts.end(ctx.tx, transcript)
        if transcript.seen:
            self.epochs.reflect_later(ctx.tx, scope, transcript.entries)

    def reflect(self, ctx: Context, input: ReflectionInput) -> None:
        """Note the lasting facts of turns that have left the context."""
        scope, window = input.scope, self.models.window(self.models.small)
        known = clip("\n\n".join(filter(None, self.features.sections(scope).values())), window // 2)
        text = f"What the assistant knows:\n\n{known}\n\nThe conversation:\n\n{clip(input.text, 3 * window // 2)}"
        facts = ctx.step("think", summaries.write, ctx, self.models, scope, prompt("facts"), text)
        ctx.step("note", self.epochs.note_facts, ctx, scope, facts)

    def compact(self, ctx: Context, input: MaintenanceInput) -> None:
        ctx.step("compact", self._compact, ctx, self.turns.scope_of(ctx.run, input.route).but(sender="owner"))

    def _as_a_turn(self, ctx: Context, scope: Scope) -> Scope:
        opening = Opening(scope, [], compacting=True)
        for hooks in self.features.hooks:
            hooks.on_open(ctx, opening)
        return opening.scope

    def _compact(self, ctx: Context, scope: Scope) -> None:
        scope = self._as_a_turn(ctx, scope)
        old = self.transcripts.load(scope.conversation)
        # A call that a superseded turn left open must get its result, or its job would never report.
        if not old.parked and (results := self.actor.settle(ctx.tx, old)):
            self.transcripts.append(ctx.tx, old, *results)
            ctx.flush()
            old = self.transcripts.load(scope.conversation)
        if old.seen:
            window = self.models.window(self.models.of(scope.chat))
            self.epochs.compact(ctx, scope, old, window, keep=0, between_turns=True)
        done = f"Compacted about {self.epochs.size(old):,} tokens." if old.seen else "There is nothing to compact."
        self.chats.say(ctx.tx, scope.chat, done, scope.route)

    def on_abort(self, run: Run, reason: str | None, tx: Batch) -> None:
        route = COMPACTION.input_of(run).route  # a renewal has the same input
        self.turns.report_abort(tx, self.turns.scope_of(run, route), reason)

    def compact_idle(self, after: float = CACHE_SECONDS) -> None:
        """Once the provider's cache has expired, the next turn pays in full for all the history that is kept."""
        with self.chats.engine.batch() as tx:
            for conversation, began in self.chats.last_turns(before=time.time() - after).items():
                if not (temporary.is_temporary(conversation) or self.chats.runs(conversation)):
                    id = hashlib.sha256(f"{conversation} {began}".encode()).hexdigest()[:12]  # one for each pause
                    input, work = MaintenanceInput(), work_of(conversation)
                    tx.spawn(IDLE_COMPACTION, input, id=id, key=work, conversation=conversation)

    def compact_if_long(self, ctx: Context, input: MaintenanceInput) -> None:
        ctx.step("compact", self._compact_if_long, ctx, self.turns.scope_of(ctx.run, None).but(sender="system"))

    def _compact_if_long(self, ctx: Context, scope: Scope) -> None:
        """This only saves money, so a failure is not retried, and a goal or an unfinished turn is left whole."""
        scope, old = self._as_a_turn(ctx, scope), self.transcripts.load(scope.conversation)
        is_answered = old.last_reply and not old.last_reply.calls and old.seen == len(old.entries)
        if scope.goal or old.parked or not is_answered or prices.is_free(self.models.of(scope.chat)):
            return
        try:
            self.models.spending.check(scope.payer, self.models.small)
            self.epochs.compact_above(ctx, scope, old, self.settings.idle_context)
        except (Capped, Retry, UserError) as error:
            log.warning("An idle conversation was not compacted: %s", error)

    def park_idle(self, after: float = PARK_AFTER) -> None:
        for conversation in self.chats.idle_since(time.time() - after):
            if not self.chats.runs(conversation):
                with self.chats.engine.batch() as tx:
                    self.chats.mark_parked(tx, conversation)
                    spawn_between_turns(tx, PARKING, conversation)

    def park(self, ctx: Context, input: MaintenanceInput) -> None:
        ctx.step("park", self._park, ctx, str(ctx.run.conversation))

    def _park(self, ctx: Context, conversation: str) -> None:
        if temporary.is_temporary(conversation):
            self.transcripts.delete(ctx.tx, conversation)
            self.chats.delete(ctx.tx, conversation)
        else:
            self.transcripts.park(ctx.tx, self.transcripts.load(conversation))
            self.chats.feed.drop_archived(ctx.tx, conversation)
