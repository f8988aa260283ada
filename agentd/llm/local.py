"""`local:` models: llama.cpp's server on a GGUF file."""

import ctypes
import json
import logging
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from agentd.errors import UserError
from agentd.llm.base import Blocked, Unavailable
from agentd.storage import extras
from agentd.storage.config import Settings
from agentd.storage.files import read_text, write_atomically
from agentd.storage.home import Home

DEFAULT = "local:Qwen/Qwen3-4B-GGUF"
QUANTISATION = "Q4_K_M"
SHARD = re.compile(r"-\d{5}(-of-\d{5}\.gguf)$")
PR_SET_PDEATHSIG = 1
RESTART_DELAY = 10
log = logging.getLogger(__name__)


def wanted(settings: Settings) -> str | None:
    """The one local model that the settings name."""
    named = (settings.model, *settings.fallback_models, settings.small_model or "")
    return next((model for model in named if model.startswith("local:")), None)


def state(home: Home) -> dict[str, str]:
    """Has `model`, with `key` and `url` once it is served or `problem` if it cannot be. With neither, it is loading."""
    return dict(json.loads(read_text(home.local / "model.json") or "{}"))


def address(home: Home, model: str) -> tuple[str, str]:
    served = state(home)
    if served.get("model") != model:
        raise Blocked(f"{model} is not being served. Name it in the setting `model` and restart agentd.")
    if "problem" in served:
        raise Blocked(served["problem"])
    if "url" not in served:
        raise Unavailable(f"{model} is still loading.")
    return served["key"], served["url"]


def fetch(model: str) -> Path:
    """The GGUF file of `local:PATH`, `local:OWNER/REPO` or `local:OWNER/REPO:PART_OF_FILE_NAME`.

    For a model that is split over several files, this is the first. llama.cpp finds the others beside it.
    """
    name = model.removeprefix("local:")
    if (path := Path(name).expanduser()).is_file():
        return _first_if_whole(path.parent, _shards(path.name))
    if name.startswith(("/", "~", ".")) or "/" not in name:
        raise UserError(f"{name} is neither a GGUF file nor a Hugging Face repository such as {DEFAULT[6:]}.")
    extras.ensure("local")
    import huggingface_hub as hub

    repository, _, part = name.partition(":")
    try:
        cached = Path(hub.snapshot_download(repository, local_files_only=True, allow_patterns="*.gguf"))
        files = [str(file.relative_to(cached)) for file in cached.rglob("*.gguf")]
        return _first_if_whole(cached, _shards(_choose(repository, files, part)))
    except (OSError, UserError):
        log.info("Downloading %s", name)
    try:
        shards = _shards(_choose(repository, hub.list_repo_files(repository), part))
        first, *_ = [hub.hf_hub_download(repository, shard) for shard in shards]
        return Path(first)
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"Cannot download {repository}: {str(error).strip().splitlines()[0]}") from None


def _shards(file: str) -> list[str]:
    """All the files of the model that this one belongs to."""
    if not (shard := SHARD.search(file)):
        return [file]
    count = int(shard[1].removeprefix("-of-").removesuffix(".gguf"))
    return [f"{file[: shard.start()]}-{number:05}{shard[1]}" for number in range(1, count + 1)] or [file]


def _first_if_whole(folder: Path, shards: list[str]) -> Path:
    if missing := [shard for shard in shards if not (folder / shard).is_file()]:
        raise UserError(f"The model is split over {len(shards)} files, and {folder / missing[0]} is missing.")
    return folder / shards[0]


def _choose(repository: str, files: list[str], part: str) -> str:
    models = [file for file in files if file.endswith(".gguf") and "mmproj" not in file]
    matches = [file for file in models if (part or QUANTISATION).lower() in file.lower()] or ([] if part else models)
    if not matches:
        raise UserError(f"{repository} has no such GGUF file. It has: {', '.join(models) or 'none'}.")
    return min(matches)


def server(home: Home, settings: Settings) -> str | None:
    """The program: on the PATH, or where `agentd setup` installs it."""
    return shutil.which(settings.local.server) or shutil.which(home.local / "llama/bin/llama-server")


def serve(home: Home, settings: Settings, model: str) -> None:
    """Run the model's server until it ends. The supervisor then calls this again."""
    try:
        with running(home, settings, model) as process:
            process.wait()
            raise _failure(home, model, process.returncode)
    except UserError as error:
        _report(home, model, problem=str(error), failed="yes")
        time.sleep(RESTART_DELAY)
        raise


@contextmanager
def running(home: Home, settings: Settings, model: str) -> Iterator["subprocess.Popen[bytes]"]:
    """Download the model if need be, and serve it for the length of the block."""
    # The reason for the last failure is kept until a start succeeds, so that the owner is told only once.
    earlier = state(home)
    is_retry = earlier.get("model") == model and "failed" in earlier
    if not (program := server(home, settings)):
        raise UserError(f"{settings.local.server} is not installed. Run `agentd setup`.")
    if not is_retry:
        _report(home, model, problem=f"{model} is being downloaded. `agentd setup` shows the progress.")
    file = fetch(model)
    if not is_retry:
        _report(home, model)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    key, prctl = secrets.token_hex(16), ctypes.CDLL(None).prctl
    options = ["--host", "127.0.0.1", "--port", str(port), "--ctx-size", str(settings.local.context), "--jinja"]
    options += ["--parallel", "1", "--log-verbosity", "1", *settings.local.arguments]  # errors only
    with (
        (home.local / "model.log").open("w") as errors,
        subprocess.Popen(
            [program, "--model", str(file), *options],
            env={**os.environ, "LLAMA_API_KEY": key},
            stdin=subprocess.DEVNULL,
            stdout=errors,
            stderr=errors,
            preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGKILL),
        ) as process,
    ):
        try:
            while not _has_loaded(port):
                if process.poll() is not None:
                    raise _failure(home, model, process.returncode)
                time.sleep(0.1)
            _report(home, model, key=key, url=f"http://127.0.0.1:{port}/v1")
            yield process
        finally:
            process.kill()


def _has_loaded(port: int) -> bool:
    try:
        with closing(HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
            connection.request("GET", "/health")
            return connection.getresponse().status != 503
    except (OSError, HTTPException):
        return False


def _failure(home: Home, model: str, code: int) -> UserError:
    file = home.local / "model.log"
    # Without the time and the level that start a line, the same failure reads the same each time.
    lines = [re.sub(r"^[\d.]+ [A-Z] ", "", line) for line in file.read_text(errors="replace").splitlines() if line]
    if code == -signal.SIGKILL:
        why = "It was killed, most likely for lack of memory. Choose a smaller model, or lower `local.context`."
    else:
        why = f"It said: {'; '.join(lines[:3])[:500]}" if lines else f"Its exit code was {code}."
    return UserError(f"llama.cpp could not run {model}. {why} (Its log is {file}.)")


def _report(home: Home, model: str, **facts: str) -> None:
    write_atomically(home.local / "model.json", json.dumps({"model": model, **facts}))
