"""The loop's own feature: turns and their jobs, the chat commands, and the identity files."""

from functools import partial
from pathlib import Path

from agentd.durable import Handler
from agentd.loop import commands, jobs, run_views, subagents
from agentd.loop.core import Core
from agentd.loop.feature import Daemon, Feature, PeriodicTask
from agentd.loop.maintenance import Maintenance
from agentd.loop.models import COMPACTION, IDLE_COMPACTION, JOB, PARKING, REFLECTION, RENEWAL, REPORT, SUBAGENT, TURN
from agentd.loop.outputs import clip
from agentd.loop.scope import Scope
from agentd.storage.files import read_text
from agentd.storage.text import NOT_TEXT, is_garbled

MAX_FILE_LENGTH = 40_000
PUBLIC_FILES, PRIVATE_FILES = ("IDENTITY.md", "SOUL.md"), ("USER.md", "MEMORY.md")


def feature(core: Core) -> Feature:
    maintenance, turns, actor, runs = Maintenance(core), core.turns, core.agent.actor, core.settings.runs
    return Feature(
        tools=[*subagents.tools(), *jobs.tools(core)],
        commands=commands.commands(core),
        runs=[
            Handler(TURN, turns.turn, turns.on_abort),
            Handler(RENEWAL, maintenance.renew, maintenance.on_abort),
            Handler(COMPACTION, maintenance.compact, maintenance.on_abort),
            Handler(IDLE_COMPACTION, maintenance.compact_if_long),
            Handler(REFLECTION, maintenance.reflect),
            Handler(PARKING, maintenance.park),
            Handler(JOB, actor.job),
            Handler(REPORT, actor.report),
            Handler(SUBAGENT, partial(subagents.work, core.agent)),
        ],
        views=run_views.views(core),
        sections={name: partial(_section, core.home.workspace / name) for name in (*PUBLIC_FILES, *PRIVATE_FILES)},
        daemons=[Daemon("gateway", core.live.relay)],
        periodic_tasks=[
            PeriodicTask(30, core.feed.archive),
            PeriodicTask(10, lambda: core.engine.sweep(runs.keep, runs.keep_most)),
            PeriodicTask(300, maintenance.compact_idle),
            PeriodicTask(600, maintenance.park_idle),
            PeriodicTask(86400, core.outputs.sweep),
        ],
    )


def _section(file: Path, scope: Scope) -> str:
    if scope.role == "judge":  # the agent being judged can write these files, and could sway it
        return ""
    # A symlink could lead to a file that the agent may not read.
    if (file.name in PRIVATE_FILES and not scope.private) or not file.is_file() or file.is_symlink():
        return ""
    text = read_text(file)
    if is_garbled(text):
        return f"(This file cannot be read, so tell the owner. {NOT_TEXT})"
    return clip(text, MAX_FILE_LENGTH, file)
