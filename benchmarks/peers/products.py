"""How each assistant is installed and started. Only addresses, keys and the list of owners differ from its defaults."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.harness import AGENTD, until
from tests.support.scripted.model import ScriptedModel, call, say
from tests.support.scripted.telegram import ScriptedTelegram

MODEL = "claude-sonnet-5-6"
OWNERS = [str(number) for number in range(1, 101)]
REQUIREMENTS = {
    "nanobot": ["nanobot-ai==0.5.0", "python-telegram-bot[socks,webhooks]", "python-socks[asyncio]<3"],
    "hermes": ["hermes-agent[anthropic,messaging]==0.19.0"],
    "dbos": ["dbos==3.9.*"],
    # Only for the tokeniser file that it carries, which nanobot would download.
    "tokeniser": ["--no-deps", "llama-index-core"],
}
# nanobot has no setting for the address of the Bot API.
NANOBOT_LAUNCHER = """
import sys
from telegram.ext import ApplicationBuilder
url, build = sys.argv.pop(), ApplicationBuilder.build
ApplicationBuilder.build = lambda self: build(self.base_url(url + "/bot").base_file_url(url + "/file/bot"))
from nanobot.cli.entry import main
main()
"""


def install(environments):
    for name, requirements in REQUIREMENTS.items():
        if not (done := environments / name / "installed").exists():
            print(f"Installing {name}", flush=True)
            uv = [sys.executable, "-m", "uv", "--quiet"]
            subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, done.parent], check=True)
            subprocess.run([*uv, "pip", "install", "--compile-bytecode", "-p", done.parent, *requirements], check=True)
            done.touch()


class Product:
    """A running assistant with a home, a scripted model and a scripted Telegram of its own."""

    read_tool, command_tool = "read_file", None
    memory_file = "MEMORY.md"

    def __init__(self, environments, folder):
        self.environments, self.folder = environments, Path(folder)
        self.model = ScriptedModel().start()
        self.telegram = ScriptedTelegram(limits=False).start()
        # A thinking block would be refused whenever a product rewrites its system prompt.
        self.model.default = say("ok", thinking=False)
        self.model.when(lambda request: not request.tools, self.model.default)
        self.model.window = 1_000_000
        self.workspace = self.folder / self.workspace_name
        self.workspace.mkdir(parents=True)
        self.process = None

    def start(self):
        command, variables = self.configure()
        env = {"HOME": str(self.folder), "PATH": os.environ["PATH"], "LANG": "C.UTF-8", **variables}
        with (self.folder / "output").open("a") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            self.process = subprocess.Popen(command, env=env, cwd=self.workspace, **streams)
        until(lambda: self.telegram.polling or self.process.poll() is not None, timeout=120)
        assert self.process.poll() is None, (self.folder / "output").read_text()

    def processes(self):
        return [root := psutil.Process(self.process.pid), *root.children(recursive=True)]

    def stop(self):
        if self.process and self.process.poll() is None:
            for process in self.processes():
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self.process.wait()
        self.telegram.stop()
        self.telegram.start()
        self.telegram.polling = False

    def close(self):
        self.stop()
        self.telegram.stop()
        self.model.stop()

    def read(self, path):
        return call(self.read_tool, path=str(path)).but(thinking=False)

    def run(self, command):
        return call(self.command_tool, command=command).but(thinking=False)


class Agentd(Product):
    name, workspace_name = "agentd", ".agentd/workspace"
    read_tool, command_tool = "read", "bash"

    def configure(self):
        return [AGENTD, "run"], self.telegram.env | {
            "AGENTD_TELEGRAM__OWNERS": ",".join(OWNERS),
            "AGENTD_HTTP__PORT": "0",
            "ANTHROPIC_API_KEY": self.model.key,
            "ANTHROPIC_BASE_URL": self.model.url,
            "PYTHONPATH": str(Path(__file__).parents[2]),
        }


class Nanobot(Product):
    name, workspace_name = "nanobot", ".nanobot/workspace"
    command_tool, memory_file = "exec", "memory/MEMORY.md"

    def configure(self):
        config = {
            "providers": {"anthropic": {"apiKey": self.model.key, "apiBase": self.model.url}},
            "agents": {"defaults": {"model": MODEL, "provider": "anthropic", "workspace": str(self.workspace)}},
            "channels": {"telegram": {"enabled": True, "token": self.telegram.token, "allowFrom": OWNERS}},
        }
        (self.folder / ".nanobot/config.json").write_text(json.dumps(config))
        python = self.environments / "nanobot/bin/python"
        tokeniser = next((self.environments / "tokeniser").rglob("tiktoken_cache"))
        command = [python, "-c", NANOBOT_LAUNCHER, "gateway", "--foreground", self.telegram.url]
        return command, {"TIKTOKEN_CACHE_DIR": str(tokeniser)}


class Hermes(Product):
    name, workspace_name = "Hermes", ".hermes/workspace"
    command_tool, memory_file = "terminal", "../memories/MEMORY.md"

    def configure(self):
        address = {"base_url": f"{self.model.url}/anthropic", "api_key": self.model.key}
        config = {
            "model": {"provider": "anthropic", "default": MODEL, **address},
            "platforms": {"telegram": {"enabled": True, "extra": {"base_url": f"{self.telegram.url}/bot"}}},
        }
        (self.folder / ".hermes/config.yaml").write_text(json.dumps(config))
        return [self.environments / "hermes/bin/hermes", "gateway", "run"], {
            "ANTHROPIC_API_KEY": self.model.key,
            "TELEGRAM_BOT_TOKEN": self.telegram.token,
            "TELEGRAM_ALLOWED_USERS": ",".join(OWNERS),
            "HERMES_TELEGRAM_DISABLE_FALLBACK_IPS": "1",
        }
