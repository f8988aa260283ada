"""What the owner writes after /goal."""

import difflib
import re
from pathlib import Path
from typing import Any

from agentd.app import App
from agentd.errors import Problem
from agentd.goals.budget import Budget
from agentd.safety.addresses import Address

KEYS = ("dir", "check", "protect", "network", "budget")
QUOTES = "\"'“”"
LONGEST = 20_000  # characters


def parse(app: App, text: str) -> dict[str, Any]:
    """The fields of a goal that the text gives."""
    if len(text) > LONGEST:
        raise Problem(f"A goal can be at most {LONGEST:,} characters long. Put the details in a file, and name it.")
    objective: list[str] = []
    fields: dict[str, Any] = {}
    for line in text.removeprefix("\ufeff").splitlines():
        labelled = re.fullmatch(r"\s*(?:[-*•]\s+)?([A-Za-z]+)\s*:\s*(.*?)\s*", line)
        key = labelled[1].lower() if labelled else ""
        try:
            if labelled and key in KEYS:
                _add(app, fields, key, labelled[2])
            elif meant := difflib.get_close_matches(key, KEYS, 1, 0.8):
                # A check that became part of the objective would never be run.
                raise Problem(f"Did you mean `{meant[0]}:`?")
            else:
                objective.append(line.rstrip())
        except Problem as problem:
            raise Problem(f"The line `{line.strip()}` is wrong. {problem}") from None
    if stated := "\n".join(objective).strip():
        fields["objective"] = stated
    return fields


def _add(app: App, fields: dict[str, Any], key: str, value: str) -> None:
    value = re.sub(r"^`([^`]*)`$", r"\1", value)
    if not value:
        raise Problem("Nothing follows the colon.")
    if key in ("check", "protect"):
        listed = fields.setdefault("checks" if key == "check" else "protect", [])
        if value.lower() != "none":
            listed += [value] if key == "check" else _patterns(value)
    elif key in fields:
        raise Problem(f"`{key}:` can be given only once.")
    elif key == "dir":
        path = value.strip(QUOTES).replace("\0", "")
        fields[key] = app.policy.folder(path if path.startswith("~") else str(app.home.workspace / path))
    elif key == "network":
        fields[key] = _hosts(value.lower())
    else:
        fields[key] = Budget.parse(value, app.settings.budget.goal_tokens)


def _patterns(text: str) -> list[str]:
    patterns = [pattern.strip().strip(QUOTES) for pattern in text.split(",") if pattern.strip()]
    if any(pattern.startswith(("/", "~")) or ".." in Path(pattern).parts or "{" in pattern for pattern in patterns):
        raise Problem("Give a path or a pattern inside the goal's folder, without braces, such as tests/**.")
    return patterns


def _hosts(text: str) -> list[str]:
    if text in ("yes", "true", "on", "*"):
        return ["*"]
    if text in ("no", "false", "off", "none"):
        return []
    hosts = re.findall(r"[^\s,]+", text)
    if not all(re.search(r"[.:]", host) for host in hosts):
        raise Problem("Give yes, no, or hosts such as pypi.org, files.pythonhosted.org.")
    return [str(Address.parse(host)) for host in hosts]
