"""The settings files without the secrets that people put in them. When in doubt, a value goes."""

import json
import re
import tomllib
from pathlib import Path
from typing import Any

import tomlkit

from agentd.errors import UserError
from agentd.mcp.file import parse
from agentd.service import build
from agentd.storage import config

SECRETIVE = r"(key|token|secret|pass(word|wd)?|auth\w*|bearer|credentials?)"
LOOKS_SECRET = re.compile(
    rf"://[^/\s]*@|://\S*\?|{SECRETIVE}[\"']?\s*[=:\s]\s*[^\s$]|(?<![\w-])(?=[\w-]*\d)[\w-]{{24,}}", re.IGNORECASE
)
REFERENCE = re.compile(r"\$\{[\w:]+\}")


def settings(text: str, secrets: bool, removed: list[str]) -> str:
    """`redis_url` always goes, or a trial restore would write to the Redis that is in use."""
    if secrets:
        document = tomlkit.parse(text + "\n")
        for key in [key for key in document if key.lower() == "redis_url"]:
            del document[key]
        return tomlkit.dumps(document).removesuffix("\n")

    def kept(table: dict[str, Any], above: str = "") -> dict[str, Any]:
        """Comments go too, since they may hold an old token."""
        left = {}
        for key, value in table.items():
            if isinstance(value, dict):
                left[key] = kept(value, f"{above}{key}.")
            elif _is_secret(f"{above}{key}") or _holds_secret(key, value):
                removed.append(f"{above}{key}")
            else:
                left[key] = value
        return left

    return tomlkit.dumps(kept(tomllib.loads(text + "\n")))


def _is_secret(key: str) -> bool:
    return key.lower() in config.secret_keys(build.SETTINGS) or bool(re.search(f"(?i)({SECRETIVE}|redis_url)$", key))


def _holds_secret(key: str, value: Any) -> bool:
    """Only addresses and arguments can: a model's name or a path may look as random as a key."""
    text = " ".join(map(str, value)) if isinstance(value, list) else str(value)
    return key.lower().endswith(("url", "arguments")) and bool(LOOKS_SECRET.search(text))


def servers(text: str, removed: list[str]) -> str:
    """Each secret becomes a `${NAME}`, so that its server says what it lacks."""

    def cleaned(value: Any, path: tuple[str, ...], follows: str = "") -> Any:
        if isinstance(value, dict):
            return {key: cleaned(item, (*path, key), key) for key, item in value.items()}
        if isinstance(value, list):
            before = [item if str(item).startswith("-") else "" for item in ["", *value]]
            return [cleaned(item, (*path, str(index)), before[index]) for index, item in enumerate(value)]
        if isinstance(value, bool | None) or path[2:3] in [("description",), ("functions",), ("readonly",)]:
            return value
        literal = REFERENCE.sub("", str(value)).strip()
        if literal != str(value).strip() and literal.lower() in ("", "bearer", "basic", "token"):
            return value
        is_passed = {"env", "headers"} & {part.lower() for part in path[2:]} and len(literal) >= 6
        if not (is_passed or re.search(f"(?i){SECRETIVE}$", follows) or LOOKS_SECRET.search(literal)):
            return value
        removed.append(name := re.sub(r"[^A-Z0-9]", "_", "_".join(("mcp", *path[1:])).upper()))
        return f"${{{name}}}"

    try:
        document, entries = parse(Path("mcp.json"), text)
    except UserError as error:
        raise ValueError(error) from None
    if not any(value is entries for value in document.values()):  # `cleaned` knows the entries by their depth
        document = {"mcpServers": entries}
    return json.dumps(cleaned(document, ()), indent=2, ensure_ascii=False) + "\n"
