"""What the owner and the model are told."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from agentd.safety.quoting import span
from agentd.workbench.undo.models import Report, TurnSummary

MAX_NAMED = 12


def for_owner(report: Report, command: str = "/undo", everything: str = "all") -> str:
    turn = report.turn
    lines = [
        f"{'Undid' if report.id else 'Changed nothing for'} turn {turn.id}, {span(turn.title[:80])}.",
        *_lines(report),
    ]
    if report.held:
        lines.append(f"To take back what was held too: `{command} {turn.id} {everything}`")
    if report.earlier:
        lines.append(f"An earlier turn with this title is still in place. To undo it too: `{command} {report.earlier}`")
    if report.id:
        lines.append(f"To reverse this undo: `{command} {report.id}`")
    return "\n".join(lines)


def for_model(report: Report, with_names: bool) -> str:
    what = "reversed an earlier undo" if report.turn.undoes else "undid the changes of an earlier turn"
    counts = f"{len(report.restored)} restored, {len(report.removed)} removed, {len(report.left | report.held)} left"
    text = f"The owner {what} (files: {counts}). Look before you rely on them, and do not redo it unasked."
    return "\n".join([text, *(_lines(report) if with_names else ())])


def summary(turn: TurnSummary) -> str:
    files = sorted(turn.files, key=lambda file: bool(_repository(file.path)))  # git's own come last
    names = [Path(file.path).name for file in files[:3]]
    more = f" and {turn.count - len(names):,} more" if turn.count > len(names) else ""
    return ", ".join([*turn.actions, *names]) + more


def _lines(report: Report) -> list[str]:
    changed = {*report.restored, *report.removed}
    # Git's own files mean nothing to a reader, unless the whole of .git came or went.
    inner = {path: top for path in changed if (top := _repository(path)) and f"{top}/.git" not in changed}
    groups = {
        "Restored": [path for path in report.restored if path not in inner],
        "Removed": [path for path in report.removed if path not in inner],
        "Put git's commits and index back as they were in": set(inner.values()),
        "Took back": report.actions,
    }
    others = defaultdict[str, list[str]](list)
    for heading, reasons in (("Left alone", report.left), ("Held", report.held)):
        for path, why in reasons.items():
            others[f"{heading} ({why})"].append(path)
    return [f"- {heading}: {_named(paths)}" for heading, paths in (groups | others).items() if paths]


def _repository(path: str) -> str | None:
    return next((str(above.parent) for above in Path(path).parents if above.name == ".git"), None)


def _named(paths: Iterable[str]) -> str:
    """A folder stands for what is inside it."""
    inside: dict[str, int] = {}
    for path in sorted(paths):
        if top := next((above for above in map(str, Path(path).parents) if above in inside), None):
            inside[top] += 1
        else:
            inside[path] = 0
    names = [span(path) + (f" with {count:,} inside" if count else "") for path, count in inside.items()]
    return ", ".join(names[:MAX_NAMED]) + (f" and {len(names) - MAX_NAMED:,} more" if names[MAX_NAMED:] else "")
