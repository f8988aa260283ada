"""Every setting, with its default. Values come from `config.toml`, overridden by `AGENTD_*` variables."""

import difflib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, create_model
from pydantic.fields import FieldInfo
from pydantic_settings import BaseSettings, NoDecode, PydanticBaseSettingsSource, SettingsConfigDict

from agentd.storage.providers import ALIASES, PROVIDERS, REFUSED

SECRET: dict[str, Any] = {"secret": True}
# Only a setting that is marked with one of these can be changed from a chat.
CHAT: dict[str, Any] = {"live": False, "restart": True}
CHAT_LIVE: dict[str, Any] = {"live": True, "restart": False}  # it is read anew at each use
UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
AMOUNT = r"(\d+(?:\.\d+)?)\s*(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?|w(?:eeks?)?)\s*"


def parse_duration(value: str | float) -> float:
    """Seconds, from a number or from text such as `90s`, `1h30m` or `2 days`."""
    text = str(value).strip().lower()
    if re.fullmatch(r"\d+(\.\d+)?", text):
        return float(text)
    if not re.fullmatch(f"({AMOUNT})+", text):
        raise ValueError(f"{value!r} is not a duration such as 90s, 30m, 8h or 2d")
    return sum(float(amount) * UNITS[unit[0]] for amount, unit in re.findall(AMOUNT, text))


def format_duration(seconds: float) -> str:
    units = ("d", 86400), ("h", 3600), ("m", 60)
    return next((f"{seconds / size:g}{unit}" for unit, size in units if seconds % size == 0), f"{seconds:g}s")


def check_model(name: str) -> str:
    provider, _, model = name.strip().partition(":")
    if not model.strip():
        raise ValueError(f"{name!r} is not a model such as anthropic:NAME, openai:NAME or local:NAME_OR_PATH")
    provider = ALIASES.get(provider.lower(), provider.lower())
    if provider in REFUSED:
        raise ValueError(f"{name!r} cannot be used: {REFUSED[provider]}")
    if provider not in PROVIDERS:
        similar = difflib.get_close_matches(provider, PROVIDERS, n=1)
        fix = f"Did you mean {similar[0]}? " if similar else ""
        raise ValueError(f"{name!r} is not a model of a known provider. {fix}The providers are {', '.join(PROVIDERS)}")
    return f"{provider}:{model.strip()}"


def check_zone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (ZoneInfoNotFoundError, ValueError, OSError):
        if known := {zone.lower(): zone for zone in available_timezones()}.get(name.lower()):
            return known
        city = "/" + name.lower().replace(" ", "_")
        example = min((zone for zone in available_timezones() if zone.lower().endswith(city)), default="Europe/Oslo")
        raise ValueError(f"{name!r} is not a time zone such as {example}") from None


def _machine_zone() -> str:
    from tzlocal import get_localzone_name

    return get_localzone_name() or "UTC"


def _split(value: Any) -> Any:
    if isinstance(value, str) and value.lstrip().startswith("["):
        return json.loads(value)
    return [item.strip() for item in str(value).split(",") if item.strip()] if isinstance(value, str | int) else value


def _switch(value: Any) -> Any:
    return ("on" if value else "off") if isinstance(value, bool) else str(value).lower()


Duration = Annotated[float, BeforeValidator(parse_duration), Field(gt=0)]
ModelName = Annotated[str, AfterValidator(check_model)]
Effort = Annotated[Literal["low", "medium", "high", "xhigh", "max"], BeforeValidator(_switch)]
Zone = Annotated[str, AfterValidator(check_zone)]
Names = Annotated[list[str], NoDecode, BeforeValidator(_split)]


def setting(default: Any, description: str, chat: dict[str, Any] | None = None, **limits: Any) -> Any:
    """Leave out `chat` for any setting that can loosen safety, send data elsewhere, delete it, or stop agentd."""
    return Field(default, description=description, json_schema_extra=chat, **limits)


