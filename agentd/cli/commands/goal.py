import time
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import typer

from agentd.cli.client import Client, Unreachable
from agentd.cli.commands.ask import OUTAGE_SECONDS, Conversation
from agentd.cli.daemon import ensure_daemon
from agentd.cli.groups import add_group
from agentd.cli.output import AsJson, dump, note, say, table
from agentd.errors import UserError
from agentd.storage.home import Home

Words = Annotated[list[str] | None, typer.Argument(metavar="OBJECTIVE", help="May hold lines, as after /goal.")]
Folder = Annotated[Path | None, typer.Option("--dir", help="The folder to work in; the workspace by default.")]
Checks = Annotated[list[str] | None, typer.Option(help="A command that must succeed. May repeat.")]
Protect = Annotated[list[str] | None, typer.Option(help="Files that must stay as they are. May repeat.")]
Network = Annotated[str | None, typer.Option(help="yes, or the hosts that it may reach.")]
Amount = Annotated[str | None, typer.Option(help="Dollars ('$15'), tokens (2M) or time (8h).")]
Wait = Annotated[bool, typer.Option("--wait", help="Show progress, and exit with 0 only if it ends as complete.")]
POLL_SECONDS = 0.25


def register(cli: typer.Typer) -> None:
    goal = add_group(cli, "goal", "Set, show and manage goals.", list_goals)
    goal.command("set", help="Set a goal, which is worked on until it is verified.")(write)
    goal.command("edit", help="Change what is given, and keep the rest.")(write)
    for command in (show, pause, resume, budget, clear):
        goal.command()(command)


def list_goals(context: typer.Context, as_json: AsJson = False) -> None:
    """List each conversation's goal."""
    if not context.invoked_subcommand:
        goals = Client(Home.find()).request("GET", "/api/goals")["goals"]
        rows = goals if as_json else [{**goal, "dollars": f"{goal['dollars']:.2f}"} for goal in goals]
        table(rows, as_json, ("conversation", "status", "turns", "dollars", "objective"), empty="No goals.")


def write(
    context: typer.Context,
    words: Words = None,
    folder: Folder = None,
    check: Checks = None,
    protect: Protect = None,
    network: Network = None,
    budget: Amount = None,
    conversation: Conversation = "main",
    wait: Wait = False,
    as_json: AsJson = False,
) -> None:
    given = [("dir", folder and folder.expanduser().absolute()), ("network", network), ("budget", budget)]
    given += [*(("check", each) for each in check or ()), *(("protect", each) for each in protect or ())]
    lines = [f"{key}: {value}" for key, value in given if value is not None]
    if any(len(line.splitlines()) > 1 for line in lines):
        raise UserError("Each option must be on one line. Put a longer check in a script.")
    _act(conversation, str(context.info_name), "\n".join([" ".join(words or ()), *lines]), wait, as_json)


def show(conversation: Conversation = "main", wait: Wait = False, as_json: AsJson = False) -> None:
    """Show a conversation's goal, with its evidence and its cost."""
    client = Client(Home.find())
    goal = client.request("GET", _path(conversation))
    if wait:
        _follow(client, goal, as_json)
    elif as_json:
        dump(goal)
    else:
        say(goal["report"])
        if goal["status"] != "complete" and goal["summary"]:
            say(f"\nThe worker's last words, not verified:\n{goal['summary']}")


def pause(conversation: Conversation = "main") -> None:
    """Stop working on it for now."""
    _act(conversation, "pause")


def resume(conversation: Conversation = "main", wait: Wait = False) -> None:
    """Go on with a goal that is paused, waiting or blocked."""
    _act(conversation, "resume", wait=wait)


def budget(amount: list[str], conversation: Conversation = "main", wait: Wait = False) -> None:
    """Replace its budget. A goal that had used it up goes on."""
    _act(conversation, "budget", " ".join(amount), wait)


def clear(conversation: Conversation = "main") -> None:
    """Stop it and forget it."""
    _act(conversation, "clear")


def _act(conversation: str, action: str, text: str = "", wait: bool = False, as_json: bool = False) -> None:
    client = ensure_daemon(Home.find())
    done = client.request("POST", _path(conversation), {"action": action, "text": text}, timeout=300)
    if wait:
        note(done["reply"])
        _follow(client, done["goal"], as_json)
    elif as_json:
        dump(done["goal"])
    else:
        say(done["reply"])


def _follow(client: Client, goal: dict[str, Any], as_json: bool) -> None:
    id, shown, heard = goal["id"], None, time.monotonic()
    while goal["status"] in ("active", "waiting", "usage_limited"):
        if goal["turns"] and shown != (shown := (goal["status"], goal["turns"], goal["shown"])):
            note(f"{goal['status']}: {goal['reason']} {goal['progress']}".replace(":  ", ": ", 1))
        time.sleep(POLL_SECONDS)
        try:
            goal, heard = client.request("GET", _path(goal["conversation"])), time.monotonic()
        except Unreachable as error:
            if time.monotonic() - heard > OUTAGE_SECONDS:
                raise UserError("The daemon has stopped. The goal is saved, and goes on at its next start.") from error
        if goal["id"] != id:
            raise UserError("Another goal has taken its place.")
    if as_json:
        dump(goal)
    else:
        say(goal["report"])
    raise typer.Exit(goal["status"] != "complete")


def _path(conversation: str) -> str:
    return f"/api/conversations/{quote(conversation, safe='', errors='replace')}/goal"
