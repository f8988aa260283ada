"""Erases a text wherever agentd keeps it. A feature that has files of its own takes part through `Feature.erase`."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel

from agentd.durable import Batch, Context, Handler, Kind, Retry, Run, new_id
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
KEY_PATTERNS = ("*[0-3]", "*[4-7]", "*[89ab]", "*[c-f]", "*[^0-9a-f]")  # all keys, in parts: most end in an id
OFFER_TTL = 86400
BLOCK_BYTES = 2**18  # of a conversation's file, that are searched at once
EXCEPTIONS = (
    "It stays in your own backups, in the workspace's other files, and with any chat app or model provider that it"
    " reached."
)
SCRUBBED = "Any earlier copies of a new secret were masked. The secret is still stored, and nothing was forgotten."
LOG_KEPT = "Your Redis server did not let me rewrite its log, so run BGREWRITEAOF there."


class ErasureInput(BaseModel, frozen=True):
    chat: str | None = None  # that is told when it is done
    route: str | None = None
    is_scrub: bool = False  # of the copies of a secret, which is not forgotten


ERASURE = Kind("erasure", ErasureInput, str, persistent=True)  # its id is that of its text in `Erasures`
CONTEXT_ERASURE: Kind[str, None] = Kind("context-erasure", str, None, quiet=True, persistent=True)


def erase(core: Core, tx: Batch, text: str, replacement: str = FORGOTTEN) -> str:
    """Have the text erased once `tx` is stored. Returns the id of the run."""
    is_scrub = replacement != FORGOTTEN
    id = f"secrets{new_id()}" if is_scrub else new_id()  # a backup tells by its name that the file holds one
    Erasures(core.home).save(id, Erasure(text, replacement))
    return start(tx, id, ErasureInput(is_scrub=is_scrub))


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
    """Every part is a step that can be done twice, so after a crash the run goes on at that part."""

    def __init__(self, core: Core) -> None:
        self.core = core
        self.erasures = Erasures(core.home)

    def run(self, ctx: Context, input: ErasureInput) -> str:
        for _ in range(MAX_ROUNDS):
            children = ctx.step("erase", self._spawn_for_contexts, ctx)
            if erasure := self.erasures.get(ctx.run.id):
                for name, erase_part in self._parts().items():
                    ctx.step(name, erase_part, erasure)
            if not children:
                return str(ctx.step("finish", self._finish_or_retry, ctx, input))
            for child in children:
                ctx.join(child, here=True)
        raise UserError("A conversation keeps repeating the text. Send /stop there, and try again.")

    def run_offline(self, id: str) -> str:
        """For when no daemon runs, and so no turn either."""
        if erasure := self.erasures.get(id):
            for conversation in self._contexts(erasure):
                with self.core.engine.batch() as tx:
                    self._renew(tx, conversation, erasure)
            for erase_part in self._parts().values():
                erase_part(erasure)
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

    def _spawn_for_contexts(self, ctx: Context) -> list[str]:
        """A run for each live context that holds the text, since a context may change only between turns."""
        if not (erasure := self.erasures.get(ctx.run.id)):
            return []
        spawn = partial(ctx.tx.spawn, CONTEXT_ERASURE, ctx.run.id, child=True)
        return [spawn(key=work_of(name), conversation=name) for name in self._contexts(erasure)]

    def _finish_or_retry(self, ctx: Context, input: ErasureInput) -> str:
        try:
            return self._finish(ctx.tx, ctx.run.id, input)
        except UserError as error:  # the rewrite of Redis's log was killed, or had no room
            raise Retry(str(error)) from error

    def _finish(self, tx: Batch, id: str, input: ErasureInput) -> str:
        if erasure := self.erasures.get(id):
            copies.erase(self.core.home, erasure)
        self.erasures.delete(id)
        is_rewritten = redis.rewrite_log(self.core.engine)
        text = (SCRUBBED if input.is_scrub else f"Forgotten. {EXCEPTIONS}") + ("" if is_rewritten else f" {LOG_KEPT}")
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

    def _parts(self) -> dict[str, Callable[[Erasure], None]]:
        """All but the live contexts. Sources come first: Redis, then the files, then the index and the history."""
        return {
            "jobs": self._cancel_jobs,
            **{f"keys {pattern}": partial(self._erase_keys, pattern) for pattern in KEY_PATTERNS},
            "transcripts": self._erase_transcripts,
            "outputs": self._erase_outputs,
            "features": self.core.features.erase,
            "identity": self._erase_identity,
            "history": ErasableHistory(self.core.home).erase,
            "offers": self._delete_offers,
        }

    def _cancel_jobs(self, erasure: Erasure) -> None:
        for job in self.core.engine.runs(limit=1000, kind=JOB.name, status="waiting"):
            if redis.erased(erasure, job.input["call"]) != job.input["call"]:  # it must not run with other arguments
                with suppress(UserError):
                    self.core.engine.cancel(job.id)

    def _erase_keys(self, pattern: str, erasure: Erasure) -> None:
        for key, changes in redis.holders(self.core.engine, erasure, pattern):
            if not self._is_live(key):
                redis.replace(self.core.engine, key, changes)

    def _erase_transcripts(self, erasure: Erasure) -> None:
        """Only a rewrite holds the lock, since archiving waits for it, and every search waits for archiving."""
        folder = self.core.home.root / "conversations"
        lock = FileLock(folder / ".lock")
        with lock:
            pass  # wait for an archiving that may have read the text before it left Redis
        for file in folder.glob("*/*.jsonl"):
            with suppress(FileNotFoundError):
                if any(_erased_lines(erasure, block) != block for block in _blocks(file)):
                    with lock:
                        write_atomically(file, "".join(_erased_lines(erasure, block) for block in _blocks(file)))

    def _erase_outputs(self, erasure: Erasure) -> None:
        home = self.core.home
        for file in filter(Path.is_file, home.outputs.rglob("*")):
            erasure.file(file)
        for file in (*home.local.glob("agentd.log*"), home.local / "chat.history"):
            erasure.log(file)

    def _delete_offers(self, erasure: Erasure) -> None:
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


def _blocks(file: Path) -> Iterator[str]:
    """Of whole lines."""
    with file.open("rb") as stream:
        while block := stream.read(BLOCK_BYTES):
            yield (block + stream.readline()).decode(errors="replace")


def _erased_lines(erasure: Erasure, block: str) -> str:
    if not erasure.may_be_in_json(block):
        return block
    lines = block.split("\n")
    return "\n".join(redis.erased_json(erasure, line) if erasure.may_be_in_json(line) else line for line in lines)