def secret(description: str) -> Any:
    """An optional setting whose value is redacted, and left out of backups."""
    return Field(None, description=description, json_schema_extra=SECRET)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, validate_default=True)


class Http(Section):
    host: str = setting("127.0.0.1", "The address that the gateway listens on")
    port: int = setting(8420, "Its port; 0 picks a free one", ge=0, le=65535)
    token: str | None = setting(None, "The bearer token; generated if unset")


class Runs(Section):
    threads: int = setting(128, "How many runs a worker executes at once", ge=1)
    lease: Duration = setting("30s", "How long a silent process keeps a run")
    keep: Duration = setting("7d", "How long finished runs stay on record")
    keep_most: int = setting(5000, "The most finished runs on record", ge=100)


class Budget(Section):
    daily_dollars: float = setting(25, "The daily cap on spending", CHAT_LIVE, ge=0)
    daily_tokens: int = setting(20_000_000, "The daily cap for hosted models with no known price", CHAT_LIVE, ge=0)
    estimated_price: float = setting(
        10, "Dollars assumed for a million input tokens of such a model; output counts fivefold", ge=0
    )
    goal_dollars: float = setting(10, "A goal's budget when it states none", CHAT_LIVE, gt=0)
    goal_tokens: int = setting(10_000_000, "The same for models with no known price", CHAT_LIVE, gt=0)


class Local(Section):
    server: str = setting("llama-server", "The llama.cpp server that runs `local:` models")
    context: int = setting(16384, "Its context size in tokens", ge=512)
    arguments: Names = setting([], "More arguments for it")


class Heartbeat(Section):
    every: Duration = setting("30m", "How often to look for notes to distil", CHAT)
    min_bytes: int = setting(4096, "How many bytes of new notes start a distillation", CHAT_LIVE, ge=0)
    max_wait: Duration = setting("8h", "How long fewer notes than that may wait", CHAT_LIVE)


class Memory(Section):
    budget: int = setting(8000, "The most characters in MEMORY.md", CHAT_LIVE, ge=500)
    keep_logs: Duration | None = setting(None, "How long daily logs stay; for ever if unset")


class Search(Section):
    searxng_url: str | None = setting(None, "A SearXNG server for `web_search`")
    brave_url: str = setting("https://api.search.brave.com", "Used when the secret BRAVE_API_KEY is set")


class Approvals(Section):
    timeout: Duration = setting("7d", "How long a request for approval stands")


class Functions(Section):
    timeout: Duration = setting("5m", "How long a function may compute when it states no timeout")
    memory_mb: int = setting(1024, "The most memory for one run of a function", ge=64)
    threads: int = setting(16, "How many functions a sidecar executes at once", ge=1)


class Limits(Section):
    memory_mb: int | None = setting(None, "The most memory for one command; 3/4 of the machine's if unset", ge=64)
    processes: int = setting(4096, "The most processes and threads in one command or function", ge=16)
    disk_reserve_mb: int | None = setting(
        None, "Free space that commands and functions must leave; 1000, or a fifth of a small disk, if unset", ge=1
    )


class Undo(Section):
    keep: Duration = setting("7d", "How long a turn's file changes can be undone")
    max_mb: int = setting(5000, "The most disk space for undo. One folder may take half", ge=1)


