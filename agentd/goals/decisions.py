"""What follows from the findings at the end of a turn. Pure, like the table of transitions."""

import hashlib
import re
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel

from agentd.goals.models import Goal, Requirement

MAX_STALLS = MAX_OBSTACLES = 3
MAX_MISJUDGED = 2
CHECK_INS = (1800, 3600, 7200)  # seconds from one to the next
DEADLINE = 86400  # for an answer or an event
MARKS_KEPT = 30
# Durations, clock times and addresses, which differ from one run of a check to the next.
NOISE = re.compile(r"\d+[.:]\d[\d.:]*|\d+ ?[mµn]?s\b|0x[0-9a-f]+")

Ruling = tuple[str, dict[str, Any]]  # the name of a change, and its fields


class Verdict(BaseModel, frozen=True):
    status: Literal["met", "not_met", "impossible"]
    reason: str
    requirements: tuple[Requirement, ...] = ()


class Findings(BaseModel):
    at: float = 0
    acted: bool = False  # the turn used a tool, other than to report or ask
    by_owner: bool = False
    files: str = ""  # a digest
    jobs: bool = False  # a sub-agent or a command is still running
    checks: str = ""  # what they printed
    failed: bool = False  # a check, or the comparison of the protected files
    verdict: Verdict | None = None
    trouble: str = ""  # why the judge gave no verdict
    spent: bool = False  # the budget is used up
    exposed: bool = False


def awaits_jobs(goal: Goal, found: Findings) -> bool:
    return found.jobs and goal.check_ins < len(CHECK_INS)


def is_deferred(goal: Goal, found: Findings) -> bool:
    return awaits_jobs(goal, found) or bool(goal.claim and goal.claim.until)


def rule(goal: Goal, found: Findings) -> Ruling:
    verdict, claim = found.verdict, goal.claim
    requirements = merged(goal.requirements, verdict.requirements if verdict else ())
    fields = _counters(goal, found, requirements)
    fields |= {"requirements": requirements, "exposed": goal.exposed or found.exposed}
    if verdict and verdict.status != "not_met":
        return verdict.status, fields | {"reason": verdict.reason, "missing": ""}
    if found.failed or verdict:
        fields["missing"] = verdict.reason if verdict else found.checks
    if found.spent:  # the next turn is its wrap-up
        return "continue", fields
    if claim and fields["obstacles"] >= MAX_OBSTACLES:
        return "block", fields | {"reason": claim.reason}
    if fields["misjudged"] >= MAX_MISJUDGED:
        return "block", fields | {"reason": f"The judge keeps failing, so nothing can be verified. {found.trouble}"}
    if fields["stalls"] >= MAX_STALLS:
        reason = f"{MAX_STALLS} turns in a row used no tool or changed no file, check output or evidence."
        return "block", fields | {"reason": reason}
    if awaits_jobs(goal, found):
        wake_at = min(found.at + CHECK_INS[goal.check_ins], (claim and claim.until) or float("inf"))
        return "wait", fields | {"wake_at": wake_at, "reason": "Work is running in the background."}
    if claim and claim.until:
        return "wait", fields | {"wake_at": claim.until, "reason": claim.reason}
    return "continue", fields


def _counters(goal: Goal, found: Findings, requirements: Sequence[Requirement]) -> dict[str, Any]:
    evidence = "\n".join(sorted(requirement.text for requirement in requirements if requirement.shown))
    texts = filter(None, (NOISE.sub("", found.checks), evidence))
    marks = [found.files, *(hashlib.sha256(text.encode()).hexdigest()[:16] for text in texts)]
    # Going back to a recent state is no progress either.
    progressed = found.by_owner or (found.acted and any(mark not in goal.marks for mark in marks))
    is_check_in = found.jobs and goal.check_ins > 0 and awaits_jobs(goal, found)
    is_judged = not (found.failed or found.spent or is_deferred(goal, found))
    return {
        "marks": [*(mark for mark in goal.marks if mark not in marks), *marks][-MARKS_KEPT:],
        "stalls": 0 if progressed else goal.stalls + (not is_check_in and not found.trouble),
        "obstacles": goal.obstacles + 1 if goal.claim and goal.claim.status == "blocked" else 0,
        "misjudged": 0 if found.verdict else goal.misjudged + is_judged,
        "check_ins": goal.check_ins if found.jobs else 0,
    }


def merged(known: Sequence[Requirement], listed: Sequence[Requirement]) -> list[Requirement]:
    """No requirement is ever dropped, so the scope cannot shrink."""
    return list({key(requirement): requirement for requirement in (*known, *listed)}.values())


def key(requirement: Requirement) -> str:
    return " ".join(requirement.text.casefold().split()).rstrip(".")
