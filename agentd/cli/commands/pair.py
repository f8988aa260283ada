from typing import Annotated

import typer

from agentd.cli.output import AsJson, say, table
from agentd.storage.home import Home


def register(cli: typer.Typer) -> None:
    cli.command()(pair)


def pair(
    code: Annotated[str | None, typer.Argument(help="The code that the bot sent you.")] = None,
    remove: Annotated[str | None, typer.Option(metavar="ID", help="Shut out an account or a group.")] = None,
    as_json: AsJson = False,
) -> None:
    """Make a chat account yours. Without a code, list accounts and groups."""
    from agentd.service.build import connect

    channels = connect(Home.find()).channels
    if remove:
        channels.remove(remove)
        say(f"Removed {remove}.")
    elif code:
        pairing = channels.pair(code)
        say(f"Paired {pairing.name} ({pairing.account}), who now has all your rights.")
    else:
        # No codes are shown: only the one in your own chat proves that the account is yours.
        rows = [(account, "owner", name) for account, name in channels.owners().items()]
        rows += [
            (id, "group with memory" if kind == "private" else "group", "") for id, kind in channels.groups().items()
        ]
        rows += [(each.account, "has a code", each.name) for each in channels.pending()]
        listed = [dict(zip(("id", "standing", "name"), row, strict=True)) for row in rows]
        table(listed, as_json, empty="Nobody is paired. Write to the bot to get a code.")
