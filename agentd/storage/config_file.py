"""Reads and changes `config.toml`, and words what is wrong in it or in an `AGENTD_*` variable."""

import difflib
import os
import tomllib
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError
from pydantic_settings import SettingsError

from agentd.errors import UserError
from agentd.storage.config import Settings, fields, variable
from agentd.storage.home import Home
from agentd.storage.last_good import LastGood


def file(home: Home, schema: type[Settings]) -> LastGood[Settings]:
    # The defaults are never a fallback: they may allow more than the owner has just written.
    return LastGood(home, home.config, lambda text: _validate(home, schema, text), keep_empty=False)


def load(home: Home, schema: type[Settings]) -> Settings:
    _refuse_slips(schema)
    return file(home, schema).load()


def save(home: Home, schema: type[Settings], changes: Mapping[str, Any]) -> None:
    """Set dotted keys and keep the owner's comments. None removes a key. A wrong value changes nothing."""
    import tomlkit
    from filelock import FileLock

    with FileLock(f"{home.config}.lock"):
        _parse(home, text := file(home, schema).text())
        document = tomlkit.parse(text)
        for key, value in changes.items():
            *sections, name = key.split(".")
            table: Any = document
            for section in sections:
                table = table.setdefault(section, tomlkit.table())
            if value is None:
                table.pop(name, None)
            else:
                table[name] = value
        file(home, schema).save(tomlkit.dumps(document))


def _refuse_slips(schema: type[Settings]) -> None:
    """A variable that is nearly a setting's would be ignored. One that is like none may be another program's."""
    names = {key.replace(".", "__"): key for key in fields(schema)}
    for given in os.environ:
        prefix, _, name = given.lower().partition("_")
        if prefix != "agentd" or name in (*names, *schema.model_fields, "home", "local_dir") or not os.environ[given]:
            continue
        if similar := difflib.get_close_matches(name, names, n=1, cutoff=0.8):
            raise UserError(f"Unknown environment variable {given}. Did you mean {variable(names[similar[0]])}?")


def _parse(home: Home, text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text + "\n")
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UserError(f"{home.config} is not valid TOML: {error}.") from None


def _lowered(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key.lower(): _lowered(value) if isinstance(value, dict) else value for key, value in table.items()}


def _validate(home: Home, schema: type[Settings], text: str) -> Settings:
    try:
        return schema(**_lowered(_parse(home, text)))
    except SettingsError as fault:
        raise UserError(f"Wrong setting in the environment: {fault}. Name one key, as in AGENTD_HTTP__PORT.") from None
    except ValidationError as errors:
        error = errors.errors()[0]
    key = ".".join(part for part in error["loc"] if isinstance(part, str))
    where = f"the environment variable {variable(key)}" if os.environ.get(variable(key)) else str(home.config)
    if error["type"] != "extra_forbidden":
        raise UserError(f"Wrong setting `{key}` in {where}: {error['msg'].removeprefix('Value error, ')}.")
    similar = difflib.get_close_matches(key, fields(schema), n=1)
    fix = f"Did you mean `{similar[0]}`?" if similar else "Remove it."
    raise UserError(f"Unknown setting `{key}` in {where}. {fix}")
