import os
import select
import sys
from contextlib import suppress
from typing import Annotated, Any

import typer

from agentd.cli.client import Client, Unreachable
from agentd.cli.daemon import ensure_daemon
from agentd.cli.output import AsJson, dump, extras, note, say
from agentd.errors import UserError
from agentd.storage.home import Home

Conversation = Annotated[str, typer.Option("--conversation", "-c", metavar="NAME", help="The conversation to be in.")]
OUTAGE_SECONDS = 60


def register(cli: typer.Typer) -> None:
    cli.command()(ask)


def ask(
    words: Annotated[list[str] | None, typer.Argument(metavar="TEXT", help="Piped input is added below it.")] = None,
    conversation: Conversation = "main",
    as_json: AsJson = False,
) -> None:
    """Send one message and print the reply."""
    message = os.fsencode(" ".join(word for word in words or [] if word != "-")).decode(errors="replace")
    text = f"{message}\n\n{_piped()}".strip("\n")
    if not text.strip():
        raise UserError('There is nothing to ask. Give the text, as in `agentd ask "Hello"`, or pipe it in.')
    answer(ensure_daemon(Home.find()), conversation, text, as_json)


def answer(client: Client, conversation: str, text: str, as_json: bool = False) -> None:
    sent = client.send(conversation, text)
    outcome = {"run": None, "status": "completed", "text": sent["reply"]}
    try:
        if sent["reply"] is None:
            outcome = _outcome(client, conversation, sent)
    except Unreachable as error:
        raise UserError("The daemon has stopped. The message is saved, and its next start will answer it.") from error
    except KeyboardInterrupt:
        with suppress(UserError):
            client.send(conversation, "/stop", max_outage=0)
        raise
    if as_json:
        dump({"conversation": conversation, **outcome})
    if outcome["status"] != "completed":
        raise typer.Exit(1)
    if not as_json:
        say(outcome["text"])


def _outcome(client: Client, conversation: str, sent: dict[str, Any]) -> dict[str, Any]:
    """The first end of a turn after the message: a turn that a newer message supersedes hands its work on."""
    heard, notice = False, ""
    said: list[str] = []  # before tool calls
    for kind, data in client.events(conversation, sent["cursor"], OUTAGE_SECONDS):
        if kind == "offline":
            note("Lost the daemon. Waiting for it to come back.")
        elif not heard:
            heard = kind == "message" and data.get("id") == sent["id"]
        elif kind == "done":
            for words in [*said, data["text"]] if data["status"] != "completed" else ():
                if words != notice:
                    note(words)
            text = "\n\n".join(filter(None, [*said, data["text"]]))
            return {"run": data["run"], "status": data["status"], "text": text}
        elif kind == "held" and not data["told"]:
            note(data["reason"])
        elif kind == "message":
            if data.get("notice"):
                note(notice := data["text"])
            if data.get("interim"):
                said.append(data["text"])
            for line in extras(data):
                note(line)
    raise AssertionError("the events never end")


def _piped() -> str:
    if not sys.stdin or sys.stdin.isatty():
        return ""
    if not select.select([sys.stdin], [], [], 2)[0]:
        note("Waiting for standard input. If there is none, add </dev/null.")
    return sys.stdin.buffer.read().decode("utf-8-sig", errors="replace")