class Voice(Section):
    model: str = setting("base", "The faster-whisper model, by name or folder, that transcribes voice notes")


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="AGENTD_", env_nested_delimiter="__", env_ignore_empty=True, extra="forbid", frozen=True
    )

    model: ModelName = setting("anthropic:claude-sonnet-5-6", "The model that answers", CHAT)
    fallback_models: Annotated[list[ModelName], NoDecode, BeforeValidator(_split)] = setting(
        [], "Models to try, in order, when it keeps failing", CHAT
    )
    small_model: ModelName | None = setting(
        None, "For background work; a cheap one of the same provider if unset", CHAT
    )
    openai_url: str | None = setting(
        None, "The server of `openai:` models, unless OPENAI_BASE_URL names one", pattern="^(https?://|$)"
    )
    ollama_url: str | None = setting(
        None, "The server of `ollama:` models, unless OLLAMA_BASE_URL names one", pattern="^(https?://|$)"
    )
    anthropic_workspace: str | None = setting(
        None, "The workspace id, for an Anthropic key that reaches several", pattern=r"^[\w-]*$"
    )
    effort: Effort | None = setting(
        None, "How hard models think: low, medium, high, xhigh or max; their own if unset", CHAT_LIVE
    )
    ollama_context: int = setting(65536, "The context size of `ollama:` models in tokens", ge=512)
    context_window: int = setting(
        150_000, "The working window in tokens, if the model's is not smaller", CHAT_LIVE, ge=1000
    )
    idle_context: int = setting(
        5000, "A chat with more tokens of history than this is summarised after an idle hour", CHAT_LIVE, ge=1000
    )
    max_steps: int = setting(50, "The most model calls in one turn", CHAT, ge=2)
    timezone: Zone = Field(
        default_factory=_machine_zone,
        description="The owner's time zone; the machine's if unset",
        json_schema_extra={"live": True, "restart": True},  # functions' timetables keep a copy
    )
    default_chat: str | None = setting(None, "Where notices go; the owner's latest private chat if unset")
    redis_url: str | None = setting(None, "An outside Redis; a private one if unset", pattern="^(rediss?|unix)://")
    sandbox: Annotated[Literal["on", "off"], BeforeValidator(_switch)] = setting("on", "Whether commands are sandboxed")
    folders: Annotated[list[Path], NoDecode, BeforeValidator(_split)] = setting([], "Folders that tools may use")
    allow_private: Names = Field(
        [],
        description="Private `host:port` addresses or CIDR ranges that tools may reach",
        json_schema_extra={"live": True, "chat": False},  # MCP and running commands keep a copy until the restart
    )
    http: Http = Http()
    runs: Runs = Runs()
    budget: Budget = Budget()
    local: Local = Local()
    heartbeat: Heartbeat = Heartbeat()
    memory: Memory = Memory()
    search: Search = Search()
    approvals: Approvals = Approvals()
    functions: Functions = Functions()
    limits: Limits = Limits()
    undo: Undo = Undo()
    voice: Voice = Voice()

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.timezone)

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings


def with_sections(sections: Mapping[str, type[Section]]) -> type[Settings]:
    """`Settings` with more tables, such as the channels'. Functions take the result as `schema`."""
    added: dict[str, Any] = {name: (section, section()) for name, section in sections.items()}
    return create_model("Settings", __base__=Settings, **added)


def fields(schema: type[BaseModel]) -> dict[str, FieldInfo]:
    """Every setting, by its dotted name."""
    found: dict[str, FieldInfo] = {}
    for name, field in schema.model_fields.items():
        if isinstance(field.default, Section):
            found |= {f"{name}.{key}": inner for key, inner in fields(type(field.default)).items()}
        else:
            found[name] = field
    return found


def secret_keys(schema: type[Settings]) -> list[str]:
    return [key for key, field in fields(schema).items() if field.json_schema_extra == SECRET]


def is_for_chat(field: FieldInfo) -> bool:
    return bool(_marks(field).get("chat", "live" in _marks(field)))


def is_live(field: FieldInfo) -> bool:
    return bool(_marks(field).get("live"))


def needs_restart(field: FieldInfo) -> bool:
    return bool(_marks(field).get("restart", True))


def _marks(field: FieldInfo) -> Mapping[str, Any]:
    return field.json_schema_extra if isinstance(field.json_schema_extra, dict) else {}


def variable(key: str) -> str:
    return "AGENTD_" + key.replace(".", "__").upper()
