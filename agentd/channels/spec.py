"""How a channel is declared. A declaration is loaded even while its channel is off, so it imports no SDK."""

import pkgutil
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from agentd.storage import extras
from agentd.storage.config import Names, Section, Settings, setting


class ChannelSettings(Section):
    """A channel's table in `config.toml`. Declare tokens with `secret`, which keeps them out of logs and backups."""

    owners: Names = setting([], "The owner's user ids")

    @abstractmethod
    def is_on(self) -> bool: ...


S = TypeVar("S", bound=ChannelSettings)


@dataclass(frozen=True)
class Setup(Generic[S]):
    """The channel's step in `agentd setup`."""

    instructions: str
    prompts: Mapping[str, str]  # the question for each token, by the name of its setting
    check: Callable[[S], str]  # tries the tokens, and describes the bot or raises `UserError`


@dataclass(frozen=True)
class ChannelSpec(Generic[S]):
    name: str  # of its settings table, and the prefix of its routes
    adapter: str  # its `Channel` subclass, as `module:Class`. Only a gateway imports it, and only if the channel is on.
    settings: type[S]
    setup: Setup[S] | None = None
    extra: str | None = None  # the optional extra that holds its library, installed on first need

    def install(self) -> None:
        if self.extra:
            extras.ensure(self.extra)

    def load(self) -> Any:
        """The adapter's class."""
        self.install()
        return pkgutil.resolve_name(self.adapter)

    def settings_in(self, settings: Settings) -> S:
        return getattr(settings, self.name, None) or self.settings()
