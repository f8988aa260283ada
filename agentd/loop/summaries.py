"""Summaries of any length of history, written by the small model."""

import re
from collections.abc import Sequence

from agentd.durable import Context, Retry
from agentd.errors import UserError
from agentd.llm.base import Overflow
from agentd.llm.entries import CHARACTERS_PER_TOKEN, Entry, Reply, Request, Result, UserEntry
from agentd.llm.models import Models
from agentd.llm.refusals import RequestRefused
from agentd.loop.outputs import clip
from agentd.loop.scope import Scope
from agentd.prompts import prompt

MAX_CALLS = 60
MIN_CHUNK_LENGTH = 500


class LengthReached(Exception):
    """Stops the stream of a summary that is already long enough."""


def render(entries: Sequence[Entry], whole: bool = False) -> str:
    """Calls, results and notes are shortened, unless `whole`."""

    def cut(text: str, length: int) -> str:
        return text if whole else clip(text, length)

    lines = []
    for entry in entries:
        if isinstance(entry, Reply):
            calls = "".join(f"\n(calls {cut(f'{call.name} {call.arguments}', 600)})" for call in entry.calls)
            lines.append(f"Assistant: {entry.text}{calls}")
        elif isinstance(entry, Result):
            lines.append(f"Result: {cut(entry.shown, 1500)}")
        else:
            lines.append(f"{entry.sender.title()}: {cut(entry.notes, 600)}{entry.shown}")
    return "\n\n".join(lines)


def summarise(ctx: Context, models: Models, scope: Scope, entries: Sequence[Entry], tokens: int) -> str:
    """About `tokens` long at most. A history larger than the summariser's window is folded in a piece at a time."""
    text, summary, max_length = render(entries), "", int(tokens * CHARACTERS_PER_TOKEN * 2)
    piece = int(models.window(models.small) * CHARACTERS_PER_TOKEN / 2)
    for _ in range(MAX_CALLS):
        earlier = f"Summary of what came before:\n{clip(summary, piece)}\n\n" if summary else ""
        try:
            system = prompt("summary", words=tokens // 2)
            summary = write(ctx, models, scope, system, f"{earlier}The conversation:\n\n{text[:piece]}", max_length)
        except (Overflow, RequestRefused):  # not every server says that the size is the cause
            piece = min(piece, len(text)) // 2
            if piece < MIN_CHUNK_LENGTH:
                break
            continue
        text = text[piece:]
        if not text:
            return clip(summary, max_length)
    raise UserError(f"The window of {models.small} is too small to summarise this conversation. /new starts afresh.")


def write(ctx: Context, models: Models, scope: Scope, system: str, text: str, max_length: int = 20_000) -> str:
    """Ask the small model. It may never stop, even on a retry, so its answer is cut off at `max_length`."""
    payer, written = scope.payer.model_copy(update={"cause": "summary"}), ""

    def watch(piece: str | None) -> None:
        nonlocal written
        written = "" if piece is None else written + piece
        if len(written) > max_length:
            raise LengthReached

    try:
        request = Request([system], [UserEntry(text=text)], max_tokens=16_000)
        reply = models.complete(ctx, request, payer, models.small, watch)
    except LengthReached:
        return written[:max_length].strip()
    if reply.stop != "end" or not reply.text.strip():
        raise Retry("The summary came back empty or cut off.")
    return reply.text.strip()


def lasting_facts(summary: str) -> list[str]:
    """The bullets of a summary's optional last section."""
    _, *section = re.split(r"(?im)^[#* ]*lasting facts\b.*$", summary, maxsplit=1)
    facts = re.findall(r"(?m)^ *[-*] +(\S.*)$", "".join(section))
    return [fact for fact in facts if not re.fullmatch(r"(?i)\W*none\W*", fact)]
