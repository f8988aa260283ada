"""Finds a model's key and server, and makes the client that calls it."""

import os
from collections.abc import Callable
from functools import cache, lru_cache

from agentd.errors import UserError
from agentd.llm.base import Blocked, Provider
from agentd.storage import extras
from agentd.storage.config import Settings
from agentd.storage.providers import NO_KEY, PROVIDERS, provider_of, url_variable

Secret = Callable[[str], str | None]
_installed: set[str] = set()  # the extras seen to be there, since looking takes milliseconds


def custom_url(provider: str, settings: Settings) -> str | None:
    """The server that the owner named in place of the provider's own."""
    provider = provider.removesuffix("-chat").removesuffix("-responses")
    configured = {"openai": settings.openai_url, "ollama": settings.ollama_url}
    return os.environ.get(url_variable(provider)) or configured.get(provider) or None


def base_url(provider: str, settings: Settings) -> str | None:
    url = custom_url(provider, settings) or PROVIDERS[provider].url
    if provider == "ollama" and url:  # people give its address with or without the path
        return url.rstrip("/").removesuffix("/v1") + "/v1"
    return url


def key_for(model: str, settings: Settings, secret: Secret) -> str | None:
    """None if the model needs a key and has none. A server of the owner's own may need none."""
    provider = provider_of(model)
    is_own_server = model.startswith(("openai:", "openai-")) and custom_url("openai", settings)
    is_optional = is_own_server or not provider.needs_key
    return next(filter(None, map(secret, provider.key_names)), NO_KEY if is_optional else None)


def small_model(settings: Settings) -> str:
    provider = settings.model.partition(":")[0]
    small = PROVIDERS[provider].small
    # Another server that speaks OpenAI's protocol has other models.
    is_elsewhere = provider == "openai" and custom_url(provider, settings)
    return settings.small_model or (f"{provider}:{small}" if small and not is_elsewhere else settings.model)


def install_sdk(model: str, announce: Callable[[str], object]) -> None:
    """Install the provider's SDK, if it is an extra that is still missing."""
    provider = provider_of(model)
    if not provider.extra or provider.extra in _installed:
        return
    if not extras.is_installed(provider.extra):
        announce(f"Installing the library for {provider.title}. This happens once.")
        try:
            extras.ensure(provider.extra)
        except UserError as error:
            raise Blocked(f"{model} cannot be used yet. {error}") from None
    _installed.add(provider.extra)


def connect(model: str, settings: Settings, key: str, url: str | None) -> Provider:
    """An SDK is imported only once one of its models is called."""
    if provider_of(model).sdk == "anthropic":
        return _anthropic(key, str(url), settings.anthropic_workspace)
    return _direct(model, key, url)


@cache
def _anthropic(key: str, url: str, workspace: str | None) -> Provider:
    from agentd.llm.anthropic import Anthropic

    return Anthropic(key, url, workspace)


@lru_cache(maxsize=16)  # a sign-in's key changes every hour or so
def _direct(model: str, key: str, url: str | None) -> Provider:
    from agentd.llm.direct import Direct

    provider, _, name = model.partition(":")
    return Direct(provider, name, key, url)
