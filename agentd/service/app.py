"""One agentd, as the command line and the web see it."""

from dataclasses import dataclass

from agentd.channels.service import ChannelService
from agentd.control.settings import SettingsService
from agentd.goals.service import GoalService
from agentd.loop.core import Core
from agentd.mcp.service import McpService
from agentd.memory.service import MemoryService
from agentd.reminders.service import ReminderService
from agentd.service.runs import RunService
from agentd.sidecar.service import FunctionService
from agentd.skills.service import SkillService
from agentd.workbench.undo.service import UndoService


@dataclass(frozen=True, kw_only=True)
class App(Core):
    """The core, and the service of each feature that a front end calls."""

    token: str
    channels: ChannelService
    configuration: SettingsService
    functions: FunctionService
    goals: GoalService
    mcp: McpService
    memory: MemoryService
    reminders: ReminderService
    runs: RunService
    skills: SkillService
    undo: UndoService
