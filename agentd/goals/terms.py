"""What the owner writes after /goal."""

import difflib
import os
import re
from pathlib import Path
from typing import Any

from agentd.config import Settings
from agentd.errors import Problem
from agentd.goals.budget import Budget
from agentd.home import Home
from agentd.safety.addresses import Address
from agentd.safety.boundary import check_folder

KEYS = ("dir", "check", "protect", "network", "budget")
LONGEST = 20_000  # characters


def parse(text: str, home: Home, settings: Settings) -> dict[str, Any]:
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
                _add(fields, key, labelled[2], home, settings)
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


def _add(fields: dict[str, Any], key: str, value: str, home: Home, settings: Settings) -> None:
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
        fields[key] = _folder(value.strip("\"'“”"), home)
    elif key == "network":
        fields[key] = _hosts(value.lower())
    else:
        fields[key] = Budget.parse(value, settings.budget.goal_tokens)


def _patterns(text: str) -> list[str]:
    patterns = [pattern.strip().strip("\"'“”") for pattern in text.split(",") if pattern.strip()]
    if any(pattern.startswith(("/", "~")) or ".." in Path(pattern).parts or "{" in pattern for pattern in patterns):
        raise Problem("Give a path or a pattern inside the goal's folder, without braces, such as tests/**.")
    return patterns


def _folder(text: str, home: Home) -> Path:
    real = Path(os.path.realpath(home.workspace / os.path.expanduser(text.replace("\0", ""))))  # noqa: PTH111
    if not os.path.isdir(real):  # noqa: PTH112
        raise Problem(f"There is no folder {real}.")
    if real.is_relative_to(home.root) and not real.is_relative_to(home.workspace):
        raise Problem("That folder holds agentd's keys and records.")
    return check_folder(real)


def _hosts(text: str) -> list[str]:
    if text in ("yes", "true", "on", "*"):
        return ["*"]
    if text in ("no", "false", "off", "none"):
        return []
    hosts = re.findall(r"[^\s,]+", text)
    if not all(re.search(r"[.:]", host) for host in hosts):
        raise Problem("Give yes, no, or hosts such as pypi.org, files.pythonhosted.org.")
    return [str(Address.parse(host)) for host in hosts]
