"""Turns and their jobs, the chat commands, and the identity files."""

from pathlib import Path

from agentd.loop import commands
from agentd.loop.acting import JOB, REPORT
from agentd.loop.chats import TURN
from agentd.loop.core import App
from agentd.loop.live import Live
from agentd.loop.maintenance import COMPACTION, PARKING, REFLECTION, RENEWAL, Maintenance
from agentd.loop.outputs import clip
from agentd.loop.scope import Scope
from agentd.storage.files import read_text
from agentd.storage.text import NOT_TEXT, is_garbled

MAX_FILE_LENGTH = 40_000
PUBLIC_FILES, PRIVATE_FILES = ("IDENTITY.md", "SOUL.md"), ("USER.md", "MEMORY.md")


def install(app: App) -> None:
    upkeep = Maintenance(app.turns)
    app.handle(TURN, app.turns.turn)
    app.handle(RENEWAL, upkeep.renew)
    app.handle(REFLECTION, upkeep.reflect)
    app.handle(COMPACTION, upkeep.compact)
    app.handle(PARKING, upkeep.park)
    app.handle(JOB, app.actor.job)
    app.handle(REPORT, app.actor.report)
    app.engine.on_abort |= dict.fromkeys((TURN.name, RENEWAL.name, COMPACTION.name), app.turns.aborted)
    commands.install(app)
    for name in (*PUBLIC_FILES, *PRIVATE_FILES):
        _add_section(app, app.home.workspace / name)

    runs = app.settings.runs
    app.services["gateway"].append(app.part(Live).relay)
    app.chores += [
        (30, app.feed.archive),
        (10, lambda: app.engine.sweep(runs.keep, runs.keep_most)),
        (600, upkeep.park_idle),
        (86400, app.outputs.sweep),
    ]


def _add_section(app: App, file: Path) -> None:
    def section(scope: Scope) -> str:
        if scope.role == "judge":  # the worker that it judges can write these files
            return ""
        # A symlink could lead to a file that the agent may not read.
        if (file.name in PRIVATE_FILES and not scope.private) or not file.is_file() or file.is_symlink():
            return ""
        text = read_text(file)
        if is_garbled(text):
            return f"(This file cannot be read, so tell the owner. {NOT_TEXT})"
        return clip(text, MAX_FILE_LENGTH, file)

    app.hooks.sections[file.name] = section
