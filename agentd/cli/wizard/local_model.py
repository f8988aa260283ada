"""Offers a model on this machine to someone who has no key, and fetches what a `local:` model needs."""

import json
import os
import shutil
import subprocess
import urllib.request
from typing import Any

import typer

from agentd import config
from agentd.cli.output import note
from agentd.errors import Problem
from agentd.home import Home
from agentd.llm import local
from agentd.llm.clients import key_for
from agentd.safety.secrets import Secrets

ORDER = 45


def run(home: Home, interactive: bool) -> None:
    settings = config.load(home)
    if interactive and not key_for(settings.model, settings, Secrets(home).get):
        config.save(home, _ollama(settings.local.context) or _llama())
        settings = config.load(home)
    if model := local.wanted(settings):
        if not local.server(home, settings):
            _install_server(home)
        try:
            note(f"The model is in {local.fetch(model)}.")
        except Problem as problem:
            note(str(problem))


def _ollama(context: int) -> dict[str, Any]:
    host = os.environ.get("OLLAMA_HOST") or "127.0.0.1:11434"
    url = (host if "://" in host else f"http://{host}" + ("" if ":" in host else ":11434")).rstrip("/")

    def request(path: str, body: object = None) -> Any:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(url + path, json.dumps(body).encode() if body else None, timeout=60 if body else 2) as answer:
            return json.load(answer)

    try:
        names = [model["model"] for model in request("/api/tags")["models"]]
    except (OSError, ValueError, KeyError):
        return {}
    if not names or not typer.confirm(f"Ollama is running, with {', '.join(names)}. Use it?", True, err=True):
        return {}
    name = typer.prompt("Which model? It must be able to call tools", names[0], err=True)
    # Ollama cuts a prompt that is longer than its small default context, and says nothing.
    try:
        request("/api/create", {"model": "agentd", "from": name, "parameters": {"num_ctx": context}, "stream": False})
    except OSError as error:
        note(f"Ollama could not prepare {name}: {error}.")
        return {}
    note(f"Made the Ollama model `agentd`: {name} with a context of {context:,} tokens.")
    return {"model": "openai:agentd", "openai_url": f"{url}/v1", "context_window": context}


def _llama() -> dict[str, Any]:
    question = f"Run a model on this machine instead? {local.DEFAULT} is a download of about 2.5 GB"
    return {"model": local.DEFAULT} if typer.confirm(question, default=False, err=True) else {}


def _install_server(home: Home) -> None:
    if manager := next(filter(shutil.which, ("micromamba", "mamba", "conda")), None):
        note(f"Installing llama.cpp from conda-forge with {manager}.")
        command = [manager, "create", "-qy", "-p", str(home.local / "llama"), "-c", "conda-forge", "llama.cpp=*=cpu*"]
        if subprocess.run(command, stdin=subprocess.DEVNULL, stdout=2, check=False).returncode == 0:
            return
    note("Install llama.cpp, so that `llama-server` is on the PATH: Homebrew and conda-forge both have it.")
