"""The `skill` tool."""

from functools import partial
from typing import Any

from agentd.loop.tools import Arguments, Tool, ToolContext
from agentd.skills import manual
from agentd.skills.catalog import MAX_DESCRIPTION_LENGTH, line_for
from agentd.skills.service import SkillService

MAX_FOUND = 15
MAX_LENGTH = 200_000  # about 50,000 tokens, which leaves room for the conversation


class ReadSkill(Arguments):
    """Read a skill by `name`, or search all skills with a `query`."""

    name: str = ""
    query: str = ""


def tools(skills: SkillService) -> list[Tool[Any]]:
    # The catalog holds only bundled skills and standing files: it follows no links.
    return [Tool("skill", ReadSkill, partial(skill, skills), "read", trusted=True, max_result_length=MAX_LENGTH)]


def skill(skills: SkillService, context: ToolContext, arguments: ReadSkill) -> str:
    catalog = skills.catalog()
    if arguments.name.lower().startswith(f"{manual.NAME}/"):
        return manual.page(arguments.name.partition("/")[2])
    if arguments.name:
        wanted = catalog.find(arguments.name)
        if wanted.bundled and wanted.name == manual.NAME:
            return f"{skills.body(wanted)}\n\n{manual.contents()}"
        return f"[{wanted.path}: its paths start in that folder]\n{skills.body(wanted)}"
    found = catalog.search(arguments.query)
    if not arguments.query.strip():
        return ", ".join(skill.name for skill in found)
    lines = [line_for(skill, MAX_DESCRIPTION_LENGTH) for skill in found[:MAX_FOUND]]
    if len(found) > MAX_FOUND:
        lines.append(f"{len(found) - MAX_FOUND} more match less well.")
    # Mail and calendars have no tools before they are connected, and only the manual says how.
    lines += manual.contents(arguments.query).splitlines()
    return "\n".join(lines) or "No skill matches. With no arguments, this lists every name. `manual` covers agentd."
