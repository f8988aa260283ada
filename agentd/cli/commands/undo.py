from typing import Annotated

import typer

from agentd.cli.output import AsJson, dump, moment, say, table
from agentd.storage.home import Home


def register(cli: typer.Typer) -> None:
    cli.command()(undo)


def undo(
    turn: Annotated[str | None, typer.Argument(help="A turn's id, or `list`. The latest turn by default.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Also take back what would be held.")] = False,
    as_json: AsJson = False,
) -> None:
    """Take back a turn's file changes, or list the turns that made any."""
    from agentd.service.build import connect
    from agentd.workbench.undo import wording

    service = connect(Home.find()).undo
    if turn != "list":
        report = service.undo(turn, everything=everything)
        if as_json:
            dump(report.model_dump())
        else:
            say(wording.for_owner(report, "agentd undo", "--all"))
    elif as_json:
        dump([each.model_dump() for each in service.turns(files=1000)])
    else:
        rows = [
            {"id": each.id, "at": moment(each.at), "chat": each.chat, "turn": each.title}
            | {"changes": wording.summary(each), "undone": "yes" if each.undone_by else ""}
            for each in service.turns()
        ]
        table(rows, empty="No turn has changed a file lately.")
