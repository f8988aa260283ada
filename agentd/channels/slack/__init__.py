"""Slack's declaration."""

from pathlib import Path

from agentd.channels.spec import ChannelSettings, ChannelSpec, Setup
from agentd.storage.config import Names, secret, setting

INSTRUCTIONS = f"""\
At https://api.slack.com/apps, create an app from this YAML manifest:

{Path(__file__).with_name("manifest.yaml").read_text(encoding="utf-8")}
Install it to your workspace. Under Basic Information, add an app-level token with connections:write."""


class SlackSettings(ChannelSettings):
    bot_token: str | None = secret("The bot token; Slack is off without one")
    app_token: str | None = secret("The app-level token for Socket Mode")
    owners: Names = setting([], "The owner's Slack user ids")
    api_url: str = setting("https://slack.com/api/", "The Web API server")

    def is_on(self) -> bool:
        return bool(self.bot_token)


def _check(settings: SlackSettings) -> str:
    SPEC.install()
    from agentd.channels.slack.adapter import check_tokens

    return check_tokens(settings)


SPEC = ChannelSpec(
    name="slack",
    adapter="agentd.channels.slack.adapter:Slack",
    settings=SlackSettings,
    setup=Setup(INSTRUCTIONS, {"bot_token": "Bot token, xoxb-…", "app_token": "App token, xapp-…"}, _check),
    extra="slack",
)
