"""Changing a setting, and bringing the change into the processes that are running."""

import difflib
import os
import threading
from operator import attrgetter
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from agentd.errors import UserError
from agentd.safety.quoting import span
from agentd.storage import config, config_file
from agentd.storage.config import Settings
from agentd.storage.files import read_text, write_atomically
from agentd.storage.home import Home

MAX_VALUE_LENGTH = 2000
DEFAULT = "default"  # as a value, takes the setting out of the file
# The supervisor keeps Redis and the listening socket while it restarts the roles.
NEXT_START = ("redis_url", "http.host", "http.port")


class SettingsService:
    """Each change rewrites a marker file in the home, which the processes of every machine look at."""

    def __init__(self, home: Home, settings: Settings) -> None:
        self.home = home
        self.running = settings
        self.schema = type(settings)
        self.fields = config.fields(self.schema)
        self.needs_restart = False
        self._seen = read_text(home.settings_changed)
        self._lock = threading.Lock()

    def saved(self) -> Settings:
        return config_file.load(self.home, self.schema)

    def find(self, key: str) -> str:
        """The setting's own spelling. Its variable's name is accepted too."""
        wanted = key.strip().lower().removeprefix("agentd_").replace("__", ".").replace("-", "_")
        if wanted in self.fields:
            return wanted
        similar = difflib.get_close_matches(wanted, self.fields, n=1)
        fix = f"Did you mean {similar[0]}?" if similar else "`set` alone lists them."
        raise UserError(f"There is no setting {span(key[:80])}. {fix}")

    def rows(self, in_chat: bool = False) -> list[dict[str, Any]]:
        settings = self.saved()
        return [
            {"key": key, "value": shown(settings, key), "meaning": field.description}
            for key, field in self.fields.items()
            if not in_chat or config.is_for_chat(field)
        ]

    def value(self, key: str) -> str:
        return shown(self.saved(), self.find(key))

    def check(self, key: str, text: str, in_chat: bool) -> tuple[str, Any]:
        """The key and the value as they would be saved. None stands for the default."""
        key, text = self.find(key), text.strip().strip("\"'“”")
        field = self.fields[key]
        if in_chat and not config.is_for_chat(field):
            why = "It can loosen safety, redirect data or stop agentd"
            raise UserError(f"{key} cannot be changed from a chat. {why}, so use `agentd set {key}` in a terminal.")
        if os.environ.get(variable := config.variable(key)):
            raise UserError(f"The environment variable {variable} overrides {key}. Change or remove it, and restart.")
        if not text or len(text) > MAX_VALUE_LENGTH or not text.isprintable():
            raise UserError(
                f"Give {key} a value of one line and at most {MAX_VALUE_LENGTH:,} characters, or {DEFAULT}."
            )
        if text.lower() == DEFAULT:
            return key, None
        adapter: TypeAdapter[Any] = TypeAdapter(field.rebuild_annotation())
        try:
            value = to_jsonable_python(adapter.validate_python(text.removeprefix("$") if "dollars" in key else text))
        except ValidationError as errors:
            reason = errors.errors()[0]["msg"].removeprefix("Value error, ").partition(", unable to ")[0]
            raise UserError(f"Wrong value for {key}: {reason.replace('Input should', 'it should')}.") from None
        is_duration = isinstance(value, float) and text[-1].isalpha()
        return key, text if is_duration else value  # `30m` reads better in the file than 1800.0

    def set(self, key: str, text: str, in_chat: bool) -> str:
        """Returns what to tell the owner."""
        key, value = self.check(key, text, in_chat)
        config_file.save(self.home, self.schema, {key: value})
        write_atomically(self.home.settings_changed, os.urandom(8).hex())
        self.refresh()
        done = f"{key} is now {span(self.value(key))}."
        if key in NEXT_START:
            return f"{done} It applies from the next start: `agentd stop`, or restart the service."
        if key == "timezone":
            return f"{done} Schedules that exist keep their own zone."
        if config.needs_restart(self.fields[key]):
            return (
                f"{done} agentd restarts to apply it, as soon as no work is running. "
                "It waits ten minutes at most, and then ends any command or background server."
            )
        return done

    def has_changed(self) -> bool:
        """Whether a setting was set since this process last looked."""
        return read_text(self.home.settings_changed) != self._seen

    def refresh(self) -> None:
        """Take over what can change in a running process, and note whether anything else has changed."""
        with self._lock:
            if (marker := read_text(self.home.settings_changed)) == self._seen:
                return
            saved = self.saved()
            for key, field in self.fields.items():
                value = attrgetter(key)(saved)
                if key in NEXT_START or value == attrgetter(key)(self.running):
                    continue
                self.needs_restart |= config.needs_restart(field)
                if config.is_live(field):
                    _assign(self.running, key, value)
            self._seen = marker


def shown(settings: Settings, key: str) -> str:
    value = attrgetter(key)(settings)
    if value in (None, []):
        return "unset"
    if key in (*config.secret_keys(type(settings)), "http.token", "redis_url"):
        return "(hidden)"
    if isinstance(value, list):
        return ", ".join(map(str, value))
    rules = config.fields(type(settings))[key].metadata
    if any(getattr(rule, "func", None) is config.parse_duration for rule in rules):
        return config.format_duration(value)
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def _assign(settings: Settings, key: str, value: Any) -> None:
    """In place, although settings are frozen: every service holds this one object."""
    name, _, inner = key.partition(".")
    vars(settings)[name] = getattr(settings, name).model_copy(update={inner: value}) if inner else value
