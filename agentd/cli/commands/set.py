from typing import Annotated

import typer

from agentd.cli.output import AsJson, dump, say, table
from agentd.storage.home import Home


def register(cli: typer.Typer) -> None:
    cli.command("set")(set_setting)


def set_setting(
    key: Annotated[str | None, typer.Argument(help="Such as timezone or budget.daily_dollars.")] = None,
    value: Annotated[str | None, typer.Argument(help="The new value, or `default`.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the settings, show one, or change one. A running daemon applies the change by itself."""
    from agentd.control.settings import SettingsService
    from agentd.service import build

    home = Home.find()
    settings = SettingsService(home, build.load_settings(home))
    if key is None:
        table(settings.rows(), as_json)
    elif value is not None:
        home.create()
        say(settings.set(key, value, in_chat=False))
    elif as_json:
        dump({"key": settings.find(key), "value": settings.value(key)})
    else:
        say(settings.value(key))
