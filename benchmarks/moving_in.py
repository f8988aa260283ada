"""Has each of the other assistants write a home, imports it, and asks agentd who its owner is.

    python -m benchmarks.moving_in [openclaw] [hermes] [nanobot] [--keep FOLDER] [--environments FOLDER]

Everything but the installation runs in a network namespace that has only loopback. OpenClaw needs Node 24 on the PATH.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import ISOLATED
from benchmarks.peers.products import MODELS, Hermes, Nanobot, Product, install
from tests.support.harness import AGENTD, unique, until
from tests.support.scripted.model import call, say

MODEL = MODELS["anthropic"]
FACT, WORDS = "The owner keeps a tortoise called Pebble", "My bicycle lock is the orange one"
DAILY, HOURLY, CHECK = "Summarise the weather", "Look at the build queue", "Check that the backup ran"


class OpenClaw(Product):
    name, workspace_name = "OpenClaw", ".openclaw/workspace"

    def configure(self):
        provider = {"baseUrl": self.model.url, "apiKey": self.model.key, "api": "anthropic-messages"}
        telegram = {"botToken": self.telegram.token, "apiRoot": self.telegram.url}
        model = {"id": MODEL, "name": MODEL, "reasoning": True}
        agent = {"model": {"primary": f"anthropic/{MODEL}"}, "thinkingDefault": "adaptive"}
        config = {
            "gateway": {"mode": "local", "auth": {"mode": "token", "token": "scripted-gateway-token"}},
            "models": {"providers": {"anthropic": provider | {"models": [model]}}},
            "agents": {"defaults": agent | {"userTimezone": "Europe/Oslo"}},
            "channels": {"telegram": telegram | {"dmPolicy": "allowlist", "allowFrom": ["1"]}},
        }
        (self.folder / ".openclaw/openclaw.json").write_text(json.dumps(config))
        return [self.environments / "openclaw/node_modules/.bin/openclaw", "gateway", "run"], {}

    def command(self, *arguments):
        program = self.environments / "openclaw/node_modules/.bin/openclaw"
        subprocess.run([program, *arguments], env={"HOME": str(self.folder), "PATH": os.environ["PATH"]}, check=True)


class HermesAsSetUp(Hermes):
    """Its own set-up saves the variables in `.env`."""

    def configure(self):
        command, variables = super().configure()
        variables["TELEGRAM_ALLOWED_USERS"] = "1"
        (self.folder / ".hermes/.env").write_text("".join(f"{name}={value}\n" for name, value in variables.items()))
        return command, {}


def tell(product, *calls):
    """The owner writes, and the model answers with these tool calls."""
    marker = unique().replace("-", "")
    product.model.script(marker, *(each.but(thinking=False) for each in calls), say(f"Done {marker}", thinking=False))
    product.telegram.write(1, f"{WORDS} {marker}")
    until(lambda: product.model.refused or marker in str(product.telegram.texts(1)), timeout=180)
    assert not product.model.refused, product.model.refused[0][1]


def live_with_nanobot(product):
    tell(
        product,
        call("write_file", path="memory/MEMORY.md", content=f"- {FACT}\n"),
        call("write_file", path="HEARTBEAT.md", content=f"## Active Tasks\n\n- {CHECK}\n"),
        call("cron", action="add", message=DAILY, cron_expr="30 8 * * 1-5", tz="Asia/Tokyo"),
        call("cron", action="add", message=HOURLY, every_seconds=5400),
    )


def live_with_hermes(product):
    tell(
        product,
        call("memory", action="add", target="memory", content=FACT),
        call("cronjob", action="create", prompt=DAILY, schedule="30 8 * * 1-5"),
        call("cronjob", action="create", prompt=HOURLY, schedule="every 90m"),
    )


def live_with_openclaw(product):
    tell(
        product,
        call("write", path="MEMORY.md", content=f"- {FACT}\n"),
        call("write", path="memory/2026-03-04.md", content="- Bought lettuce\n"),
    )
    product.command("cron", "add", "--name", "a", "--cron", "15 30 8 * * 1-5", "--tz", "Asia/Tokyo", "--message", DAILY)
    product.command("cron", "add", "--name", "b", "--every", "90m", "--message", HOURLY)


RIVALS = {
    "openclaw": (OpenClaw, live_with_openclaw),
    "hermes": (HermesAsSetUp, live_with_hermes),
    "nanobot": (Nanobot, live_with_nanobot),
}


def move_in(product):
    """Import while the other assistant still runs. Returns whether each promise held."""
    env = {
        "HOME": str(product.folder),
        "PATH": os.environ["PATH"],
        "AGENTD_HOME": str(product.folder / "agentd"),
        "AGENTD_HTTP__PORT": "0",
        "AGENTD_TELEGRAM__API_URL": product.telegram.url,
        "ANTHROPIC_BASE_URL": product.model.url,
    }

    def agentd(*arguments):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
        return subprocess.run([AGENTD, *arguments], env=env, text=True, check=True, **streams).stdout

    print(agentd("import", "--yes", "--keys"), flush=True)
    agentd("import", "--yes", "--keys")
    product.stop()
    try:
        agentd("ask", "Who am I?")
        texts = [job["text"] for job in json.loads(agentd("schedules", "--json"))]
        return {
            "the model is told of the owner": FACT in str(product.model.requests[-1].system),
            "each job is scheduled once": [texts.count(DAILY), texts.count(HOURLY)] == [1, 1],
            "the conversation is found": WORDS in agentd("memory", "search", "bicycle lock"),
        }
    finally:
        agentd("stop")


def measure(name, environments, folder):
    kind, live = RIVALS[name]
    product = kind(environments, folder / name)
    try:
        product.start()
        live(product)
        results = move_in(product)
    finally:
        product.close()
    print(name, json.dumps(results), flush=True)
    return all(results.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(RIVALS))
    parser.add_argument("--keep", type=Path, help="Make the homes in this folder, and leave them there.")
    parser.add_argument("--environments", type=Path, default=Path.home() / ".cache/agentd-peers")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    environments = arguments.environments.resolve()
    if arguments.inside:
        with tempfile.TemporaryDirectory() as scratch:
            passed = [measure(name, environments, arguments.keep or Path(scratch)) for name in arguments.names]
        return not all(passed)
    if missing := [name for name in ("hermes", "nanobot", "tokeniser") if not (environments / name).exists()]:
        install(environments, missing)
    if "openclaw" in arguments.names and not (environments / "openclaw/node_modules").exists():
        subprocess.run(["npm", "install", "--prefix", environments / "openclaw", "openclaw@2026.9.6"], check=True)
    return subprocess.call([*ISOLATED, sys.executable, "-m", "benchmarks.moving_in", "--inside", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
