"""The tools for files and commands, and the history of functions, skills and memory."""

from functools import partial

from agentd.durable import Context
from agentd.loop.core import Core
from agentd.loop.feature import Command, Daemon, Feature, PeriodicTask
from agentd.loop.scope import Ending
from agentd.safety.history import History
from agentd.workbench import files, hints, sandbox_commands, search, send, shell
from agentd.workbench.accept import accept
from agentd.workbench.history import RESCAN_SECONDS, SHARED_RESCAN_SECONDS, HistoryRecorder
from agentd.workbench.runner import CommandRunner


class Hooks(HistoryRecorder):
    """Also ends a chat's spare sandbox with its turn."""

    def __init__(self, core: Core) -> None:
        super().__init__(History(core.home), SHARED_RESCAN_SECONDS if core.settings.redis_url else RESCAN_SECONDS)
        self.spares = core.sandbox.spares

    def on_close(self, ctx: Context, ending: Ending) -> None:
        self.spares.discard(ending.scope.chat)


def feature(core: Core, runner: CommandRunner) -> Feature:
    recorder = Hooks(core)
    return Feature(
        tools=[
            *files.FileTools(core.policy, core.outputs, core.features).tools(),
            *search.SearchTools(core.policy, core.secrets).tools(),
            *shell.ShellTools(runner, core.policy, core.sandbox, core.secrets, core.chats).tools(),
            *send.ChatTools(core.policy, core.outputs, core.chats).tools(),
        ],
        commands=[
            Command(
                "accept",
                "Review changes that were set aside, or apply one: /accept [ID]",
                partial(accept, core.sandbox, core.secrets),
            ),
            Command(
                "preview",
                "Open a server that a command started in your own browser: /preview PORT",
                lambda command: sandbox_commands.preview(core.sandbox, command.conversation, command.argument.strip()),
            ),
            Command(
                "packages",
                "Show the size of what commands installed, or remove it: /packages [clear]",
                lambda command: sandbox_commands.packages(core.sandbox, command.argument.strip()),
            ),
        ],
        sections={"Repositories": partial(hints.instructions_section, core.policy)},
        details=partial(sandbox_commands.details, core.sandbox),
        periodic_tasks=[PeriodicTask(3600, core.sandbox.homes.size)],
        hooks=recorder,
        daemons=[Daemon("gateway", recorder.watch)],
        problems=lambda: [recorder.trouble],
    )
