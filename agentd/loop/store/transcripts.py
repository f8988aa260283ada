"""The live context of each conversation. Within an epoch it is only appended to."""

import shutil
import threading
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, Field

from agentd.durable import Batch, Engine, new_id
from agentd.llm.entries import Entry, Reply, ToolSpec, UserEntry
from agentd.loop.store.entries import parse_entry
from agentd.storage.files import read_text, write_atomically
from agentd.storage.home import Home

MIN_CACHED, MAX_CACHED = 4, 64  # conversations
MAX_CACHED_ENTRIES = 1500  # about 2 KB each, beyond their text
COMPACTION_PAUSE = 120


class Epoch(BaseModel, frozen=True):
    """What is frozen from one epoch's start to its end."""

    id: str = Field(default_factory=new_id)
    at: float = 0
    prompt: str = ""
    sections: dict[str, str] = {}
    tools: tuple[ToolSpec, ...] = ()
    carried: int = 0  # how many entries it took over from the epoch before

    @property
    def system(self) -> tuple[str, str]:
        return self.prompt, "\n\n".join(f"# {name}\n\n{text}" for name, text in self.sections.items() if text)


@dataclass(frozen=True)
class Transcript:
    conversation: str
    epoch: Epoch | None = None
    entries: tuple[Entry, ...] = ()
    parked: bool = False  # it is in a file, not in Redis, so only a new epoch can add to it

    @property
    def exposed(self) -> bool:
        return any(entry.exposes for entry in self.entries)

    @property
    def seen(self) -> int:
        """How many entries the model has seen: those up to its last reply."""
        newest_first = range(len(self.entries), 0, -1)
        return next((count for count in newest_first if isinstance(self.entries[count - 1], Reply)), 0)

    @property
    def last_reply(self) -> Reply | None:
        return next((entry for entry in reversed(self.entries) if isinstance(entry, Reply)), None)

    def current_sections(self) -> dict[str, str]:
        """The sections of the system prompt with every change that the model has been told of."""
        sections = dict(self.epoch.sections) if self.epoch else {}
        for entry in self.entries:
            if type(entry) is UserEntry and entry.sections:
                sections |= entry.sections
        return sections


class Transcripts:
    def __init__(self, home: Home, engine: Engine) -> None:
        self.home = home
        self.engine = engine
        self._cache: OrderedDict[str, Transcript] = OrderedDict()
        self._lock = threading.Lock()

    def load(self, conversation: str) -> Transcript:
        """Reads from Redis only what was added since this process last looked."""
        known = self._cache.get(conversation)
        if known and known.epoch:
            rows = self.engine.query("LRANGE", f"transcript:{conversation}:{known.epoch.id}", len(known.entries), -1)
            # The range starts at the last row already known, so it is empty only if the epoch has ended.
            if rows:
                added = tuple(map(parse_entry, rows[1:]))
                return self._remember(Transcript(conversation, known.epoch, known.entries + added))
        if not (id := self.engine.query("GET", f"epoch:{conversation}")):
            return Transcript(conversation)
        if rows := self.engine.query("LRANGE", f"transcript:{conversation}:{id}", 0, -1):
            return self._remember(_parse(conversation, rows))
        rows = read_text(self._parked_file(conversation)).split("\n")
        return _parse(conversation, rows, parked=True) if id in rows[0] else Transcript(conversation)

    def park(self, tx: Batch, transcript: Transcript) -> None:
        """Move the context of an idle conversation out of Redis, until its next turn."""
        if transcript.epoch and not transcript.parked:
            rows = (row.model_dump_json() for row in (transcript.epoch, *transcript.entries))
            write_atomically(self._parked_file(transcript.conversation), "\n".join(rows))
            tx.redis("DEL", _key(transcript))

    def _parked_file(self, conversation: str) -> Path:
        return self.home.conversation(conversation) / "context.jsonl"

    def _remember(self, transcript: Transcript) -> Transcript:
        with self._lock:
            known = self._cache.get(transcript.conversation)
            has_grown = not known or len(transcript.entries) > len(known.entries)
            self._cache[transcript.conversation] = transcript
            self._cache.move_to_end(transcript.conversation)
            while has_grown and len(self._cache) > MIN_CACHED and self._is_cache_full():
                self._cache.popitem(last=False)
        return transcript

    def _is_cache_full(self) -> bool:
        entries = sum(len(transcript.entries) for transcript in self._cache.values())
        return len(self._cache) > MAX_CACHED or entries > MAX_CACHED_ENTRIES

    def append(self, tx: Batch, transcript: Transcript, *entries: Entry) -> None:
        for entry in entries:
            tx.redis("RPUSH", _key(transcript), tx.encode(entry))

    def begin(self, tx: Batch, old: Transcript, epoch: Epoch, entries: Sequence[Entry]) -> Transcript:
        """End one epoch and start the next with these entries."""
        self.end(tx, old)
        new = Transcript(old.conversation, epoch.model_copy(update={"carried": len(entries)}), tuple(entries))
        tx.redis("SET", f"epoch:{new.conversation}", epoch.id)
        tx.redis("RPUSH", _key(new), tx.encode(new.epoch))
        self.append(tx, new, *entries)
        return new

    def end(self, tx: Batch, transcript: Transcript) -> None:
        """End the epoch, and archive its entries in a file. A sub-agent's are not archived: its steps record them."""
        if not (epoch := transcript.epoch):
            return
        added = transcript.entries[epoch.carried :]
        if added and not transcript.conversation.startswith("/"):
            file = self.home.conversation(transcript.conversation) / f"epoch-{int(epoch.at)}-{epoch.id}.jsonl"
            self.engine.sync()  # the step may not have waited for the disk
            write_atomically(file, "".join(f"{entry.model_dump_json()}\n" for entry in added))
        tx.redis("DEL", f"epoch:{transcript.conversation}", _key(transcript))

    def expire(self, tx: Batch, transcript: Transcript, seconds: int) -> None:
        for key in (f"epoch:{transcript.conversation}", _key(transcript)):
            tx.redis("EXPIRE", key, seconds)

    def delete(self, tx: Batch, conversation: str) -> None:
        """Its context, and its folder with all that was archived."""
        transcript = self.load(conversation)
        if transcript.epoch:
            self.expire(tx, transcript, 0)
        shutil.rmtree(self.home.conversation(conversation), ignore_errors=True)

    def pause_compaction(self, conversation: str) -> None:
        self.engine.query("SET", f"compaction-paused:{conversation}", 1, "EX", COMPACTION_PAUSE)

    def is_compaction_paused(self, conversation: str) -> bool:
        return bool(self.engine.query("EXISTS", f"compaction-paused:{conversation}"))


def _parse(conversation: str, rows: Sequence[str], parked: bool = False) -> Transcript:
    entries = tuple(map(parse_entry, rows[1:]))
    return Transcript(conversation, Epoch.model_validate_json(rows[0]), entries, parked)


def _key(transcript: Transcript) -> str:
    assert transcript.epoch
    return f"transcript:{transcript.conversation}:{transcript.epoch.id}"
