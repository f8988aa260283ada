"""Erases a text wherever agentd keeps it. A feature that has files of its own takes part through `Feature.erase`."""

from contextlib import suppress
from functools import partial
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel

from agentd.durable import Batch, Context, Handler, Kind, Run, new_id
from agentd.durable import erasing as redis
from agentd.errors import UserError
from agentd.llm.entries import Reply
from agentd.loop import pruning
from agentd.loop.conversations import PRIVATE_FILES, PUBLIC_FILES
from agentd.loop.core import Core
from agentd.loop.feature import Feature, PeriodicTask
from agentd.loop.models import JOB, work_of
from agentd.loop.store.entries import parse_entry
from agentd.loop.store.erasures import Erasures
from agentd.loop.store.transcripts import Epoch
from agentd.loop.views import RunView
from agentd.safety.boundary import Boundary
from agentd.safety.history_erasing import ErasableHistory
from agentd.storage import copies
from agentd.storage.erasure import FORGOTTEN, Erasure
from agentd.storage.files import write_atomically
from agentd.storage.locks import edit_lock

MAX_ROUNDS = 5  # a turn that was running may have written the text again
OFFER_TTL = 86400
EXCEPTIONS = (
    "It stays in your own backups, in the workspace's other files, and with any chat app or model provider that it"
    " reached."
)
LOG_KEPT = "Your Redis server did not let me rewrite its log, so run BGREWRITEAOF there."


class ErasureInput(BaseModel, frozen=True):
    chat: str | None = None  # that is told when it is done
    route: str | None = None


ERASURE = Kind("erasure", ErasureInput, str)  # its id is that of its text in `Erasures`
CONTEXT_ERASURE: Kind[str, None] = Kind("context-erasure", str, None, quiet=True)


def erase(core: Core, tx: Batch, text: str, replacement: str = FORGOTTEN) -> str:
    """Have the text erased once `tx` is stored. Returns the id of the run."""
    Erasures(core.home).save(id := new_id(), Erasure(text, replacement))
    return start(tx, id, ErasureInput())


def start(tx: Batch, id: str, input: ErasureInput) -> str:
    return tx.spawn(ERASURE, input, id=id, key=ERASURE.name, conversation=input.chat)


def feature(core: Core) -> Feature:
    eraser = Eraser(core)
    return Feature(
        runs=[Handler(ERASURE, eraser.run, eraser.on_abort), Handler(CONTEXT_ERASURE, eraser.run_in_context)],
        views=[
            RunView(ERASURE, "Erasure", listed=False),
            RunView(CONTEXT_ERASURE, "Erasure from a context", listed=False),
        ],
        periodic_tasks=[PeriodicTask(3600, eraser.expire_offers)],
    )


