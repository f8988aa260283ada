"""Questions and grants in the owner's words. Whatever a model or a stranger could have written is shown as code."""

import re
from collections.abc import Sequence

from agentd.safety.access import Job, Permission
from agentd.safety.grants import ALWAYS, Grant
from agentd.safety.kinds import KINDS
from agentd.safety.quoting import span
from agentd.strings import short_line

MAX_SHOWN_TITLE = 100
JOBS = {"request": "your request", "goal": "the goal", "schedule": "the scheduled task", "function": "the function"}
SPANS = {
    "request": "for the rest of this request",
    "goal": "until the goal ends",
    "schedule": "for every run of this task",
    "function": "for every run of this function",
}
# Standing things that are not files.
STANDING = {"schedules": "change your schedules", "goal": "start a goal", "a note": "keep a note"}


def job_name(job: Job | None) -> str:
    if not job or (job.kind == "request" and not job.title):
        return "the work in this chat"
    return _titled(JOBS[job.kind], job.title)


def _titled(noun: str, title: str) -> str:
    line = short_line(title, MAX_SHOWN_TITLE)
    return f"{noun} {span(line)}" if line else noun


def sentence(text: str) -> str:
    return text[0].upper() + text[1:]


def actions(items: Sequence[Permission | Grant]) -> list[tuple[str, str]]:
    """For each kind, `will` or `may` and what follows it, such as "read `a`, `b`"."""
    subjects: dict[tuple[str, str], list[str]] = {}
    for item in items:
        # The fingerprint after an MCP tool's name means nothing to a person.
        subject = re.sub(r"#[0-9a-f]+$", "", item.subject) if item.kind == "tool" else item.subject
        shown = "any website" if (item.kind, subject) == ("host", "*") else span(subject)
        if item.kind == "schedule":  # the daemon's own words
            shown = subject
        subjects.setdefault((KINDS[item.kind].verb, _action(item)), []).append(shown)
    return [(verb, action.format(", ".join(dict.fromkeys(shown)))) for (verb, action), shown in subjects.items()]


def _action(item: Permission | Grant) -> str:
    action = KINDS[item.kind].action
    return STANDING.get(item.subject, action) if item.kind == "standing" else action


def gist(job: Job | None, needs: Sequence[Permission]) -> str:
    """What a job asks for, in fixed words only: a stranger may have chosen its title and subjects."""
    wanted = dict.fromkeys(_action(need).format(KINDS[need.kind].noun) for need in needs)
    return f"a {job.kind if job else 'request'} wants to {' and '.join(wanted)}"


def reach(items: Sequence[Permission | Grant]) -> str:
    return " and ".join(action for _, action in actions(items))


def holder_name(grant: Grant) -> str:
    kind, _, name = grant.holder.partition(":")
    if kind in JOBS:
        return f"for {_titled(JOBS[kind], grant.title or (name if kind == 'function' else ''))}"
    return "always" if kind == ALWAYS else f"in the {kind} {span(name)}"


def described(grant: Grant) -> str:
    return f"{reach([grant])}, {holder_name(grant)}"
