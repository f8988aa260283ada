"""Names the skills in the prompt, checks one that is saved, and reports those that are broken."""

from agentd.loop.core import App
from agentd.loop.scope import Scope
from agentd.skills.tools import skills_of

INTRO = "Before a job that one of these fits, read it with `skill`. Its [mark] changes when it is edited."
MAX_NAMED = 20


def install(app: App) -> None:
    skills = app.part(skills_of)

    def section(scope: Scope) -> str:
        return f"{INTRO}\n{skills.catalog().listing}" if app.tools.find(scope, "skill") else ""

    def problems() -> list[str]:
        found = [f"The skill {entry.name} does not load. {why}" for entry, why in skills.catalog().broken.items()]
        more = f"{len(found) - MAX_NAMED} more skills do not load: see `agentd skills list`."
        return found if len(found) <= MAX_NAMED else [*found[:MAX_NAMED], more]

    app.hooks.sections["Skills"] = section
    app.on_saved.append(lambda use, path: skills.review(path))
    app.problems.append(problems)
