"""Telegram's declaration."""

from agentd.channels.spec import ChannelSettings, ChannelSpec, Setup
from agentd.storage.config import Names, secret, setting


class TelegramSettings(ChannelSettings):
    token: str | None = secret("The bot's token; Telegram is off without one")
    owners: Names = setting([], "The owner's Telegram user ids")
    api_url: str = setting("https://api.telegram.org", "The Bot API server")

    def is_on(self) -> bool:
        return bool(self.token)


def _check(settings: TelegramSettings) -> str:
    from agentd.channels.telegram.adapter import check_token

    return check_token(settings)


SPEC = ChannelSpec(
    name="telegram",
    adapter="agentd.channels.telegram.adapter:Telegram",
    settings=TelegramSettings,
    setup=Setup("In Telegram, send /newbot to @BotFather, which gives you a token.", {"token": "The token"}, _check),
)
