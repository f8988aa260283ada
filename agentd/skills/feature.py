"""Names the skills in the prompt, checks one that is saved, and reports those that are broken."""

from pathlib import Path

from agentd.loop.core import Core
from agentd.loop.feature import Feature, TurnHooks
from agentd.loop.scope import Scope
from agentd.loop.tools import ToolContext
from agentd.skills.catalog import Skills
from agentd.skills.tools import skills_of, tools

INTRO = "Before a job that one of these fits, read it with `skill`. Its [mark] changes when it is edited."
MAX_NAMED = 20


class ReviewOnSave(TurnHooks):
    def __init__(self, skills: Skills) -> None:
        self.skills = skills

    def after_save(self, context: ToolContext, path: Path) -> str | None:
        return self.skills.review(path)


def feature(core: Core) -> Feature:
    skills = core.part(skills_of)

    def section(scope: Scope) -> str:
        return f"{INTRO}\n{skills.catalog().listing}" if core.features.tools.find(scope, "skill") else ""

    def problems() -> list[str]:
        found = [f"The skill {entry.name} does not load. {why}" for entry, why in skills.catalog().broken.items()]
        more = f"{len(found) - MAX_NAMED} more skills do not load: see `agentd skills list`."
        return found if len(found) <= MAX_NAMED else [*found[:MAX_NAMED], more]

    return Feature(tools=tools(core), sections={"Skills": section}, hooks=ReviewOnSave(skills), problems=problems)
