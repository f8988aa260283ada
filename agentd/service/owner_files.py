"""A fault in a file that the owner edits is named in `status` and `doctor`, and once in the log and in chat."""

import logging
from typing import Any

from agentd.loop.core import App
from agentd.mcp.tools import hub
from agentd.storage import config
from agentd.storage.last_good import LastGood

CHECK_INTERVAL = 5
log = logging.getLogger(__name__)


def files(app: App) -> list[LastGood[Any]]:
    return [config.file(app.home), app.secrets.file, app.secrets.grants_file, app.part(hub).servers.file]


def faults(app: App) -> list[str]:
    return [fault for file in app.part(files) if (fault := file.fault())]


def announce(app: App) -> None:
    for file in app.part(files):
        if fault := file.fault():
            with app.engine.batch(once=f"wrong file {file.path.name} {file.stamp()}") as tx:
                app.chats.notify(tx, None, fault)
            if tx.applied:
                log.warning("%s", fault)


def install(app: App) -> None:
    app.secrets.stored()  # with no good version nothing could be redacted, so that stops the start
    app.problems.append(lambda: faults(app))
    app.chores.append((CHECK_INTERVAL, lambda: announce(app)))
