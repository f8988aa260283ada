"""The memory's tools, runs, prompt section and heartbeat."""

from functools import partial

from agentd.durable import Handler
from agentd.loop.core import Core
from agentd.loop.feature import Feature, PeriodicTask
from agentd.loop.views import RunView
from agentd.memory.forgetting import Forgetting
from agentd.memory.models import DISTILLATION, NOTING, OFFER
from agentd.memory.runs import MemoryHooks, noting, offer
from agentd.memory.service import MemoryService
from agentd.memory.tools import tools


def feature(core: Core, memory: MemoryService) -> Feature:
    every, forgetting = core.settings.heartbeat.every, Forgetting(memory)
    return Feature(
        tools=[*tools(memory, core.feed), forgetting.tool()],
        commands=[forgetting.command()],
        runs=[
            Handler(DISTILLATION, memory.distiller.run),
            Handler(NOTING, partial(noting, memory, core.policy)),
            Handler(OFFER, partial(offer, memory, core.policy)),
        ],
        views=[RunView(DISTILLATION, "Memory update")],
        sections={"Recent notes": lambda scope: memory.backlog.section() if scope.private else ""},
        hooks=MemoryHooks(memory, core.transcripts),
        periodic_tasks=[
            PeriodicTask(every, task) for task in (memory.heartbeat, memory.index.update, memory.offer_notes)
        ],
        erase=memory.erase,
        problems=memory.problems,
    )
