"""`local:` models and Ollama. The real llama.cpp server is too slow for CI: `benchmarks/local_model.py` runs it."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer

import huggingface_hub
import pytest

from agentd.cli.wizard import provider
from agentd.errors import UserError
from agentd.llm import local, ollama
from agentd.llm.base import Blocked, Overflow
from agentd.llm.entries import Request, UserEntry
from agentd.service import build
from agentd.storage.config import Settings
from agentd.storage.home import Home
from agentd.storage.providers import KEY_NAMES
from tests.support.scripted import background


class Ollama(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer({"models": [{"model": "qwen3:8b-agentd-40960"}, {"model": "qwen3:8b"}]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.path == "/api/create":
            self.server.created = body
            self.answer({"status": "success"})
        elif body["model"] == "qwen3:8b":
            self.answer({"model_info": {"qwen3.context_length": 40960}})
        else:
            self.answer({"error": f"model '{body['model']}' not found"}, 404)

    def answer(self, body, status=200):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Ollama) as server:
        background.start(server)
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("key", "model"), [(None, "ollama:qwen3:8b"), ("GEMINI_API_KEY", "google:"), ("ANTHROPIC_API_KEY", "anthropic:")]
)
def test_setup_proposes_the_provider_whose_key_it_finds_or_else_ollama(server, tmp_path, monkeypatch, key, model):
    for name in (*KEY_NAMES, "OLLAMA_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    if key:
        monkeypatch.setenv(key, "some-key")
    monkeypatch.setenv("OLLAMA_HOST", f"127.0.0.1:{server.server_port}")
    monkeypatch.setattr(provider.typer, "prompt", lambda _, default, **__: default)
    provider.run(Home(tmp_path), interactive=True)
    settings = build.load_settings(Home(tmp_path))
    assert settings.model.startswith(model)
    assert settings.ollama_url == (None if key else server.url)


def test_ollama_gets_the_largest_context_that_fits_and_no_prompt_that_it_would_cut(server):
    name = ollama.model_for(server.url, "qwen3:8b", 65536, Request([], [UserEntry(text="hello")]))
    assert server.created == {"model": name, "from": "qwen3:8b", "parameters": {"num_ctx": 40960}, "stream": False}
    with pytest.raises(Overflow):
        ollama.model_for(server.url, "qwen3:8b", 65536, Request([], [UserEntry(text="word " * 41_000)]))
    with pytest.raises(Blocked, match="ollama pull other"):
        ollama.model_for(server.url, "other", 65536, Request([], []))


def test_a_turn_on_ollama_goes_to_the_copy(world, monkeypatch):
    monkeypatch.setattr(ollama, "_copy", lambda _, name, context: (f"{name}-agentd-{context}", context))
    w = world(model="ollama:qwen3:8b")
    w.model.key = None
    assert w.ask("hello") == "ok"
    assert w.last.model == "qwen3:8b-agentd-65536"


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UserError, match="neither a GGUF file"):
        local.fetch(f"local:{tmp_path}/missing.gguf")


def test_a_split_model_needs_every_file_and_starts_from_the_first(tmp_path):
    (second := tmp_path / "big-00002-of-00002.gguf").touch()
    with pytest.raises(UserError, match=r"big-00001-of-00002\.gguf is missing"):
        local.fetch(f"local:{second}")
    (first := tmp_path / "big-00001-of-00002.gguf").touch()
    assert local.fetch(f"local:{second}") == first


def test_a_download_that_lacks_a_part_is_completed(tmp_path, monkeypatch):
    parts = [f"Q4_K_M/big-0000{number}-of-00002.gguf" for number in (1, 2)]
    (tmp_path / "Q4_K_M").mkdir()
    (tmp_path / parts[0]).touch()

    def download(_, name):
        (tmp_path / name).touch()
        return tmp_path / name

    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, **__: tmp_path)
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda _: ["big-Q8_0.gguf", *parts])
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert local.fetch("local:some/big") == tmp_path / parts[0]
    assert sorted(tmp_path.rglob("*.gguf")) == [tmp_path / part for part in parts]


def test_a_model_that_does_not_load_says_why(tmp_path, monkeypatch):
    (home := Home(tmp_path / "home")).create()
    (file := tmp_path / "model.gguf").touch()
    program = tmp_path / "llama-server"
    program.write_text("#!/bin/sh\necho '0.00.006.288 E unknown model architecture: novel' >&2\nexit 1\n")
    program.chmod(0o755)
    monkeypatch.setattr(local, "RESTART_DELAY", 0)
    with pytest.raises(UserError):
        local.serve(home, Settings(local={"server": str(program)}), f"local:{file}")
    with pytest.raises(Blocked, match="It said: unknown model architecture: novel"):
        local.address(home, f"local:{file}")
