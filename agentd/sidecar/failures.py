"""What follows a failed run: a repair, a pause, or nothing."""

import re

from agentd.durable import Context
from agentd.loop.models import Button
from agentd.safety.quoting import span
from agentd.sidecar.catalog import Catalog
from agentd.sidecar.models import REPAIR, Error, FailureInput, Function, RepairInput, digest
from agentd.strings import short_line

MAX_FAILURES = 5  # in a row, before the function is paused
MAX_OUTAGE_SECONDS = 86400  # network errors pause a function only once they have lasted this long
WRONG_FORMAT = "the data that it got was not in the format that it expects"
CAUSES = {
    **dict.fromkeys(("ParseError", "JSONDecodeError", "UnicodeDecodeError", "ExpatError", "ValueError"), WRONG_FORMAT),
    **dict.fromkeys(("KeyError", "IndexError"), "something that it looks for in its data was missing"),
    "FileNotFoundError": "a file that it needs was missing",
    "HTTPError": "a website answered with an error",
}
BLAMES = {"network": "it could not reach a website", "other": "its run could not finish"}


def handle_failure(catalog: Catalog, ctx: Context, input: FailureInput) -> None:
    """The failures of one function are handled one at a time, so none is counted or reported twice."""
    ctx.step("judge", _count_failure, catalog, ctx, input.run, input.error)


def _count_failure(catalog: Catalog, ctx: Context, run: str, error: Error) -> None:
    name, store, metadata = str(ctx.run.subject), catalog.store, ctx.engine.metadata(run)
    function, status, outside = store.get(name), store.status(name), "outside" in metadata
    if not function or metadata.get("function_version") not in (None, function.version):
        return
    if error.blame == "permission":  # the owner has been told, and the next run may be allowed
        return
    failures, since = status.failures + 1, status.failing_since or ctx.clock()
    store.update_status(ctx.tx, name, failures=failures, failing_since=since)
    if error.blame == "code" and store.record_error(ctx.tx, _fingerprint(function, error)):
        repair = RepairInput(function=function, run=run, error=error, outside=outside)
        ctx.tx.spawn(REPAIR, repair, key=f"repair:{function.file}", subject=name)
    may_pass = error.blame == "network" and ctx.clock() - since < MAX_OUTAGE_SECONDS
    if failures >= MAX_FAILURES and not may_pass:
        give_up(catalog, ctx, function, f"it failed {failures} times in a row", error, outside)


def give_up(catalog: Catalog, ctx: Context, function: Function, why: str, error: Error, outside: bool) -> None:
    """Call it inside a step. Pauses the version that failed, if it is still live, and tells the owner once."""
    name, store = function.name, catalog.store
    with store.locked():
        if store.get(name) == function and not store.status(name).pauses(function):
            catalog.pause(ctx.tx, function, "failing")
            paused = f"I paused the function, because {why}. A new version or `/functions resume {name}` starts it."
            resume = Button(label="Resume", command=f"/functions resume {name}")
            catalog.notify(ctx.tx, name, notice(function, error, paused), outside, [resume])
            ctx.flush()


def notice(function: Function, error: Error, *news: str) -> str:
    """What broke in plain words, then the news, and the error itself last."""
    about = f" ({span(function.about)})" if function.about else ""
    cause = CAUSES.get(error.type) or BLAMES.get(error.blame) or "its code ran into an error"
    exact = span(short_line(f"{error.type}: {error.message}", 300))
    lines = [f"The function {function.name}{about} failed, because {cause}.", *news, f"The error was {exact}."]
    return "\n".join(filter(None, lines))


def _fingerprint(function: Function, error: Error) -> str:
    """An error is identified by its type and its place, since its message varies with the data."""
    place = re.findall(r'File ".*", line \d+', error.traceback)
    return digest([function.name, function.version, error.type, place])
