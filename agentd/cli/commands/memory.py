import sys
import time
from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from agentd.cli.output import AsJson, dump, moment, note, say, table
from agentd.errors import UserError
from agentd.storage.home import Home

if TYPE_CHECKING:
    from agentd.memory.notes import Note
    from agentd.memory.store import Found, MemoryStore

Words = Annotated[list[str], typer.Argument(metavar="TEXT")]
ANY_TEXT = {"ignore_unknown_options": True, "help_option_names": ["--help"]}
WAITING_SHOWN = 50
POLL_INTERVAL = 0.05


def register(cli: typer.Typer) -> None:
    memory = typer.Typer(help="Show, search, distil, roll back and forget what the agent remembers.")
    memory.callback(invoke_without_command=True)(overview)
    for command in (show, search, distill, history, rollback, forget):
        memory.command(context_settings=ANY_TEXT if command is search else None)(command)
    cli.add_typer(memory, name="memory")


def overview(context: typer.Context, as_json: AsJson = False) -> None:
    if not context.invoked_subcommand:
        show(None, as_json)


def show(
    source: Annotated[str | None, typer.Argument(help="A search result's source, to read around it.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show MEMORY.md and the notes that wait to be distilled."""
    if source:
        _print(_memory().around(source), as_json)
        return
    shown = _memory().show()
    if as_json:
        dump(shown)
        return
    say(shown["text"].strip())
    if waiting := shown["waiting"]:
        part = f" (the newest {WAITING_SHOWN} of {len(waiting):,})" if len(waiting) > WAITING_SHOWN else ""
        say(f"\nWaiting to be distilled{part}:")
        say("\n".join(f"- {each['at']} {each['text']}" for each in waiting[-WAITING_SHOWN:]))


def search(
    query: Words,
    limit: Annotated[int, typer.Option(min=1, max=200, help="At most this many.")] = 10,
    as_json: AsJson = False,
) -> None:
    """Search the logs, MEMORY.md and all conversations."""
    _print(_memory().search(" ".join(query), limit), as_json, " ".join(query))


def distill() -> None:
    """Distil the waiting notes into MEMORY.md now."""
    from agentd.memory.distiller import describe_left
    from agentd.service.build import connect

    done = connect(Home.find()).memory.distill()
    count = "1 note" if done.notes == 1 else f"{done.notes:,} notes"
    say(f"Distilled {count}." if done.notes else "No notes are waiting.")
    if done.left:
        say(describe_left(done.left))


def history(
    version: Annotated[str | None, typer.Argument(help="Show what this version changed.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="At most this many.")] = 20,
    as_json: AsJson = False,
) -> None:
    """List the versions of MEMORY.md."""
    memory = _memory()
    if version:
        diff = memory.history.diff(version, "MEMORY.md")
        dump({"id": version, "diff": diff}) if as_json else say(diff or "It did not change MEMORY.md.")
    else:
        rows = [asdict(each) | ({} if as_json else {"at": moment(each.at)}) for each in memory.versions(limit)]
        table(rows, as_json)


def rollback(
    version: Annotated[str | None, typer.Argument(help="From `history`; the one before if unset.")] = None,
) -> None:
    """Put back an earlier version of MEMORY.md."""
    say(f"MEMORY.md is back at version {_memory().rollback(version)}.")


def forget(text: Words, yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False) -> None:
    """Erase this text from the memory, the conversations, the runs and the history."""
    wanted = " ".join(text)
    if matches := _memory().containing(wanted):
        _print_notes(matches, wanted)
    else:
        say("No note or message holds that text. Saved results, runs or the history still may.")
    if not yes:
        print("Erase it everywhere? That cannot be undone. [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            note("")
            raise UserError("Nothing was removed. Answer yes, or add --yes.")
    say(_erase(wanted))


def _erase(text: str) -> str:
    from agentd.durable.presence import Presence
    from agentd.loop import erasing
    from agentd.service import build
    from agentd.service.offline import redis_running

    home = Home.find()
    with redis_running(home, build.load_settings(home)) as is_offline:
        app = build.connect(home)
        with app.engine.batch() as tx:
            id = erasing.erase(app, tx, text)
        if is_offline or not Presence(app.engine).counts()["worker"]:
            return erasing.Eraser(app).run_offline(id)
        note("Erasing. A chat that holds the text first ends its turn.")
        while not (run := app.engine.find(id)).finished:
            time.sleep(POLL_INTERVAL)
    if run.status != "completed":
        raise UserError(f"The text is not fully erased. {run.error or ''} `agentd runs retry {id}` goes on.")
    return erasing.ERASURE.result_of(run)


def _print(found: "Found", as_json: bool, query: str | None = None) -> None:
    dump(found.results()) if as_json else _print_notes(found.notes, query)


def _print_notes(notes: "list[Note]", query: str | None) -> None:
    from agentd.memory.words import excerpt

    lines = [f"[{each.label}] {each.text if query is None else excerpt(each.text, query, 400)}" for each in notes]
    say("\n".join(lines) or "Nothing matches.")


def _memory() -> "MemoryStore":
    """It works without a daemon. If one is running, its newest messages are included."""
    from agentd.memory.store import MemoryStore
    from agentd.service import build

    home = Home.find()
    if not home.exists():
        raise UserError(f"There is no agentd home at {home.root}. Run `agentd setup` first.")
    settings = build.load_settings(home)

    def archive() -> None:
        from agentd.service.connection import NotRunning

        with suppress(NotRunning):
            build.connect(home).feed.archive()

    return MemoryStore(home, settings, archive)
