"""A fault in a file that the owner edits is named in `status` and `doctor`, and once in the log and in chat."""

import logging
from functools import partial
from typing import Any

from agentd.loop.core import Core
from agentd.loop.feature import Feature, PeriodicTask
from agentd.storage import config_file
from agentd.storage.last_good import LastGood

CHECK_INTERVAL = 5
log = logging.getLogger(__name__)


def files(core: Core, mcp_file: LastGood[Any]) -> list[LastGood[Any]]:
    return [config_file.file(core.home, type(core.settings)), core.secrets.file, core.secrets.grants_file, mcp_file]


def faults(watched: list[LastGood[Any]]) -> list[str]:
    return [fault for file in watched if (fault := file.fault())]


def announce(core: Core, watched: list[LastGood[Any]]) -> None:
    for file in watched:
        if fault := file.fault():
            with core.engine.batch(once=f"wrong file {file.path.name} {file.stamp()}") as tx:
                core.chats.notify(tx, None, fault)
            if tx.applied:
                log.warning("%s", fault)


def feature(core: Core, mcp_file: LastGood[Any]) -> Feature:
    core.secrets.stored()  # with no good version nothing could be redacted, so that stops the start
    watched = files(core, mcp_file)
    return Feature(
        periodic_tasks=[PeriodicTask(CHECK_INTERVAL, partial(announce, core, watched))],
        problems=partial(faults, watched),
    )
