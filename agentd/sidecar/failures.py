"""What follows a failed run: a repair, a pause, or nothing."""

import re

from agentd.durable import Batch, Context
from agentd.sidecar.catalog import Catalog, digest
from agentd.sidecar.models import REPAIR, Error, Function

PAUSE_AFTER = 5  # failures in a row
OUTAGE_SECONDS = 86400  # for which faults of the network are taken to be passing
MAX_REPAIRS = 3
REMEMBERED = 90 * 86400


def judge(catalog: Catalog, ctx: Context) -> None:
    """The handler of `FAILURE`. Those of one function take turns, so none is counted or told twice."""
    ctx.step("judge", _judge, catalog, ctx)


def _judge(catalog: Catalog, ctx: Context) -> None:
    name, run, error = str(ctx.run.subject), ctx.input["run"], Error.model_validate(ctx.input["error"])
    function, standing = catalog.get(name), catalog.standing(name)
    version, outside = catalog.engine.query("HMGET", f"run:{run}", "function_version", "outside")
    if not function or version not in (None, function.version):
        return
    failures, since = standing.failures + 1, standing.failing_since or ctx.clock()
    catalog.note(ctx.tx, name, failures=failures, failing_since=since)
    if error.blame == "code" and _is_new(catalog, ctx.tx, function, error):
        input = {"function": function, "run": run, "error": error, "outside": bool(outside)}
        ctx.tx.spawn(REPAIR, input, key=f"repair:{function.file}", subject=name)
    may_pass = error.blame == "network" and ctx.clock() - since < OUTAGE_SECONDS
    if failures >= PAUSE_AFTER and not may_pass:
        give_up(catalog, ctx, function, f"it failed {failures} times in a row", error, bool(outside))


def give_up(catalog: Catalog, ctx: Context, function: Function, why: str, error: Error, outside: bool) -> None:
    """Call it inside a step. Pauses the version that failed, if it is still live, and tells the owner once."""
    name = function.name
    with catalog.locked():
        if catalog.get(name) == function and not catalog.standing(name).pauses(function):
            catalog.pause(ctx.tx, function, "failing")
            how = f"A new version or `agentd functions resume {name}` starts it again."
            text = f"I paused the function {name}, because {why}.\n{error.type}: {error.message[:300]}\n{how}"
            catalog.tell(ctx.tx, name, text, outside)
            ctx.flush()


def _is_new(catalog: Catalog, tx: Batch, function: Function, error: Error) -> bool:
    """An error is known by its type and its place, since its message varies with the data."""
    place = re.findall(r'File ".*", line \d+', error.traceback)
    key = f"function-repaired:{digest([function.name, function.version, error.type, place])}"
    tx.redis("SET", key, 1, "EX", REMEMBERED)
    return not catalog.engine.query("EXISTS", key)
