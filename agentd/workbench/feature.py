"""The tools for files, commands and the web, and the history of the standing files."""

from agentd.loop.core import Core
from agentd.loop.feature import Daemon, Feature
from agentd.safety.history import History
from agentd.workbench import files, search, send, shell, web
from agentd.workbench.history import RESCAN_SECONDS, SHARED_RESCAN_SECONDS, HistoryRecorder


def feature(core: Core) -> Feature:
    recorder = HistoryRecorder(History(core.home), SHARED_RESCAN_SECONDS if core.settings.redis_url else RESCAN_SECONDS)
    return Feature(
        tools=[*files.tools(core), *search.tools(core), *shell.tools(core), *web.tools(core), *send.tools(core)],
        hooks=recorder,
        daemons=[Daemon("gateway", recorder.watch)],
        problems=lambda: [recorder.trouble],
    )
