"""How each assistant is installed and started. Only addresses, keys and the list of owners differ from its defaults."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path

import psutil

from tests.support.harness import unique, until
from tests.support.scripted.model import ScriptedModel, call, say
from tests.support.scripted.telegram import ScriptedTelegram

PORTS = count(20_000)  # free in a new network namespace, so that several can run at once
ROOT = Path(__file__).parents[2]
# nanobot uses chat completions here, on which OpenAI's reasoning models refuse tools.
MODELS = {"anthropic": "claude-sonnet-5-6", "openai": "gpt-4.1"}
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


def install(environments, names):
    """agentd too gets an environment of its own, since libraries load more when they find the test suite's."""
    for provider, extra in (("anthropic", ""), ("openai", "[openai]")):
        pinned = ["--reinstall-package", "agentd", "--constraints", ROOT / "constraints.txt", f"{ROOT}{extra}"]
        _install(environments / f"agentd-{provider}", ["--exact", *pinned])
    for name in names:
        if not (done := environments / name / "installed").exists():
            print(f"Installing {name}", flush=True)
            _install(done.parent, REQUIREMENTS[name])
            done.touch()


def _install(folder, arguments):
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--allow-existing", "--python", sys.executable, folder], check=True)
    subprocess.run([*uv, "pip", "install", "--compile-bytecode", "-p", folder, *arguments], check=True)


class Product:
    """A running assistant with a home, a scripted model and a scripted Telegram of its own."""

    read_tool, command_tool = "read_file", None
    wait = 0  # the seconds that it deliberately waits for more messages, which are left out of its times

    def __init__(self, environments, folder, provider="anthropic", env=None):
        self.environments, self.folder = environments, Path(folder)
        self.provider, self.env = provider, env or {}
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
        env = {"HOME": str(self.folder), "PATH": os.environ["PATH"], "LANG": "C.UTF-8", **variables, **self.env}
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

    @property
    def model_url(self):
        return self.model.environment[f"{self.provider.upper()}_BASE_URL"]

    def turn_on_more(self):
        """The browser, mail and a calendar, if it has tools for them."""

    def asks_for_summary(self, request):
        return request.last.startswith("Create a compact replacement checkpoint")  # nanobot's words

    def remember(self, note):
        """Its own way to add a line to its memory."""
        (file := self.workspace / self.memory_file).parent.mkdir(exist_ok=True)
        with file.open("a") as memory:
            memory.write(f"- {(blank := unique())}\n")
        return self.edit(str(file), blank, note).but(thinking=False)

    def read(self, path):
        return call(self.read_tool, path=str(path)).but(thinking=False)

    def run(self, command):
        return call(self.command_tool, command=command).but(thinking=False)


class Agentd(Product):
    name, workspace_name = "agentd", ".agentd/workspace"
    read_tool, command_tool = "read", "bash"

    def configure(self):
        return [self.environments / f"agentd-{self.provider}/bin/agentd", "run"], self.telegram.env | {
            "AGENTD_TELEGRAM__OWNERS": ",".join(OWNERS),
            "AGENTD_HTTP__PORT": "0",
            "AGENTD_MODEL": f"{self.provider}:{MODELS[self.provider]}",
            f"{self.provider.upper()}_API_KEY": self.model.key,
            f"{self.provider.upper()}_BASE_URL": self.model_url,
        }

    def turn_on_more(self):
        """The browser's tool is always on. The accounts only have to exist: no turn uses them."""
        server = f"127.0.0.1:{self.model.port}"
        mail = {"address": "me@example.com", "user": "me", "imap": f"imap://{server}", "smtp": f"smtp://{server}"}
        calendar = {"name": "home", "kind": "caldav", "url": self.model.url, "user": "me"}
        (self.workspace.parent / "mail.json").write_text(json.dumps([mail]))
        (self.workspace.parent / "calendars.json").write_text(json.dumps([calendar]))

    def remember(self, note):
        return call("remember", note=note).but(thinking=False)

    def asks_for_summary(self, request):
        return "You write the summary" in request.system


class Nanobot(Product):
    name, workspace_name = "nanobot", ".nanobot/workspace"
    command_tool, memory_file = "exec", "memory/MEMORY.md"
    wait = 0.2

    def edit(self, path, old, new):
        return call("apply_patch", edits=[{"path": path, "action": "replace", "old_text": old, "new_text": new}])

    def configure(self):
        defaults = {"model": MODELS[self.provider], "provider": self.provider, "workspace": str(self.workspace)}
        config = {
            "providers": {self.provider: {"apiKey": self.model.key, "apiBase": self.model_url}},
            "agents": {"defaults": defaults},
            "gateway": {"port": next(PORTS)},
            "channels": {
                "telegram": {"enabled": True, "token": self.telegram.token, "allowFrom": OWNERS},
                "websocket": {"port": next(PORTS)},
            },
        }
        (self.folder / ".nanobot/config.json").write_text(json.dumps(config))
        python = self.environments / "nanobot/bin/python"
        tokeniser = next((self.environments / "tokeniser").rglob("tiktoken_cache"))
        command = [python, "-c", NANOBOT_LAUNCHER, "gateway", "--foreground", self.telegram.url]
        return command, {"TIKTOKEN_CACHE_DIR": str(tokeniser)}


class Hermes(Product):
    name, workspace_name = "Hermes", ".hermes/workspace"
    command_tool, memory_file = "terminal", "../memories/MEMORY.md"
    wait = 0.18

    def edit(self, path, old, new):
        return call("patch", mode="replace", path=path, old_string=old, new_string=new)

    def configure(self):
        address = {"base_url": f"{self.model.url}/anthropic", "api_key": self.model.key}
        config = {
            "model": {"provider": "anthropic", "default": MODELS["anthropic"], **address},
            "platforms": {"telegram": {"enabled": True, "extra": {"base_url": f"{self.telegram.url}/bot"}}},
        }
        (self.folder / ".hermes/config.yaml").write_text(json.dumps(config))
        return [self.environments / "hermes/bin/hermes", "gateway", "run"], {
            "ANTHROPIC_API_KEY": self.model.key,
            "TELEGRAM_BOT_TOKEN": self.telegram.token,
            "TELEGRAM_ALLOWED_USERS": ",".join(OWNERS),
            "HERMES_TELEGRAM_DISABLE_FALLBACK_IPS": "1",
        }