class Eraser:
    """Every part can be done twice, so after a crash the run just goes on."""

    def __init__(self, core: Core) -> None:
        self.core = core
        self.erasures = Erasures(core.home)

    def run(self, ctx: Context, input: ErasureInput) -> str:
        for _ in range(MAX_ROUNDS):
            if not (children := ctx.step("erase", self._round, ctx)):
                return str(ctx.step("finish", lambda: self._finish(ctx.tx, ctx.run.id, input)))
            for child in children:
                ctx.join(child, here=True)
        raise UserError("A conversation keeps repeating the text. Send /stop there, and try again.")

    def run_offline(self, id: str) -> str:
        """For when no daemon runs, and so no turn either."""
        if erasure := self.erasures.get(id):
            for conversation in self._contexts(erasure):
                with self.core.engine.batch() as tx:
                    self._renew(tx, conversation, erasure)
            self._sweep(erasure)
        with self.core.engine.batch() as tx:
            tx.cancel(id)
            return self._finish(tx, id, ErasureInput())

    def run_in_context(self, ctx: Context, id: str) -> None:
        if erasure := self.erasures.get(id):
            ctx.step("erase", lambda: self._renew(ctx.tx, str(ctx.run.conversation), erasure))

    def on_abort(self, run: Run, reason: str | None, tx: Batch) -> None:
        input = ERASURE.input_of(run)
        text = f"The text is not fully erased: {reason or 'it was cancelled.'} `agentd runs retry {run.id}` goes on."
        self.core.chats.notify(tx, input.chat, text, input.route)

    def expire_offers(self) -> None:
        for id in self.erasures.ids(older_than=OFFER_TTL):
            if not self.core.engine.get(id):
                self.erasures.delete(id)

    def _round(self, ctx: Context) -> list[str]:
        """Erase all but the live contexts, and spawn a run for each, since it may change only between turns."""
        if not (erasure := self.erasures.get(ctx.run.id)):
            return []
        conversations = self._contexts(erasure)
        self._sweep(erasure)
        spawn = partial(ctx.tx.spawn, CONTEXT_ERASURE, ctx.run.id, child=True)
        return [spawn(key=work_of(name), conversation=name) for name in conversations]

    def _finish(self, tx: Batch, id: str, input: ErasureInput) -> str:
        if erasure := self.erasures.get(id):
            copies.erase(self.core.home, erasure)
        self.erasures.delete(id)
        is_rewritten = redis.rewrite_log(self.core.engine)
        text = f"Forgotten. {EXCEPTIONS}" + ("" if is_rewritten else f" {LOG_KEPT}")
        if input.chat:
            self.core.chats.notify(tx, input.chat, text, input.route)
        return text

    def _contexts(self, erasure: Erasure) -> list[str]:
        keys = (key for key, _ in redis.holders(self.core.engine, erasure, "transcript:[^/]*"))
        return [key.removeprefix("transcript:").rpartition(":")[0] for key in keys if self._is_live(key)]

    def _is_live(self, key: str) -> bool:
        """Whether it is the transcript of a chat's current epoch, which processes cache and providers have signed."""
        kind, _, rest = key.partition(":")
        conversation, _, id = rest.rpartition(":")
        if kind != "transcript" or conversation.startswith("/"):
            return False
        epoch = self.core.transcripts.load(conversation).epoch
        return bool(epoch and epoch.id == id)

    def _renew(self, tx: Batch, conversation: str, erasure: Erasure) -> None:
        """Start an epoch with the same entries, less the text and all reasoning, which may hold it encrypted."""
        old = self.core.transcripts.load(conversation)
        if old.epoch and not old.parked:
            epoch = Epoch.model_validate_json(redis.erased_json(erasure, old.epoch.model_dump_json(exclude={"id"})))
            entries = (parse_entry(redis.erased_json(erasure, entry.model_dump_json())) for entry in old.entries)
            kept = [pruning.carried(entry.but(state=()) if isinstance(entry, Reply) else entry) for entry in entries]
            self.core.transcripts.begin(tx, old, epoch, kept)

    def _sweep(self, erasure: Erasure) -> None:
        """Sources come before what is made from them: Redis, then the files, then the index and the history."""
        engine, home = self.core.engine, self.core.home
        for job in engine.runs(limit=1000, kind=JOB.name, status="waiting"):
            if redis.erased(erasure, job.input["call"]) != job.input["call"]:  # it must not run with other arguments
                with suppress(UserError):
                    engine.cancel(job.id)
        for key, changes in redis.holders(engine, erasure):
            if not self._is_live(key):
                redis.replace(engine, key, changes)
        for file in home.root.glob("conversations/*/*.jsonl"):
            with FileLock(file.parent.parent / ".lock"), suppress(FileNotFoundError):
                _erase_lines(erasure, file)
        for file in filter(Path.is_file, home.outputs.rglob("*")):
            erasure.file(file)
        for file in (*home.local.glob("agentd.log*"), home.local / "chat.history"):
            erasure.log(file)
        self.core.features.erase(erasure)
        self._erase_identity(erasure)
        ErasableHistory(home).erase(erasure)
        for id in self.erasures.ids():
            if (offered := self.erasures.get(id)) and erasure.found_in(offered.wanted) and not self._is_running(id):
                self.erasures.delete(id)

    def _is_running(self, id: str) -> bool:
        return bool((run := self.core.engine.get(id)) and not run.finished)

    def _erase_identity(self, erasure: Erasure) -> None:
        home = self.core.home
        boundary = Boundary.around(home)
        with edit_lock(home):
            for file in (home.workspace / name for name in (*PUBLIC_FILES, *PRIVATE_FILES)):
                if file.is_file() and not file.is_symlink() and erasure.found_in(content := boundary.read(file)):
                    boundary.write(file, erasure.content(content))


def _erase_lines(erasure: Erasure, file: Path) -> None:
    old = file.read_bytes().decode(errors="replace").split("\n")
    if (new := [redis.erased_json(erasure, line) for line in old]) != old:
        write_atomically(file, "\n".join(new))
