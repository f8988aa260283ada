"""Pure functions that decide, from the findings of a review, how a goal changes."""

import hashlib
import re
from collections.abc import Sequence
from typing import Any

from agentd.goals.models import Findings, Goal, Requirement

# A goal is blocked after this many turns in a row:
MAX_STALLS = 3  # without progress
MAX_OBSTACLES = 3  # in which the worker reported an obstacle
MAX_MISJUDGED = 2  # in which the judge gave no verdict
CHECK_INS = (1800, 3600, 7200)  # seconds between looks at background work that has not ended
WAIT_TIMEOUT = 86400  # for an answer or an event
MAX_MARKS = 30
# Durations, clock times and addresses, which differ from one run of a check to the next.
NOISE = re.compile(r"\d+[.:]\d[\d.:]*|\d+ ?[mµn]?s\b|0x[0-9a-f]+")

Decision = tuple[str, dict[str, Any]]  # the name of a change, and its fields


def awaits_jobs(goal: Goal, found: Findings) -> bool:
    return found.jobs and goal.check_ins < len(CHECK_INS)


def is_deferred(goal: Goal, found: Findings) -> bool:
    """Whether the goal is about to wait, so that verifying it now would be premature."""
    return awaits_jobs(goal, found) or bool(goal.claim and goal.claim.until)


def decide(goal: Goal, found: Findings) -> Decision:
    verdict, claim = found.verdict, goal.claim
    requirements = merged(goal.requirements, verdict.requirements if verdict else ())
    fields = _counters(goal, found, requirements)
    fields |= {"requirements": requirements, "exposed": goal.exposed or found.exposed}
    if verdict and verdict.status != "not_met":
        return verdict.status, fields | {"reason": verdict.reason, "missing": ""}
    if found.failed or verdict:
        fields["missing"] = verdict.reason if verdict else found.checks
    if found.over_budget:  # the next turn is its wrap-up
        return "continue", fields
    if claim and fields["obstacles"] >= MAX_OBSTACLES:
        return "block", fields | {"reason": claim.reason}
    if fields["misjudged"] >= MAX_MISJUDGED:
        return "block", fields | {"reason": f"The judge keeps failing, so nothing can be verified. {found.judge_error}"}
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
    is_judged = not (found.failed or found.over_budget or is_deferred(goal, found))
    stalls = goal.stalls if is_check_in or found.judge_error else goal.stalls + 1
    misjudged = goal.misjudged + 1 if is_judged else goal.misjudged
    return {
        "marks": [*(mark for mark in goal.marks if mark not in marks), *marks][-MAX_MARKS:],
        "stalls": 0 if progressed else stalls,
        "obstacles": goal.obstacles + 1 if goal.claim and goal.claim.status == "blocked" else 0,
        "misjudged": 0 if found.verdict else misjudged,
        "check_ins": goal.check_ins if found.jobs else 0,
    }


def merged(known: Sequence[Requirement], listed: Sequence[Requirement]) -> list[Requirement]:
    """No requirement is ever dropped, so the scope cannot shrink."""
    return list({requirement.key: requirement for requirement in (*known, *listed)}.values())
