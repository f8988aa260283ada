"""`local:` models and Ollama. The real llama.cpp server is too slow for CI: `benchmarks/local_model.py` runs it."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from agentd import config
from agentd.cli.wizard import local_model
from agentd.errors import Problem
from agentd.home import Home
from agentd.llm import local


class Ollama(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer({"models": [{"model": "qwen3:8b"}]})

    def do_POST(self):
        self.server.created = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.answer({"status": "success"})

    def answer(self, body):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


def test_someone_with_no_key_is_offered_their_ollama_with_a_context_that_fits(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Ollama) as ollama:
        threading.Thread(target=ollama.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("OLLAMA_HOST", f"127.0.0.1:{ollama.server_port}")
        monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
        monkeypatch.setattr(local_model.typer, "confirm", lambda *_, **__: True)
        monkeypatch.setattr(local_model.typer, "prompt", lambda _, default, **__: default)
        local_model.run(Home(tmp_path), interactive=True)
        ollama.shutdown()
    settings = config.load(Home(tmp_path))
    assert settings.model == f"openai:{ollama.created['model']}"
    assert settings.openai_url == f"http://127.0.0.1:{ollama.server_port}/v1"
    assert (ollama.created["from"], ollama.created["parameters"]) == ("qwen3:8b", {"num_ctx": settings.context_window})


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(Problem, match="neither a GGUF file"):
        local.fetch(f"local:{tmp_path}/missing.gguf")
