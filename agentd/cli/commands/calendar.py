from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Annotated
from urllib.parse import unquote, urlsplit

import typer

from agentd.cli.groups import add_group
from agentd.cli.output import AsJson, note, say, table
from agentd.cli.passwords import read_hidden
from agentd.errors import UserError
from agentd.storage.home import Home

if TYPE_CHECKING:
    from agentd.calendars.accounts import Accounts
    from agentd.calendars.models import Account

ADDRESS = "A CalDAV server, an ICS address, or icloud, fastmail or google. Leave it out to type or pipe it in."
NEEDS_USER = "For a CalDAV account, add --user NAME."
NEEDS_CLIENT = (
    "Google needs --user ADDRESS, and the --client-id of an OAuth client of your own: see docs/calendars.md. "
    "To only read, add the calendar's secret address in iCal format instead."
)


def register(cli: typer.Typer) -> None:
    help = "Add, list and remove calendars."
    add_group(cli, "calendar", help, list_accounts, add, remove)


def list_accounts(context: typer.Context, as_json: AsJson = False) -> None:
    """List the accounts, never their passwords or secret addresses."""
    if context.invoked_subcommand:
        return
    rows = [
        {"name": each.name, "kind": each.kind, "user": each.user, "url": each.url, "read_only": each.read_only}
        for each in _accounts().store.file.load()
    ]
    table(rows, as_json, empty="No calendars. `agentd calendar add` adds one.")


def add(
    url: Annotated[str, typer.Argument(metavar="[URL]", help=ADDRESS, show_default=False)] = "",
    user: Annotated[str, typer.Option("--user", "--username", help="For CalDAV. Type or pipe in the password.")] = "",
    name: Annotated[str, typer.Option(help="What to call it. An account of that name is replaced.")] = "",
    read_only: Annotated[bool, typer.Option("--read-only", help="Never change its events.")] = False,
    client_id: Annotated[str, typer.Option(help="Of your own Google OAuth client. Type or pipe in its secret.")] = "",
) -> None:
    """Add a CalDAV account or an ICS address. A running daemon takes it up by itself."""
    accounts, url = _accounts(), url.strip() or read_hidden("Address")
    try:
        parts = urlsplit(url)
        if parts.username:
            url, user = url.replace(f"{parts.netloc.rpartition('@')[0]}@", "", 1), user or unquote(parts.username)
        account = accounts.draft(url, user, name, read_only)
    except ValueError:
        raise UserError("That is not an address. Copy it again from your provider.") from None
    password = ""
    signed_in: AbstractContextManager[None] = nullcontext()
    if account.kind == "google":
        signed_in = _sign_in(accounts, account, client_id)
    elif user:
        password = unquote(parts.password or "") or read_hidden("Password", "an app password, at most providers")
    elif url.lower() in ("icloud", "fastmail"):
        raise UserError(NEEDS_USER)
    try:
        with signed_in:
            calendars = accounts.add(account, password)
    except ConnectionError as error:
        raise UserError(str(error)) from None
    except UserError as error:
        raise UserError(str(error) if user else f"{error} {NEEDS_USER}") from None
    names = ", ".join(each.name if each.writable else f"{each.name} (read-only)" for each in calendars)
    say(f"Added {account.name}: {names or 'no calendars yet'}.")
    if first := next((calendar for calendar in calendars if calendar.writable), None):
        note(f"A new event in this account goes to {first.name}, unless you name another calendar.")


def remove(name: Annotated[str, typer.Argument(help="As `agentd calendar list` shows it.")]) -> None:
    """Forget an account and its password. Its events stay on the server."""
    _accounts().remove(name)
    say(f"Removed {name}.")


def _sign_in(accounts: "Accounts", account: "Account", client_id: str) -> AbstractContextManager[None]:
    from agentd.cli.sign_in import adding_account
    from agentd.safety.oauth import presets

    if not (account.user and client_id):
        raise UserError(NEEDS_CLIENT)
    client = presets.google(client_id, read_hidden("Client secret"), presets.GOOGLE_CALENDAR, account.user)
    return adding_account(accounts.sign_ins, account.sign_in, client)


def _accounts() -> "Accounts":
    from agentd.calendars.accounts import Accounts
    from agentd.safety.secrets import Secrets

    home = Home.find()
    home.create()
    return Accounts(home, Secrets(home))
