"""The memory in a running daemon: the files, and the taking and distilling of notes."""

import time
from collections.abc import Sequence
from itertools import takewhile

from agentd.durable import Context, Engine
from agentd.errors import UserError
from agentd.llm.models import Models
from agentd.loop.scope import Scope
from agentd.loop.store.chats import Chats
from agentd.loop.store.feed import Feed
from agentd.memory import distiller
from agentd.memory.models import DISTILLATION, OFFER, Distilled, NotingInput
from agentd.memory.notes import digest
from agentd.memory.store import MemoryStore
from agentd.storage.config import Settings
from agentd.storage.home import Home

MAX_COUNTED_FAILURES = 7
POLL_INTERVAL = 0.05


class MemoryService(MemoryStore):
    def __init__(
        self, home: Home, settings: Settings, engine: Engine, models: Models, feed: Feed, chats: Chats
    ) -> None:
        super().__init__(home, settings, feed.archive, chats.active_since)
        self.engine = engine
        self.chats = chats
        self.distiller = distiller.Distiller(self, models, chats)

    def remember(self, ctx: Context, notes: Sequence[str], exposed: bool) -> str:
        if exposed:
            self.untrusted.add(notes)
            return "Noted as untrusted: `recall` finds it, and the owner will be offered it for their memory."
        with self.history.claim(ctx.run.id, "Take a note"):
            self.logs.remember(notes, ctx.run.created)
        return "Noted."

    def heartbeat(self) -> None:
        """Start a distillation if one is due, and delete expired logs. Any number of gateways may call this."""
        with self.logs.lock():
            self.backlog.advance({})
        settings = self.settings.heartbeat
        if not self.engine.members(distiller.GROUP) and not self._is_backing_off() and self.backlog.is_due(settings):
            with self.engine.batch(once=f"heartbeat {self.engine.now() // settings.every}") as tx:
                distiller.start(tx)
        if self.settings.memory.keep_logs:
            self.backlog.expire(self.settings.memory.keep_logs)

    def offer_notes(self) -> None:
        """Offer the untrusted notes that are due, in a private chat. Any number of gateways may call this."""
        chat = next(filter(self.chats.is_private, (self.chats.default(), "main")), None)
        if chat and not self.engine.members(OFFER.name) and (notes := self.untrusted.due()):
            input = NotingInput(scope=Scope(chat=chat, conversation=chat, exposed=True), notes=notes)
            with self.engine.batch(once=f"{OFFER.name} {digest(str(notes))} {self.engine.now() // 86400}") as tx:
                tx.spawn(OFFER, input, group=OFFER.name, conversation=chat)

    def _is_backing_off(self) -> bool:
        """Each failure in a row doubles the pause, so a model that keeps failing costs little."""
        runs = self.engine.runs(kind=DISTILLATION.name, limit=MAX_COUNTED_FAILURES)
        failures = len(list(takewhile(lambda run: run.status == "failed", runs)))
        if failures < 2:
            return False
        pause = self.settings.heartbeat.every * 2.0 ** (failures - 1)
        return self.engine.now() - runs[0].created < pause

    def distill(self) -> Distilled:
        """Distil every waiting note, and return when that is done."""
        with self.engine.batch() as tx:
            id: str | None = distiller.start(tx)
        total = Distilled()
        while id and (run := self.engine.get(id)):
            if run.status == "completed":
                batch = DISTILLATION.result_of(run)
                total.notes += batch.notes
                total.left += batch.left
                id = batch.next
            elif run.finished:
                raise UserError(f"The distillation ended as {run.status}, and the notes still wait. {run.error or ''}")
            else:
                self._raise_if_blocked()
                time.sleep(POLL_INTERVAL)
        return total

    def _raise_if_blocked(self) -> None:
        """A run that waits without having failed needs an API key or tomorrow's budget, which may take hours."""
        for run in self.engine.members(distiller.GROUP):
            if run.status == "waiting" and run.error and not run.failures:
                raise UserError(f"{run.error} The distillation is kept, and goes on by itself.")

    def problems(self) -> list[str]:
        failed = [run for run in self.engine.runs(kind=DISTILLATION.name, limit=1) if run.status == "failed"]
        return self.logs.problems() + [
            f"The last distillation failed: {run.error} Try `agentd memory distill`." for run in failed
        ]
