from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from agentd.cli.groups import add_group
from agentd.cli.output import AsJson, dump, moment, note, record, say, table
from agentd.storage.home import Home

if TYPE_CHECKING:
    from agentd.skills.service import SkillService

Name = Annotated[str, typer.Argument(metavar="NAME", help="A skill's name.")]


def register(cli: typer.Typer) -> None:
    help = "List, show, add and remove skills."
    add_group(cli, "skills", help, list_skills, show, add, remove, history, rollback)


def list_skills(
    context: typer.Context,
    search: Annotated[str, typer.Option(help="Only those that match these words.")] = "",
    as_json: AsJson = False,
) -> None:
    """List the skills, broken ones too."""
    if not context.invoked_subcommand:
        table(_skills().rows(search), as_json, ("name", "source", "description"), empty="No skill matches.")


def show(name: Name, as_json: AsJson = False) -> None:
    """Show a skill's instructions."""
    fields = _skills().show(name)
    if as_json:
        dump(fields)
        return
    body = fields.pop("body")
    record(fields)
    say(f"\n{body}")


def add(
    source: Annotated[str, typer.Argument(metavar="PATH_OR_GIT_URL", help="One skill, or a collection of them.")],
    only: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this one. It may repeat.")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace a skill of the same name.")] = False,
) -> None:
    """Copy skills into the workspace. The agent follows them as it would you, so read them first."""
    added, skipped = _skills().add(source, only or (), replace)
    for skill in added:
        say(f"Added {skill.name}.")
    for reason in skipped:
        note(reason)


def remove(name: Name) -> None:
    """Delete a skill."""
    entry = _skills().remove(name)
    say(f"Removed {entry.name}. `agentd skills rollback {entry.name}` brings it back.")


def history(
    name: Name, limit: Annotated[int, typer.Option(min=1, help="At most this many.")] = 20, as_json: AsJson = False
) -> None:
    """List a skill's versions, and the run that made each."""
    rows = [asdict(revision) for revision in _skills().versions(name, limit)]
    table(rows if as_json else [row | {"at": moment(row["at"])} for row in rows], as_json)


def rollback(
    name: Name, version: Annotated[str | None, typer.Argument(help="From `history`; the one before if unset.")] = None
) -> None:
    """Put back an earlier version of a skill, or one that was removed."""
    say(f"{name} is back at version {_skills().rollback(name, version)}.")


def _skills() -> "SkillService":
    from agentd.skills.service import SkillService

    home = Home.find()
    home.create()
    return SkillService(home)
