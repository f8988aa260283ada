"""Asks for the API key of the chosen model."""

import os

import typer

from agentd.cli.output import note
from agentd.cli.sign_in import sign_in
from agentd.errors import UserError
from agentd.llm.clients import key_for
from agentd.safety.oauth.service import SignIns
from agentd.safety.secrets import Secrets
from agentd.service import build
from agentd.storage.home import Home
from agentd.storage.providers import provider_of


def run(home: Home, interactive: bool) -> None:
    settings = build.load_settings(home)
    provider, secrets = provider_of(settings.model), Secrets(home)
    if provider.sign_in and interactive and not SignIns(home).since(provider.sign_in):
        try:
            sign_in(SignIns(home), provider.sign_in)
        except (UserError, ConnectionError) as error:  # the rest of setup is still worth doing
            note(str(error))
    if not provider.needs_key:
        return
    name = next(filter(secrets.get, provider.key_names), provider.key)
    if interactive and provider.keys_page and not secrets.get(name):
        note(f"{provider.title} gives out keys at {provider.keys_page}.")
    if key := os.environ.get(name):
        note(f"Using {name} from the environment.")
        # A daemon that was started elsewhere, or at boot, does not see this environment.
        if interactive and typer.confirm(f"Save it in {home.secrets} too?", default=True, err=True):
            secrets.set(name, key)
    elif interactive and (key := _ask(name, "keeps the saved one" if secrets.get(name) else "skips this")):
        secrets.set(name, key)
        note(f"Saved in {home.secrets}, which only you can read.")
    elif not key_for(settings.model, settings, secrets.get):
        note(f"There is no {name} yet, so messages will wait. To add it, run `agentd setup` in a terminal.")


def _ask(name: str, enter: str) -> str:
    while True:
        answer = typer.prompt(f"{name} (hidden; Enter {enter})", "", hide_input=True, show_default=False, err=True)
        key: str = answer.strip().removeprefix("export ").removeprefix(f"{name}=").strip("\"'")
        if key.isascii() and key.isprintable() and " " not in key:
            return key
        note("That has spaces or unusual characters, which no key has. Paste the key alone.")
