import sys
from pathlib import Path

import typer

from agentd.cli.client import Client
from agentd.cli.commands.ask import Conversation, answer
from agentd.cli.daemon import ensure_daemon
from agentd.cli.output import plain
from agentd.storage.home import Home


def register(cli: typer.Typer) -> None:
    cli.command()(chat)


def chat(conversation: Conversation = "main") -> None:
    """Chat in the terminal, starting the daemon if none runs."""
    client = ensure_daemon(Home.find())
    if sys.stdin.isatty():
        from agentd.cli.terminal import Terminal

        _offer_folder(client, conversation, Path.cwd())
        Terminal(client, conversation).run()
    else:
        for line in sys.stdin.buffer:
            if text := line.decode("utf-8-sig", errors="replace").strip():
                answer(client, conversation, text)


def _offer_folder(client: Client, conversation: str, folder: Path) -> None:
    too_wide = Path.home().resolve().is_relative_to(folder) or client.home.root.is_relative_to(folder)
    settled = any(map(folder.is_relative_to, [client.home.root, *client.status()["folders"]]))
    if not too_wide and not settled and typer.confirm(plain(f"Let agentd read and change {folder}?")):
        client.send(conversation, f"/allow {folder}")
