from typing import TYPE_CHECKING, Annotated

import typer

from agentd.cli.groups import add_group
from agentd.cli.output import AsJson, note, say, table
from agentd.cli.passwords import read_hidden
from agentd.errors import UserError
from agentd.storage.home import Home

if TYPE_CHECKING:
    from agentd.mail.service import Accounts
    from agentd.safety.oauth.models import Client

Address = Annotated[str, typer.Argument(metavar="ADDRESS", help="Such as ada@example.com.")]


def register(cli: typer.Typer) -> None:
    help = "Add, list and remove mail accounts."
    add_group(cli, "mail", help, list_accounts, add, remove)


def list_accounts(context: typer.Context, as_json: AsJson = False) -> None:
    """List the accounts. `agentd status` says if one is failing."""
    if not context.invoked_subcommand:
        rows = [
            account.model_dump(include={"address", "imap", "smtp"})
            | {"access": "full" if account.smtp else "read-only", "sign_in": account.oauth or "password"}
            for account in _accounts().all()
        ]
        table(rows, as_json, empty="No mail account. Add one with `agentd mail add ADDRESS`.")


def add(
    address: Address,
    imap: Annotated[str | None, typer.Option(metavar="URL", help="imaps://HOST, or imap://HOST for STARTTLS.")] = None,
    smtp: Annotated[str | None, typer.Option(metavar="URL", help="smtps://HOST, or smtp://HOST for STARTTLS.")] = None,
    user: Annotated[str | None, typer.Option(help="The name to sign in with, if it is not the address.")] = None,
    name: Annotated[str | None, typer.Option(help="Your name, as recipients see it.")] = None,
    read_only: Annotated[bool, typer.Option("--read-only", help="Never send, move or mark anything.")] = False,
    client_id: Annotated[str | None, typer.Option(help="Sign in to Gmail or Outlook with this OAuth client.")] = None,
) -> None:
    """Add an account, or sign in to it again. Type the password at the prompt, or pipe it in."""
    from agentd.cli.sign_in import adding_account, sign_in
    from agentd.mail import providers
    from agentd.mail.messages import one_line
    from agentd.safety.recipients import mail_address

    accounts = _accounts()
    account = accounts.draft(mail_address(address), imap, smtp, read_only)
    account = account.model_copy(update={"user": user or account.user, "name": one_line(name or account.name)})
    provider = providers.by_server(account.imap)
    note(f"Signing in to {' and '.join(filter(None, [account.imap, account.smtp]))} as {account.user}.")
    oauth = provider.oauth if provider else None
    if oauth and oauth == account.oauth and not client_id:  # it keeps its client, and its sign-in if that works
        if not accounts.sign_ins.since(account.sign_in):
            sign_in(accounts.sign_ins, account.sign_in)
        accounts.add(account)
    elif client_id or (provider and oauth and not provider.app_passwords):
        with adding_account(accounts.sign_ins, account.sign_in, _client(oauth, client_id, account.address)):
            accounts.add(account.model_copy(update={"oauth": oauth}))
    else:
        if provider:
            note(f"It needs an app password, which you make at {provider.app_passwords}")
        accounts.add(account.model_copy(update={"oauth": None}), read_hidden("Password"))
    note(f"Added {account.address}{'' if account.smtp else ', read-only'}. Try: agentd ask 'What is new in my mail?'")


def remove(address: Address) -> None:
    """Forget an account and its password. Its mail stays on the server."""
    _accounts().remove(address)
    say(f"Removed {address}.")


def _client(provider: str | None, client_id: str | None, address: str) -> "Client":
    from agentd.safety.oauth import presets

    if not provider:
        raise UserError("Only Gmail and Outlook sign in with OAuth. Leave out --client-id.")
    if not client_id:
        how = f"`agentd mail add {address} --client-id ID`. docs/mail.md says how to get one"
        raise UserError(f"Outlook takes no password, only OAuth with a client id of your own. Run {how}.")
    if provider == "google":
        return presets.google(client_id, read_hidden("Client secret"), presets.GOOGLE_MAIL, address)
    return presets.microsoft(client_id, presets.MICROSOFT_MAIL, address)


def _accounts() -> "Accounts":
    from agentd.mail.service import Accounts
    from agentd.safety.secrets import Secrets

    home = Home.find()
    home.create()
    return Accounts(home, Secrets(home))
