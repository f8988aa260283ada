"""A fault in a file that the owner edits is named in `status` and `doctor`, and once in the log and in chat."""

import logging
from functools import partial
from typing import Any

from agentd.loop.core import Core
from agentd.loop.feature import Feature, PeriodicTask
from agentd.mcp.tools import hub
from agentd.storage import config
from agentd.storage.last_good import LastGood

CHECK_INTERVAL = 5
log = logging.getLogger(__name__)


def files(core: Core) -> list[LastGood[Any]]:
    return [config.file(core.home), core.secrets.file, core.secrets.grants_file, core.part(hub).servers.file]


def faults(core: Core) -> list[str]:
    return [fault for file in core.part(files) if (fault := file.fault())]


def announce(core: Core) -> None:
    for file in core.part(files):
        if fault := file.fault():
            with core.engine.batch(once=f"wrong file {file.path.name} {file.stamp()}") as tx:
                core.chats.notify(tx, None, fault)
            if tx.applied:
                log.warning("%s", fault)


def feature(core: Core) -> Feature:
    core.secrets.stored()  # with no good version nothing could be redacted, so that stops the start
    return Feature(
        periodic_tasks=[PeriodicTask(CHECK_INTERVAL, partial(announce, core))], problems=partial(faults, core)
    )
