"""Connects Telegram and Slack, and checks their tokens."""

import asyncio
import os
from collections.abc import Callable
from importlib.resources import files

import typer

from agentd.cli.daemon import is_running
from agentd.cli.output import note
from agentd.errors import UserError
from agentd.storage import config
from agentd.storage.config import Settings
from agentd.storage.home import Home

PAIRING = "Once agentd runs, write to the bot. It answers with a code for `agentd pair`."


def run(home: Home, interactive: bool) -> None:
    settings = config.load(home)
    if token := settings.telegram.token:
        _works(check_telegram, settings, token)
    if token := settings.slack.bot_token:
        _works(check_slack, settings, token, settings.slack.app_token or "")
    while interactive and (choice := _ask("Connect a chat app? Type telegram or slack (Enter skips this)").lower()):
        if choice == "telegram":
            note("In Telegram, send /newbot to @BotFather, which gives you a token.")
            _connect(home, check_telegram, {"telegram.token": "The token"})
        elif choice == "slack":
            note("At https://api.slack.com/apps, create an app from this YAML manifest:\n")
            note(files("agentd.channels").joinpath("slack_manifest.yaml").read_text())
            note(
                "Install it to your workspace. Under Basic Information, add an app-level token with connections:write."
            )
            _connect(
                home, check_slack, {"slack.bot_token": "Bot token, xoxb-…", "slack.app_token": "App token, xapp-…"}
            )


def _ask(question: str, hidden: bool = False) -> str:
    return str(typer.prompt(question, "", hide_input=hidden, show_default=False, err=True)).strip().strip("\"'")


def _connect(home: Home, check: Callable[..., str], questions: dict[str, str]) -> None:
    while True:
        tokens = {}
        for key, question in questions.items():
            tokens[key] = _ask(f"{question} (hidden; Enter skips this)", hidden=True)
            if not tokens[key]:
                return
        if _works(check, config.load(home), *tokens.values()):
            break
    config.save(home, tokens)
    for variable in filter(os.environ.get, map(config.variable, tokens)):
        note(f"{variable} is set, and wins over what was saved.")
    note(f"Saved. {'Restart agentd: `agentd stop`, then `agentd`. ' * is_running(home)}{PAIRING}")


def _works(check: Callable[..., str], settings: Settings, *tokens: str) -> bool:
    try:
        if not all(token.isascii() and token.isprintable() and " " not in token for token in tokens):
            raise UserError("That has spaces or unusual characters, which no token has. Paste the token alone.")
        note(check(settings, *tokens))
    except UserError as problem:
        note(str(problem))
        return False
    return True


def check_telegram(settings: Settings, token: str) -> str:
    from agentd.channels.telegram.adapter import bot_for, diagnose

    async def check() -> str:
        async with bot_for(token, settings.telegram.api_url) as bot:
            hint = " For mentions to reach it in groups, turn its privacy off: send /setprivacy to @BotFather."
            return f"Telegram: the bot is {bot.link}{'' if bot.can_read_all_group_messages else hint}"

    try:
        return asyncio.run(check())
    except Exception as error:
        raise diagnose(error) from None


def check_slack(settings: Settings, bot_token: str, app_token: str) -> str:
    from agentd.channels.slack.adapter import client_for, diagnose

    if not (bot_token.startswith("xoxb-") and app_token.startswith("xapp-")):
        raise UserError("Slack needs a bot token that starts with xoxb- and an app token that starts with xapp-.")
    client = client_for(bot_token, settings.slack.api_url)
    try:
        bot = client.auth_test()
        client.apps_connections_open(app_token=app_token)
    except Exception as error:
        raise diagnose(error) from None
    return f"Slack: the bot is @{bot['user']} in {bot['team']}."
