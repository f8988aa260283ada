"""The checks whose result depends on the process that makes them, so `agentd doctor` has a worker run them."""

import time
from collections.abc import Iterator
from dataclasses import replace

from agentd.errors import UserError
from agentd.llm.base import Blocked, Unavailable
from agentd.llm.entries import Request, Result, ToolSpec, UserEntry
from agentd.llm.spending import Payer
from agentd.loop.core import Core
from agentd.service.models import Finding

TEST_TOOL = ToolSpec(
    name="door_code", description="Gives the door code.", parameters={"type": "object", "properties": {}}
)
TEST_QUESTION = "Call the door_code tool, then tell me the code."


def findings(check: str, problems: list[str], otherwise: str) -> list[Finding]:
    return [Finding(check, "failed", problem) for problem in problems] or [Finding(check, "ok", otherwise)]


def check_environment(core: Core, call_model: bool) -> Iterator[Finding]:
    """The keys, the model and the sandbox, as this process finds them."""
    settings, missing = core.settings, dict[str, str]()
    for model in dict.fromkeys([settings.model, core.models.small, *settings.fallback_models]):
        try:
            core.models.key(model)
        except Blocked as blocked:
            missing.setdefault(model.partition(":")[0], str(blocked))
    yield from findings("keys", list(missing.values()), "Every model has its key")
    if call_model and settings.model.partition(":")[0] not in missing:
        yield check_model(core)
    if core.sandbox.is_off:
        yield Finding("sandbox", "warning", 'Commands run with all of your rights. Set `sandbox = "on"`.')
    else:
        yield from findings("sandbox", list(filter(None, [core.sandbox.fault()])), "bubblewrap works")


def check_model(core: Core) -> Finding:
    """A tool round trip: the model calls a tool, and takes its result."""
    model, started, payer = core.settings.model, time.monotonic(), Payer(cause="doctor")
    request = Request(["Be brief."], [UserEntry(text=TEST_QUESTION)], [TEST_TOOL], max_tokens=2048)
    try:
        reply = core.models.call(model, request, payer)
        if not reply.calls:
            text = f"{model} answered, but did not call the tool that it was asked to. Choose one that can call tools."
            return Finding("model", "warning", text)
        results = [Result(call=call.id, text="4711") for call in reply.calls]
        core.models.call(model, replace(request, entries=[*request.entries, reply, *results]), payer)
    except Unavailable as outage:
        return Finding("model", "failed", f"{outage} Check the network and the provider's address, then try again.")
    except (Blocked, UserError) as error:
        return Finding("model", "failed", str(error))
    return Finding("model", "ok", f"{model} called a tool and took its result in {time.monotonic() - started:.1f} s")
