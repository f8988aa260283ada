"""The tools for files and commands, and the history of functions, skills and memory."""

from functools import partial

from agentd.loop.core import Core
from agentd.loop.feature import Command, Daemon, Feature
from agentd.safety.history import History
from agentd.workbench import files, search, send, shell
from agentd.workbench.accept import accept
from agentd.workbench.history import RESCAN_SECONDS, SHARED_RESCAN_SECONDS, HistoryRecorder
from agentd.workbench.runner import CommandRunner


def feature(core: Core, runner: CommandRunner) -> Feature:
    recorder = HistoryRecorder(History(core.home), SHARED_RESCAN_SECONDS if core.settings.redis_url else RESCAN_SECONDS)
    return Feature(
        tools=[
            *files.FileTools(core.policy, core.outputs, core.features).tools(),
            *search.SearchTools(core.policy, core.secrets).tools(),
            *shell.ShellTools(runner, core.policy, core.sandbox, core.secrets).tools(),
            *send.ChatTools(core.policy, core.outputs, core.chats).tools(),
        ],
        commands=[
            Command(
                "accept",
                "Review changes that were set aside, or apply one: /accept [ID]",
                partial(accept, core.sandbox.guard.changes, core.secrets),
            )
        ],
        hooks=recorder,
        daemons=[Daemon("gateway", recorder.watch)],
        problems=lambda: [recorder.trouble],
    )
