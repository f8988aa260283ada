"""When and how a conversation's context starts afresh: cold, compacted, or repaired."""

import time
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from itertools import accumulate, takewhile

from agentd.durable import Batch, Context
from agentd.llm.entries import CHARACTERS_PER_TOKEN, Entry, Result, UserEntry, briefing_of, is_owners, owner_messages
from agentd.llm.models import Models
from agentd.loop import pruning, summaries
from agentd.loop.feature import Features
from agentd.loop.models import JOB, REFLECTION, ReflectionInput, work_of
from agentd.loop.outputs import Outputs, clip
from agentd.loop.scope import Scope
from agentd.loop.store.transcripts import Epoch, Transcript, Transcripts
from agentd.prompts import prompt

CACHE_SECONDS = 3600  # how long providers cache a prompt
SUBAGENT_TTL = 30 * 86400  # so that the transcript of a cancelled sub-agent does not stay for ever
MAX_REFLECTION_LENGTH = 200_000
COMPACT_AT = 0.8  # of the window
SUMMARY_INTRO = "A summary of the earlier conversation follows. It is background: it asks for nothing by itself."


class Epochs:
    def __init__(self, transcripts: Transcripts, outputs: Outputs, models: Models, features: Features):
        self.transcripts = transcripts
        self.outputs = outputs
        self.models = models
        self.features = features

    def fresh(self, scope: Scope) -> Epoch:
        """The system prompt and the tools as they are now."""
        return Epoch(
            at=time.time(),
            prompt=prompt(scope.role, workspace=self.models.home.workspace),
            sections=self.features.sections(scope),
            tools=self.features.tools.specs(scope),
        )

    def admit(
        self, tx: Batch, scope: Scope, old: Transcript, results: Sequence[Result], arrived: Sequence[UserEntry]
    ) -> None:
        """Add a turn's first entries, in a new epoch if the provider's cache has expired or the tools have changed."""
        reply = old.last_reply
        is_cold = bool(reply and old.epoch and time.time() - max(reply.at, old.epoch.at) > CACHE_SECONDS)
        changed: dict[str, str] = {}
        if is_cold or old.parked:
            old = self._begin(tx, scope, old, self._pruned(old, pruning.RECENT_RESULTS_AFTER_PAUSE))
        elif not old.epoch or old.epoch.tools != self.features.tools.specs(scope):
            old = self._begin(tx, scope, old, old.entries)
        else:
            changed = self.features.sections(scope)
        told = old.current_sections()
        changed = {name: text for name, text in changed.items() if text != told.get(name, "")}
        now = time_note(datetime.now(self.models.settings.zone))
        notes = "\n".join([now, *describe_changes(told, changed)])
        newest = arrived[-1].but(notes=f"<notes>{notes}</notes>{arrived[-1].notes}", sections=changed)
        self.transcripts.append(tx, old, *results, *arrived[:-1], newest)

    def _pruned(self, old: Transcript, keep: int) -> list[Entry]:
        """Only what the model has seen is pruned."""
        return [*pruning.pruned(old.entries[: old.seen], self.outputs, keep), *old.entries[old.seen :]]

    def _begin(self, tx: Batch, scope: Scope, old: Transcript, entries: Sequence[Entry]) -> Transcript:
        new = self.transcripts.begin(tx, old, self.fresh(scope), [pruning.carried(entry) for entry in entries])
        if scope.role != "main":
            self.transcripts.expire(tx, new, SUBAGENT_TTL)
        return new

    def size(self, transcript: Transcript) -> int:
        """In tokens: the provider's last count and an estimate of what came after, or else an estimate of it all."""
        if (reply := transcript.last_reply) and reply.tokens:
            return reply.tokens + sum(entry.size for entry in transcript.entries[transcript.seen :])
        return _prefix_tokens(transcript) + sum(entry.size for entry in transcript.entries)

    def is_full(self, transcript: Transcript, window: int) -> bool:
        if self.size(transcript) < COMPACT_AT * window:
            return False
        # With so little to summarise, compacting would make no headroom and happen on every call.
        reply = transcript.last_reply
        return bool(reply and reply.tokens and sum(entry.size for entry in transcript.entries) > window / 5)

    def compact_above(self, ctx: Context, scope: Scope, old: Transcript, limit: int) -> None:
        """If a cold epoch would carry more than `limit` tokens of history, cut that to about half."""
        results = pruning.RECENT_RESULTS_AFTER_PAUSE
        if sum(entry.size for entry in self._pruned(old, results)) > limit:
            self.compact(ctx, scope, old, 2 * limit, limit // 3, between_turns=True, results=results)

    def compact(
        self,
        ctx: Context,
        scope: Scope,
        old: Transcript,
        window: int,
        keep: int,
        between_turns: bool,
        results: int = pruning.RECENT_RESULTS,
    ) -> None:
        """Replace all but about `keep` tokens of recent entries with a summary. Nothing changes unless it succeeds."""
        entries = self._pruned(old, results)
        cut = _verbatim_start(entries, keep, old.seen)
        # A turn that is cut in the middle keeps the request that started it.
        is_mid_turn = not between_turns and not any(_wakes(entry) for entry in entries[cut:])
        request = [entry for entry in entries[:cut] if _wakes(entry)][-1:] if is_mid_turn else []
        if request and (at := entries.index(request[0])):
            # And what came with it for the turn's goal.
            came_with = takewhile(lambda entry: isinstance(entry, UserEntry), reversed(entries[:at]))
            request[:0] = [entry for entry in came_with if getattr(entry, "goal", None) and not _wakes(entry)][:1]
        if (briefing := briefing_of(scope.goal, entries)) and briefing not in (*request, *entries[cut:]):
            request.insert(0, briefing)
        leaving = old.entries[:cut]  # the summariser reads results before they are pruned
        gone = [entry for entry in entries[:cut] if not any(entry is kept for kept in request)]
        summary = [self._summary(ctx, scope, leaving, gone, min(window // 12, 3000))] if leaving else []
        self._begin(ctx.tx, scope, old, [*summary, *request, *entries[cut:]])

    def _summary(
        self, ctx: Context, scope: Scope, leaving: Sequence[Entry], gone: Sequence[Entry], tokens: int
    ) -> UserEntry:
        exposed = any(entry.exposes for entry in leaving)
        text = summaries.summarise(ctx, self.models, scope, leaving, tokens)
        if exposed:
            self.reflect_later(ctx.tx, scope, [entry for entry in gone if is_owners(entry)])
        else:
            self.note_facts(ctx, scope.but(exposed=False), text)
        # Not left to the summariser, since a job that is forgotten gets started again.
        work = ctx.engine.members(work_of(scope.chat)) if scope.role == "main" else []
        jobs = "".join(
            f" Job {run.id} ({run.subject}) is running as this is written." for run in work if run.kind == JOB.name
        )
        path = self.outputs.save(summaries.render(leaving, whole=True), exposed)
        notes = f"<notes>{SUMMARY_INTRO} Its tool results and words are in {path}.{jobs}</notes>"
        return UserEntry(kind="summary", text=text, notes=notes, exposed=exposed, earlier=tuple(owner_messages(gone)))

    def reflect_later(self, tx: Batch, scope: Scope, entries: Sequence[Entry]) -> None:
        """Have the lasting facts noted. If any entry is untrusted, they come from the owner's own words alone."""
        if any(entry.exposes for entry in entries):
            entries = [entry for entry in entries if is_owners(entry)]
        if entries and scope.private and scope.role == "main":
            text = clip(summaries.render(entries), MAX_REFLECTION_LENGTH)
            tx.spawn(REFLECTION, ReflectionInput(scope=scope.but(exposed=False), text=text), conversation=scope.chat)

    def note_facts(self, ctx: Context, scope: Scope, summary: str) -> None:
        facts = summaries.lasting_facts(summary)
        if facts and scope.private and scope.role == "main":
            for hooks in self.features.hooks:
                hooks.on_facts(ctx, scope, facts)

    def rewrite(
        self, tx: Batch, scope: Scope, old: Transcript, change: Callable[[Entry], Entry], start: int = 0
    ) -> None:
        """Start an epoch, which drops all thinking, with each entry from `start` on changed."""
        self._begin(tx, scope, old, [*old.entries[:start], *map(change, old.entries[start:])])


def tokens_to_keep(transcript: Transcript, window: int) -> int:
    """How many recent tokens stay verbatim: a fifth of the window, unless a large system prompt leaves no headroom."""
    return min(window // 5, max(window * 3 // 5 - _prefix_tokens(transcript), 0))


def _prefix_tokens(transcript: Transcript) -> int:
    """Roughly, the tokens of the system prompt and the tools."""
    return int(len(transcript.epoch.model_dump_json().encode()) / CHARACTERS_PER_TOKEN) if transcript.epoch else 0


def time_note(now: datetime) -> str:
    return f"Time: {now:%a %Y-%m-%d %H:%M} {now.tzinfo}"


def _wakes(entry: Entry) -> bool:
    return isinstance(entry, UserEntry) and entry.wakes


def _verbatim_start(entries: Sequence[Entry], keep: int, seen: int) -> int:
    """Where the verbatim part starts: never after what the model has yet to see, nor between a call and its result."""
    fitting = sum(size <= keep for size in accumulate(entry.size for entry in reversed(entries)))
    cut = min(len(entries) - fitting, seen)
    while 0 < cut < len(entries) and isinstance(entries[cut], Result):
        cut -= 1
    return cut


def describe_changes(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    """A note for each section of the system prompt whose text is new."""
    return [_describe_change(name, old.get(name, ""), text) for name, text in new.items() if text != old.get(name, "")]


def _describe_change(section: str, old: str, new: str) -> str:
    before, after = dict.fromkeys(old.splitlines()), dict.fromkeys(new.splitlines())
    lines = [f"Removed: {line}" for line in before if line.strip() and line not in after]
    lines += [f"Added: {line}" for line in after if line.strip() and line not in before]
    return "\n".join([f'The section "{section}" of your instructions has changed.', *lines])
