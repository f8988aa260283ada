"""The clean view: a model call that sees only the system prompt and the owner's own words.

No stranger can steer it. So where an untrusted call would have to ask the owner, the same call from the clean view
runs in its place.
"""

import logging
from collections.abc import Callable, Sequence
from datetime import datetime
from difflib import SequenceMatcher
from itertools import product, takewhile
from typing import Any

from agentd.durable import Context, Retry
from agentd.errors import UserError
from agentd.llm.entries import Call, Entry, Request, UserEntry, is_owners, owner_messages
from agentd.llm.models import Models
from agentd.loop import caching
from agentd.loop.continuing import continued_request
from agentd.loop.epochs import describe_changes, time_note
from agentd.loop.scope import Scope, in_chat
from agentd.loop.store.transcripts import Transcript, Transcripts
from agentd.loop.tools import Tool
from agentd.prompts import prompt

CAUSE = "clean view"  # what its cost is listed under
MAX_RECALLED = 40
HIDDEN = "<notes>Replies, results, attachments and quotes are hidden here. The owner's newest message follows.</notes>"
CONTINUED = "The newest message says to go on with this unfinished request of the owner's, so it asks for its calls:"

log = logging.getLogger(__name__)


def has_clean_view(scope: Scope) -> bool:
    return scope.exposed and in_chat(scope) and scope.sender == "owner"


class CleanView:
    def __init__(self, models: Models, transcripts: Transcripts) -> None:
        self.models = models
        self.transcripts = transcripts

    def calls(self, ctx: Context, scope: Scope, guide: str) -> Sequence[Call]:
        """Call it inside a step. There are none if the model fails, so the owner is asked instead."""
        if not (request := self._request(self.transcripts.load(scope.conversation), guide)):
            return ()
        payer = scope.payer.model_copy(update={"cause": CAUSE, "attended": False})
        try:
            return self.models.complete(ctx, request, payer, scope.model or self.models.of(scope.chat)).calls
        except (Retry, UserError) as error:
            log.warning("The clean view failed: %s", error)
            return ()

    def _request(self, transcript: Transcript, guide: str) -> Request | None:
        earlier, newest = _split(transcript.entries)
        if not (newest and (epoch := transcript.epoch)):
            return None
        sent = time_note(datetime.fromtimestamp(newest[-1].at, self.models.settings.zone))
        changes = describe_changes(epoch.sections, transcript.current_sections())
        recalled = [line for entry in (*earlier, *newest) if isinstance(entry, UserEntry) for line in entry.recalled]
        saved = [f"Saved note: {line}" for line in recalled[-MAX_RECALLED:]]
        before = owner_messages(earlier)
        request = continued_request(" ".join(entry.text for entry in newest), before)
        continued = request and f"{CONTINUED} {request}"
        notes = "\n".join(filter(None, [sent, *changes, *saved, guide, prompt("clean"), continued]))
        texts = [*before, HIDDEN, *(entry.text for entry in newest), f"<notes>{notes}</notes>"]
        # The system prompt and the tools are the turn's own, so they come from the provider's cache.
        entries = [UserEntry(text=text) for text in texts]
        return Request(epoch.system, entries, epoch.tools, cache=caching.lifetime(transcript.entries))


def _split(entries: Sequence[Entry]) -> tuple[Sequence[Entry], list[UserEntry]]:
    """What came before the owner's messages that started this turn, and those messages."""
    end = max((index + 1 for index, each in enumerate(entries) if getattr(each, "sender", "") == "owner"), default=0)
    if not end or not is_owners(entries[end - 1]):
        return [], []

    def came_with_it(entry: Entry) -> bool:
        return isinstance(entry, UserEntry) and (entry.origin == "outside" or (entry.wakes and is_owners(entry)))

    start = end - len(list(takewhile(came_with_it, reversed(entries[:end]))))
    return entries[:start], [entry for entry in entries[start:end] if is_owners(entry)]


class CleanCalls:
    """The calls of one turn's clean view. The model is asked when the first is needed, and each is used once.

    It is asked again only for a call whose guide it has not seen, since what it wrote for that one was a guess.
    """

    def __init__(self, view: CleanView, ctx: Context, scope: Scope) -> None:
        self._ask: Callable[[str], Any] = lambda guide: ctx.step("clean view", view.calls, ctx, scope, guide)
        self._unused: dict[str, list[Call]] = {}  # by the guide that the model saw

    def take(self, tool: Tool[Any], call: Call, later: Sequence[Call]) -> Call | None:
        """The most similar one with this call's tool and target. Call it outside any step.

        The `later` calls of the same reply keep those that are more like them, or one note would displace another.
        """
        guide = tool.guide(tool.parse(call)) or next(iter(self._unused), "")
        if guide not in self._unused:
            self._unused[guide] = [Call.model_validate(stored) for stored in self._ask(guide)]
        unused = self._unused[guide]
        target = _target(tool, call)
        matches = [each for each in unused if each.name == call.name and _target(tool, each) == target]
        if target is None:
            return None
        rivals = [call, *(each for each in later if each.name == call.name and _target(tool, each) == target)]
        paired: set[str] = set()
        for clean, rival in sorted(product(matches, rivals), key=lambda pair: -_similarity(*pair)):
            if paired.isdisjoint((clean.id, rival.id)):
                if rival is call:
                    unused.remove(clean)
                    return clean.model_copy(update={"id": call.id})
                paired |= {clean.id, rival.id}
        return None


def _target(tool: Tool[Any], call: Call) -> str | None:
    try:
        return tool.target(tool.parse(call)) if tool.target else None
    except (UserError, ValueError):
        return None


def _similarity(one: Call, other: Call) -> float:
    return SequenceMatcher(None, str(one.arguments)[:2000], str(other.arguments)[:2000]).ratio()
