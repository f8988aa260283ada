"""`local:` models: llama.cpp's server on a GGUF file."""

import json
import logging
import os
import secrets
import shutil
import socket
import time
from pathlib import Path

from agentd.config import Settings
from agentd.errors import Problem
from agentd.files import read_text, write_atomically
from agentd.home import Home
from agentd.llm.provider import Held

DEFAULT = "local:Qwen/Qwen3-4B-GGUF"
QUANTISATION = "Q4_K_M"
log = logging.getLogger(__name__)


def wanted(settings: Settings) -> str | None:
    """The one local model that the settings name."""
    named = (settings.model, *settings.fallback_models, settings.small_model or "")
    return next((model for model in named if model.startswith("local:")), None)


def state(home: Home) -> dict[str, str]:
    """The `model`, and its `key` and `url` once it is served, or the `problem` in the way."""
    return dict(json.loads(read_text(home.local / "model.json") or "{}"))


def address(home: Home, model: str) -> tuple[str, str]:
    served = state(home)
    if served.get("model") != model:
        raise Held(f"{model} is not being served. Name it in the setting `model` and restart agentd.")
    if "url" not in served:
        raise Held(served["problem"])
    return served["key"], served["url"]


def fetch(model: str) -> Path:
    """The GGUF file of `local:PATH`, `local:OWNER/REPO` or `local:OWNER/REPO:PART_OF_FILE_NAME`."""
    name = model.removeprefix("local:")
    if (path := Path(name).expanduser()).is_file():
        return path
    if name.startswith(("/", "~", ".")) or "/" not in name:
        raise Problem(f"{name} is neither a GGUF file nor a Hugging Face repository such as {DEFAULT[6:]}.")
    import huggingface_hub as hub

    repository, _, part = name.partition(":")
    try:
        cached = hub.snapshot_download(repository, local_files_only=True, allow_patterns="*.gguf")
        return Path(cached, _choose(repository, [file.name for file in Path(cached).iterdir()], part))
    except (OSError, Problem):
        log.info("Downloading %s", name)
    try:
        return Path(hub.hf_hub_download(repository, _choose(repository, hub.list_repo_files(repository), part)))
    except Problem:
        raise
    except Exception as error:
        raise Problem(f"Cannot download {repository}: {str(error).strip().splitlines()[0]}") from None


def _choose(repository: str, files: list[str], part: str) -> str:
    models = [file for file in files if file.endswith(".gguf") and "mmproj" not in file]
    matches = [file for file in models if (part or QUANTISATION).lower() in file.lower()] or ([] if part else models)
    if not matches:
        raise Problem(f"{repository} has no such GGUF file. It has: {', '.join(models) or 'none'}.")
    return min(matches)


def server(home: Home, settings: Settings) -> str | None:
    """The program: on the PATH, or where `agentd setup` installs it."""
    return shutil.which(settings.local.server) or shutil.which(home.local / "llama/bin/llama-server")


def serve(home: Home, settings: Settings, model: str) -> None:
    """Download the model if need be, then become its server."""

    def report(**facts: str) -> None:
        write_atomically(home.local / "model.json", json.dumps({"model": model, **facts}))

    try:
        report(problem=f"{model} is being downloaded. `agentd setup` shows the progress.")
        if not (program := server(home, settings)):
            raise Problem(f"{settings.local.server} is not installed. Run `agentd setup`.")
        file = fetch(model)
    except Problem as problem:
        report(problem=str(problem))
        time.sleep(30)
        raise
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    key = secrets.token_hex(16)
    report(key=key, url=f"http://127.0.0.1:{port}/v1")
    options = ["--host", "127.0.0.1", "--port", str(port), "--ctx-size", str(settings.local.context), "--jinja"]
    options += ["--parallel", "1", "--log-disable", *settings.local.arguments]
    os.execve(program, [program, "--model", str(file), *options], {**os.environ, "LLAMA_API_KEY": key})
