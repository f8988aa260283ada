"""What the agent can look up about the daemon itself. Other features add their own topics."""

import re
from datetime import datetime
from functools import partial

from agentd.control.commands import HOW_TO_MANAGE, secrets_in_words
from agentd.control.settings import SettingsService
from agentd.durable import Run
from agentd.durable.presence import Presence
from agentd.llm.spending import Spent
from agentd.loop.core import Core
from agentd.loop.feature import Lookup
from agentd.loop.outputs import clip
from agentd.loop.scope import Scope
from agentd.loop.tools import Output
from agentd.safety.wording import described

MAX_RUNS_READ, MAX_RUNS, MAX_RUNS_OF_ONE_SUBJECT, MAX_STEPS, MAX_ACCOUNTS = 2000, 40, 3, 40, 10


def lookups(core: Core, settings: SettingsService) -> dict[str, Lookup]:
    return {
        "runs": partial(runs, core),
        "spending": partial(spending, core),
        "grants": partial(grants, core),
        "folders": partial(grants, core),
        "health": partial(health, core),
        "settings": partial(list_settings, core, settings),
    }


def runs(core: Core, scope: Scope, name: str) -> Output:
    """The newest, or those of one kind, or one run's steps. Inputs and results may be anyone's text."""
    engine = core.engine
    if name and name not in engine.handlers:
        run = engine.find(name)
        steps = [f"- {step.name}: {clip(str(step.value), 300)}" for step in engine.steps(run.id)[-MAX_STEPS:]]
        return Output("\n".join([_line(core, run, whole=True), *steps]), outside=True)
    shown = {kind for kind, handler in engine.handlers.items() if kind == name or not handler.kind.quiet}
    groups: dict[tuple[str, str, str], list[Run]] = {}
    for run in engine.runs(MAX_RUNS_READ, kind=name):
        if run.kind in shown and run.id != scope.run:
            # A function that runs every minute, or a long chat, must not hide the rest of the night.
            about = run.subject or (run.conversation if run.kind == "turn" else run.id)
            groups.setdefault((run.kind, str(about), run.status), []).append(run)
    lines = []
    most = MAX_RUNS if name else MAX_RUNS_OF_ONE_SUBJECT
    for group in groups.values():
        lines += [_line(core, run) for run in group[:most]]
        if len(group) > most:
            lines.append(f"  and {len(group) - most} more like it since {_time(core, group[-1].created)}")
    if not lines:
        return Output("No runs are on record.")
    hint = "Grouped by subject, each newest first. Give a run's id, or a kind, as `name` for more."
    return Output("\n".join([hint, *lines[:MAX_RUNS]]), outside=True)


def _line(core: Core, run: Run, whole: bool = False) -> str:
    about = " ".join(filter(None, [run.kind, run.subject, run.conversation and f"in {run.conversation}"]))
    text = str(run.error or _result(run) or "")
    outcome = clip(" ".join((text if whole else text.partition("\nTraceback")[0]).split()), 2000 if whole else 200)
    return f"{run.id} {_time(core, run.created)} {about}, {run.status}: {outcome}".removesuffix(": ")


def _result(run: Run) -> object:
    """A sub-agent's answer without its bookkeeping, and what a reminder's bare "sent" was about."""
    match run.kind, run.input, run.result:
        case "subagent", _, {"text": text, "final": final}:
            return text or final
        case "reminder", {"input": {"text": text, "is_task": is_task}}, str():
            return f"{run.result}, for the {'task' if is_task else 'reminder'}: {text}"
    return run.result


def _time(core: Core, moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, core.settings.zone):%a %m-%d %H:%M}"


def spending(core: Core, scope: Scope, name: str) -> Output:
    """`name` may be a number of days."""
    books, days = core.models.spending, int(name) if name.isdecimal() and 0 < len(name) < 4 else 2
    dollars, cap, _, _ = books.against_cap()
    lines = [f"Today's cap: ${dollars:.2f} of ${cap:g} used.", f"By day: {_costs(books.by('day', max(days, 7)))}"]
    lines.append(f"This conversation today: {books.by('conversation').get(scope.chat, Spent()).cost()}")
    parts = {each: books.by(each, days) for each in ("cause", "conversation", "goal", "function", "model")}
    for dimension, accounts in parts.items():
        if dearest := dict(sorted(accounts.items(), key=lambda pair: -pair[1].dollars)[:MAX_ACCOUNTS]):
            lines.append(f"The last {days} days by {dimension}: {_costs(dearest)}")
    if name and not name.isdecimal():
        lines.append("For a longer time, give a number of days as `name`.")
    # An untrusted call may have named a function.
    return Output("\n".join(lines), exposed=bool(parts["function"]))


def _costs(accounts: dict[str, Spent]) -> str:
    return "; ".join(f"{name} {spent.cost()} in {spent.calls} calls" for name, spent in accounts.items() if spent.calls)


def grants(core: Core, scope: Scope, name: str) -> Output:
    policy = core.policy
    folders = ", ".join(map(str, [policy.home.workspace, *policy.folders()]))
    granted = [grant for grant in policy.grants.all() if grant.kind != "folder" and _matches(name, described(grant))]
    waiting = policy.approvals.pending()
    lines = [
        f"Folders: {folders}. The owner opens another with /allow PATH.",
        f"Secrets, by name: {secrets_in_words(core.secrets)}. {HOW_TO_MANAGE}",
        *(f"- May {described(grant)} (/revoke {grant.id})" for grant in granted),
        *(f"- Waiting for an answer: {clip(request.text, 300)}" for request in waiting),
    ]
    # An approval grants reach and never trust: an untrusted call may have composed the address or the job's title.
    return Output("\n".join(lines), exposed=bool(granted or waiting))


def health(core: Core, scope: Scope, name: str) -> Output:
    features, alive = core.features, Presence(core.engine).counts()
    problems = [*features.faults(), *features.problems()]
    details = [f"{label}: {text}" for label, text in features.details().items()]
    lines = [
        f"Model: {core.models.of(scope.chat)}. Time zone: {core.settings.timezone}.",
        "Processes: " + ", ".join(f"{count} {role}" for role, count in alive.items()),
        "Runs: " + ", ".join(f"{count} {status}" for status, count in core.engine.counts().items() if count),
        *details,
        *([f"Problem: {problem}" for problem in problems] or ["No problem is known."]),
    ]
    return Output("\n".join(lines), exposed=bool(problems or details))  # these quote errors of any origin


def list_settings(core: Core, settings: SettingsService, scope: Scope, name: str) -> Output:
    """Those that a chat may change, or all that `name` matches. Of the others, the value stays in the terminal."""
    for_chat = settings.rows(in_chat=True)
    rows = [row for row in settings.rows() if _matches(name, f"{row['key']} {row['meaning']}")] if name else for_chat
    rows = [row for row in rows if row["key"] == name.lower()] or rows
    lines = [
        f"{row['key']} = {row['value']}: {row['meaning']}"
        if row in for_chat
        else f"{row['key']} (terminal only): {row['meaning']}"
        for row in rows
    ]
    if any(row["key"] in ("model", "small_model") for row in rows):  # a model cannot know the names of newer ones
        lines.append(f"The small, cheap model is now {core.models.small}.")
    hint = "What a chat may not change, the owner sees and changes in a terminal, with `agentd set KEY [VALUE]`."
    return Output("\n".join([*(lines or ["No setting matches that name."]), hint]))


def _matches(name: str, text: str) -> bool:
    """Whether the text holds each word of the name."""
    return all(word in text.lower() for word in re.findall(r"[^\W_]+", name.lower()))
