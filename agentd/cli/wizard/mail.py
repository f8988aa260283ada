"""Offers to add a mail account, if there is none."""

import typer

from agentd.cli.commands.mail import add
from agentd.cli.output import note
from agentd.errors import UserError
from agentd.mail.store import AccountFile
from agentd.storage.home import Home


def run(home: Home, interactive: bool) -> None:
    while interactive and not AccountFile(home).all():
        question = "Connect your mail? Type its address (Enter skips this)"
        if not (address := typer.prompt(question, "", show_default=False, err=True).strip()):
            return
        try:
            add(address, read_only=not typer.confirm("May it also send and file mail? Sending asks", True, err=True))
        except UserError as error:
            note(str(error))
