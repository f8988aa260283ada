"""Looking things up, /set, /secret and the welcome."""

from functools import partial

from agentd.control.commands import ControlCommands
from agentd.control.lookups import lookups
from agentd.control.scrubbing import Scrubber
from agentd.control.settings import SettingsService
from agentd.control.store import ControlStore
from agentd.control.tools import ControlTools
from agentd.control.turns import ControlTurns, folders_section
from agentd.loop.core import Core
from agentd.loop.feature import Feature, PeriodicTask


def feature(core: Core, settings: SettingsService) -> Feature:
    store = ControlStore(core.engine)
    scrubber = Scrubber(core, store)
    return Feature(
        tools=ControlTools(core, settings).all(),
        commands=ControlCommands(core, settings, scrubber).all(),
        sections={"Opened folders": partial(folders_section, core)},
        lookups=lookups(core, settings),
        hooks=ControlTurns(core, settings, store),
        periodic_tasks=[PeriodicTask(5, scrubber.check)],
    )
