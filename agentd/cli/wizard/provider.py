"""Asks which provider and model to use, and proposes one whose key is already there."""

import os
from typing import Any

import typer

from agentd.cli.output import note
from agentd.llm import local, ollama
from agentd.llm.base import Unavailable
from agentd.llm.clients import base_url, custom_url, key_for
from agentd.safety.secrets import Secrets
from agentd.service import build
from agentd.storage.config import Settings
from agentd.storage.home import Home
from agentd.storage.providers import PROVIDERS

OLLAMA_PORT = 11434


def run(home: Home, interactive: bool) -> None:
    if os.environ.get("AGENTD_MODEL"):  # it would win over any answer
        return
    settings, secrets = build.load_settings(home), Secrets(home)
    found = {name: key for name, info in PROVIDERS.items() for key in info.key_names if secrets.get(key)}
    is_usable = bool(key_for(settings.model, settings, secrets.get))
    if not interactive:
        if found and not is_usable:
            note(f"Found {', '.join(found.values())}. To use such a key, set `model` or run setup in a terminal.")
        return
    ollama_url = _ollama_url(settings)
    installed = _installed(ollama_url)
    hints = {name: info.title for name, info in PROVIDERS.items() if info.model}
    hints["ollama"] = f"Ollama, which is running with {', '.join(installed)}" if installed else "Ollama"
    hints["local"] = f"llama.cpp on this machine; {local.DEFAULT.removeprefix('local:')} is a download of about 2.5 GB"
    hints |= {name: f"{PROVIDERS[name].title}: {key} was found" for name, key in found.items()}
    current, _, model = settings.model.partition(":")
    ready = [*found, *(["ollama"] if installed else [])]
    is_settled = is_usable or "model" in settings.model_fields_set
    provider = _ask_provider(hints, current if is_settled or not ready else ready[0])
    if provider != current:
        defaults = {"ollama": next(iter(installed), None), "local": local.DEFAULT.removeprefix("local:")}
        model = defaults.get(provider) or PROVIDERS[provider].model or ""
    model = _ask_model(provider, model)
    changes: dict[str, Any] = {"model": model} if model != settings.model else {}
    if provider == "ollama" and ollama_url != base_url("ollama", settings):
        changes["ollama_url"] = ollama_url
    if (variables := PROVIDERS[provider].variables) and not any(map(os.environ.get, variables)):
        note(f"{PROVIDERS[provider].title} also reads these variables: {', '.join(variables)}.")
    if changes:
        build.save_settings(home, changes)


def _ask_provider(hints: dict[str, str], default: str) -> str:
    for number, (name, hint) in enumerate(hints.items(), 1):
        note(f"  {number}. {name:<11} {hint}")
    by_number = {str(number): name for number, name in enumerate(hints, 1)}
    while True:
        answer: str = typer.prompt("Which provider?", default, err=True).strip().lower()
        if (name := by_number.get(answer, answer)) in PROVIDERS:
            return name
        note(f"Type a number from the list, or one of: {', '.join(PROVIDERS)}.")


def _ask_model(provider: str, default: str) -> str:
    name = ""
    while not name:
        answer: str = typer.prompt("Which model? It must be able to call tools", default or None, err=True)
        name = answer.strip().removeprefix(f"{provider}:")
    return f"{provider}:{name}"


def _ollama_url(settings: Settings) -> str:
    """`OLLAMA_HOST` is Ollama's own variable. It may leave out the scheme and the port."""
    host = os.environ.get("OLLAMA_HOST", "").rstrip("/")
    if not host or custom_url("ollama", settings):
        return str(base_url("ollama", settings))
    if "://" not in host:
        host = f"http://{host}" if ":" in host else f"http://{host}:{OLLAMA_PORT}"
    return f"{host}/v1"


def _installed(url: str) -> list[str]:
    try:
        return ollama.installed(url)
    except Unavailable:
        return []
