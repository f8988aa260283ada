"""Puts another assistant's model, keys, channels and MCP servers into a plan."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import urlsplit

from agentd.errors import UserError
from agentd.mcp.models import Server
from agentd.service import build
from agentd.service.importing.plan import Plan
from agentd.service.importing.reading import dig
from agentd.storage import config
from agentd.storage.providers import PROVIDERS, url_variable

ALIASES = {
    "gemini": "google",
    "moonshot": "moonshotai",
    "zhipu": "zai",
    "dashscope": "alibaba",
    "amazon-bedrock": "bedrock",
    "openai-api": "openai",
    "openai-codex": "openai-chatgpt",
}
USER_IDS = {"telegram": r"\d+", "discord": r"\d+", "slack": r"[UW][A-Z0-9]+"}
OAUTH = "A copy of an OAuth token would sign one of the two assistants out. Sign in again, or use an API key."
REFERENCE = re.compile(r"\$\{(\w+)\}")
SECRET_NAME = re.compile(r"key|token|secret|passw|auth|credential|cookie", re.IGNORECASE)
SECRET_VALUE = re.compile(r"://[^/]*@|://.*\?.|(?=[\w-]*\d)[\w-]{20,}")


def provider_named(name: str) -> str:
    name = name.lower().replace("_", "-")
    return ALIASES.get(name, name)


def _resolved(plan: Plan, name: str, value: Any) -> str:
    """A key as it is written, or from the variable that it names. Empty if it cannot come along."""
    if dig(value, "source") == "env":
        value = f"${{{value['id']}}}"
    if isinstance(value, str) and (variable := REFERENCE.fullmatch(value)):
        value = plan.variables.get(variable[1]) or os.environ.get(variable[1]) or variable
    if not isinstance(value, str):
        if value:
            plan.leave(name, f"{plan.name} keeps it elsewhere. `agentd setup` asks for it.")
        return ""
    if value.startswith("sk-ant-oat"):
        plan.leave(name, OAUTH)
        return ""
    return value.strip()


def add_key(plan: Plan, name: str, value: Any) -> None:
    if name and (key := _resolved(plan, name, value)):
        plan.keys.setdefault(name, key)


def add_provider_key(plan: Plan, provider: str, value: Any, url: str | None = None) -> None:
    """A key that was for another server must not be sent to the provider's own, nor the other way round."""
    info = PROVIDERS.get(provider)
    is_redirected = info and info.key == "OPENAI_API_KEY" and "openai_url" in plan.settings
    if info and not is_redirected and not _is_elsewhere(provider, url):
        add_key(plan, info.key, value)
    elif value and value not in plan.keys.values():
        plan.leave(f"The key for {provider}", "It is for a server that agentd is not set to use.")


def add_variables(plan: Plan) -> None:
    """Call it last: it reports those that nothing uses."""
    for name, value in plan.variables.items():
        if provider := next((key for key, info in PROVIDERS.items() if name in info.key_names), ""):
            add_provider_key(plan, provider, value, plan.variables.get(url_variable(provider)))
    add_key(plan, "BRAVE_API_KEY", plan.variables.get("BRAVE_API_KEY"))
    used = {*plan.keys.values(), *plan.tokens.values()}
    if unused := [name for name, value in plan.variables.items() if SECRET_NAME.search(name) and value not in used]:
        plan.leave(", ".join(unused), "agentd has no use for these. `agentd secrets set` stores one for a skill.")


def _is_elsewhere(provider: str, url: str | None) -> bool:
    ours = os.environ.get(url_variable(provider)) or (PROVIDERS[provider].url if provider in PROVIDERS else None)
    return bool(url) and urlsplit(url).netloc != urlsplit(ours or "").netloc


