"""Discord's declaration."""

from agentd.channels.spec import ChannelSettings, ChannelSpec, Setup
from agentd.storage.config import Names, secret, setting

INSTRUCTIONS = """\
At https://discord.com/developers/applications, create an application. On its Bot page, switch on
Message Content Intent, then press Reset Token."""


class DiscordSettings(ChannelSettings):
    token: str | None = secret("The bot's token; Discord is off without one")
    owners: Names = setting([], "The owner's Discord user ids")
    api_url: str = setting("https://discord.com/api/v10", "The API server, which names the gateway")

    def is_on(self) -> bool:
        return bool(self.token)


def _check(settings: DiscordSettings) -> str:
    SPEC.install()
    from agentd.channels.discord.client import check_token

    return check_token(settings)


SPEC = ChannelSpec(
    name="discord",
    adapter="agentd.channels.discord.adapter:Discord",
    settings=DiscordSettings,
    setup=Setup(INSTRUCTIONS, {"token": "The token"}, _check),
    extra="discord",
)
