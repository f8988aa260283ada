"""What the owner writes after /goal."""

import difflib
import os
import re
from pathlib import Path
from typing import Any

from agentd.errors import UserError
from agentd.goals.budget import Budget
from agentd.safety.addresses import Address
from agentd.safety.policy import Policy
from agentd.storage.config import Settings
from agentd.storage.home import Home

KEYS = ("dir", "check", "protect", "network", "budget")
QUOTES = "\"'“”"
# `budget: $5`, also after a bullet or in bold.
LABELLED = re.compile(r"(?:[-*•]\s+)?([*_]{0,2})([A-Za-z]+)(?:\1\s*[:\uff1a]|\s*[:\uff1a]\1)\s*(.*)")
MISPLACED_KEY = re.compile(rf"(?i)(?<![\w`-])({'|'.join(KEYS)}):\s|^(budget)\s*=")
FULL_PATH = re.compile(r"(?<![\w:/.])~?/[\w./-]+")
# Exceptions to fuzzy matching: two synonyms, and an ordinary word that merely looks like `protect`.
SUGGESTIONS = {"folder": "dir", "directory": "dir", "project": None}
MAX_GOAL_LENGTH = 20_000


class FolderClosed(UserError):
    """The objective names a repository that is not open."""

    def __init__(self, path: str) -> None:
        super().__init__(
            f"{path} is not open to me, so no goal is set. Send it again with a line `dir: {path}` to work there, "
            "or `dir: .` to stay in the workspace."
        )
        self.path = path


class TermsParser:
    def __init__(self, home: Home, settings: Settings, policy: Policy) -> None:
        self.home = home
        self.settings = settings
        self.policy = policy

    def parse(self, text: str) -> dict[str, Any]:
        """The fields of a goal that the text gives."""
        if len(text) > MAX_GOAL_LENGTH:
            raise UserError(
                f"A goal can be at most {MAX_GOAL_LENGTH:,} characters long. Put the details in a file, and name it."
            )
        objective: list[str] = []
        fields: dict[str, Any] = {}
        for line in text.removeprefix("\ufeff").splitlines():
            labelled = LABELLED.fullmatch(line.strip())
            key = labelled[2].lower() if labelled else ""
            try:
                if labelled and key in KEYS:
                    self._add(fields, key, labelled[3])
                else:
                    _refuse_near_miss(key, line)
                    objective.append(line.rstrip())
            except UserError as error:
                raise UserError(f"The line `{line.strip()}` is wrong. {error}") from None
        if stated := "\n".join(objective).strip():
            fields["objective"] = stated
        return fields

    def parse_new(self, text: str) -> dict[str, Any]:
        """With no `dir:`, the one repository that the objective names is the folder: the judge needs its diff."""
        fields = self.parse(text)
        objective, opened = fields.get("objective", ""), self.policy.folders()
        named = [path.rstrip(".") for path in FULL_PATH.findall(objective)]
        # The pattern cannot tell where a path with a space ends.
        named += [str(each) for each in opened if re.search(rf"(?<![\w/]){re.escape(str(each))}(?![\w-])", objective)]
        roots = [self.home.workspace, *opened]
        repositories = {found: path for path in named if (found := self._repository(path, roots))}
        if "dir" in fields or len(repositories) != 1:
            return fields
        repository, path = repositories.popitem()
        folder = self.policy.folder(str(repository))
        # Only a `dir:` line opens a folder, so one that is merely mentioned must be open already.
        if not any(map(folder.is_relative_to, roots)):
            raise FolderClosed(path)
        return fields | {"dir": folder}

    def _repository(self, path: str, roots: list[Path]) -> Path | None:
        """The repository at the path, or the open one that holds it. A closed one above may be the whole home."""
        real = Path(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111
        above = (each for each in real.parents if each != self.home.workspace and any(map(each.is_relative_to, roots)))
        return next((each for each in (real, *above) if os.path.exists(each / ".git")), None)  # noqa: PTH110

    def _add(self, fields: dict[str, Any], key: str, value: str) -> None:
        value = re.sub(r"^`([^`]*)`$", r"\1", value)
        if not value:
            raise UserError("Nothing follows the colon.")
        if key in ("check", "protect"):
            listed = fields.setdefault("checks" if key == "check" else "protect", [])
            if value.lower() != "none":
                listed += [value] if key == "check" else _patterns(value)
        elif key in fields:
            raise UserError(f"`{key}:` can be given only once.")
        elif key == "dir":
            path = value.strip(QUOTES).replace("\0", "")
            fields[key] = self.policy.folder(path if path.startswith("~") else str(self.home.workspace / path))
        elif key == "network":
            fields[key] = _hosts(value.lower())
        else:
            fields[key] = Budget.parse(value, self.settings.budget.goal_tokens)


def _refuse_near_miss(key: str, line: str) -> None:
    """A check or a budget that became part of the objective would never be enforced."""
    if meant := SUGGESTIONS.get(key, next(iter(difflib.get_close_matches(key, KEYS, 1, 0.8)), None)):
        raise UserError(f"Did you mean `{meant}:`? If it is part of the objective, drop the colon.")
    if misplaced := MISPLACED_KEY.search(line):
        meant = (misplaced[1] or misplaced[2]).lower()
        raise UserError(f"Start a line of its own with `{meant}:`. If it is part of the objective, drop the colon.")


def _patterns(text: str) -> list[str]:
    patterns = [pattern.strip().strip(QUOTES) for pattern in text.split(",") if pattern.strip()]
    if any(pattern.startswith(("/", "~")) or ".." in Path(pattern).parts or "{" in pattern for pattern in patterns):
        raise UserError("Give a path or a pattern inside the goal's folder, without braces, such as tests/**.")
    if any(re.search(r"[/*]\s|\s\*", pattern) for pattern in patterns):
        raise UserError("Put commas between the patterns.")
    return patterns


def _hosts(text: str) -> list[str]:
    if text in ("yes", "true", "on", "*"):
        return ["*"]
    if text in ("no", "false", "off", "none"):
        return []
    hosts = re.findall(r"[^\s,]+", text)
    if not all(re.search(r"[.:]", host) for host in hosts):
        raise UserError("Give yes, no, or hosts such as example.com, api.example.org.")
    return [str(Address.parse(host)) for host in hosts]
