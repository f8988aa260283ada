"""Names the skills in the prompt, checks one that is saved, and reports those that are broken."""

from pathlib import Path

from agentd.loop.core import Core
from agentd.loop.feature import Feature, TurnHooks
from agentd.loop.scope import Scope
from agentd.loop.tools import ToolContext
from agentd.skills.service import SkillService
from agentd.skills.tools import tools

INTRO = "Before a job that one of these fits, read it with `skill`. Its [mark] changes when it is edited."


class ReviewOnSave(TurnHooks):
    def __init__(self, skills: SkillService) -> None:
        self.skills = skills

    def after_save(self, context: ToolContext, path: Path) -> str | None:
        return self.skills.review(path)


def feature(core: Core, skills: SkillService) -> Feature:
    def section(scope: Scope) -> str:
        return f"{INTRO}\n{skills.catalog().listing}" if core.features.tools.find(scope, "skill") else ""

    return Feature(
        tools=tools(skills), sections={"Skills": section}, hooks=ReviewOnSave(skills), problems=skills.problems
    )