def add_model(plan: Plan, provider: str, model: str, url: str | None, key: Any, is_anthropic: bool = False) -> None:
    with plan.attempt(f"The model {model}"):
        if url and provider == "ollama":
            plan.settings["ollama_url"] = f"{url.rstrip('/').removesuffix('/v1')}/v1"
        elif _is_elsewhere(provider, url):
            if is_anthropic or provider == "anthropic":
                plan.variables.pop("ANTHROPIC_API_KEY", None)
                raise UserError(
                    f"It is served at {urlsplit(url or '').hostname}. Set ANTHROPIC_BASE_URL to that server."
                )
            plan.settings["openai_url"], provider = url, "openai-chat"
        elif provider not in PROVIDERS:
            raise UserError(f"agentd has no provider {provider!r}. `agentd setup` chooses a model.")
        plan.settings["model"] = config.check_model(f"{provider}:{model}")
        add_key(plan, PROVIDERS[provider].key, key)


def add_zone(plan: Plan, zone: str | None) -> None:
    with plan.attempt("The time zone"):
        if zone:
            plan.settings["timezone"] = config.check_zone(zone)


def add_channel(plan: Plan, channel: str, tokens: Mapping[str, Any], allowed: Iterable[Any]) -> None:
    """`tokens` are by the names of agentd's settings."""
    if channel not in USER_IDS or channel not in build.SETTINGS.model_fields:
        plan.leave(f"The channel {channel}", "agentd does not have it.")
        return
    for name, value in tokens.items():
        if token := _resolved(plan, f"{channel}.{name}", value):
            plan.tokens[f"{channel}.{name}"] = token
    owners = []
    for entry in filter(None, (str(each).strip() for each in allowed)):
        id = entry.partition("|")[0].rpartition(":")[2]  # also `ID|username` and `tg:ID`
        if re.fullmatch(USER_IDS[channel], id):
            owners.append(id)
        else:
            plan.leave(f"{entry} on {channel}", "An owner is one user id. Write to the bot, and use `agentd pair`.")
    if owners:
        plan.settings[f"{channel}.owners"] = list(dict.fromkeys(owners))


def add_servers(plan: Plan, servers: Mapping[str, Any] | None) -> None:
    for name, given in (servers or {}).items():
        with plan.attempt(f"The MCP server {name}"):
            plan.servers[name] = _server(plan, name, given)
            if dig(given, "toolFilter") or dig(given, "tools") or dig(given, "enabledTools") not in (None, ["*"]):
                plan.leave(f"The list of allowed tools of {name}", "agentd asks before it uses a server's tool.")


def _server(plan: Plan, name: str, given: dict[str, Any]) -> dict[str, Any]:
    """Whatever looks like a key is replaced by the name of a secret, so that it comes only with consent."""

    def hidden(label: str, value: object, hint: str = "") -> str:
        text = str(value)
        if variables := REFERENCE.findall(text):
            for variable in variables:
                add_key(plan, variable, plan.variables.get(variable))
        elif text and (SECRET_NAME.search(hint) or SECRET_VALUE.search(text)) and not text.startswith(("/", "~")):
            secret = re.sub(r"[^A-Z0-9]", "_", f"MCP_{name}_{label}".upper())
            add_key(plan, secret, text)
            return f"${{{secret}}}"
        return text

    entry = {key: given[key] for key in ("command", "cwd", "type", "transport") if given.get(key)}
    Server.parse(name, entry | {key: given.get(key) for key in ("url", "args", "env", "headers")})
    if given.get("url"):
        entry["url"] = hidden("url", given["url"])
    flag = ""
    for number, argument in enumerate(map(str, given.get("args") or ()), 1):
        hint = argument.partition("=")[0] if "=" in argument else "" if argument.startswith("-") else flag
        entry.setdefault("args", []).append(hidden(f"arg{number}", argument, hint))
        flag = argument if argument.startswith("-") and "=" not in argument else ""
    for table in filter(given.get, ("env", "headers")):
        entry[table] = {key: hidden(key, value, key) for key, value in given[table].items()}
    if given.get("auth") == "oauth":
        plan.leave(f"The sign-in to {name}", f"OAuth tokens are never copied. Run `agentd mcp login {name}`.")
    return entry | ({"disabled": True} if given.get("enabled") is False else {})
