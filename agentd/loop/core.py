"""The parts of one agentd, put together. Each feature adds to it in its `install(app)`."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from secrets import token_hex
from typing import Any, Literal, TypeVar, cast

from redis import Redis

from agentd.durable import Batch, Context, Engine, Kind
from agentd.durable.runner import Handler
from agentd.llm.models import Models
from agentd.loop.acting import Actor
from agentd.loop.agent import Agent
from agentd.loop.chats import Chats
from agentd.loop.epochs import Epochs
from agentd.loop.feed import Feed
from agentd.loop.outputs import Outputs
from agentd.loop.scope import Hooks
from agentd.loop.thinking import Thinker
from agentd.loop.tools import Toolbox, ToolContext
from agentd.loop.transcript import Transcripts
from agentd.loop.turns import Turns
from agentd.safety.policy import Policy
from agentd.safety.sandbox import Sandbox
from agentd.safety.secrets import Secrets
from agentd.storage.config import Settings
from agentd.storage.home import Home

Role = Literal["gateway", "worker", "sidecar"]
T = TypeVar("T")


@dataclass(frozen=True)
class CommandContext:
    """A chat command as the owner typed it. What the command changes goes in `tx`, so a redelivery changes nothing."""

    conversation: str
    route: str
    argument: str
    tx: Batch
    position: float | None = None  # these two as in `Incoming`
    as_of: float | None = None


@dataclass(frozen=True)
class Command:
    help: str
    run: Callable[[CommandContext], str]


class App:
    def __init__(self, home: Home, settings: Settings, secrets: Secrets, redis: Redis) -> None:
        self.home = home
        self.settings = settings
        self.secrets = secrets
        self.token = (secrets.get("AGENTD_HTTP__TOKEN") or "").strip() or token_hex(24)  # without one, nobody gets in
        self.engine = Engine(redis, secrets.redact)
        self.policy = Policy(home, settings, self.engine)
        self.sandbox = Sandbox(self.policy)
        self.models = Models(home, settings, self.engine, secrets.get)
        self.outputs = Outputs(home, secrets.redact)
        self.feed = Feed(home, self.engine)
        self.chats = Chats(settings, self.engine, self.feed)
        self.transcripts = Transcripts(home, self.engine)
        self.tools = Toolbox()
        self.hooks = Hooks()
        self.epochs = Epochs(self.transcripts, self.outputs, self.models, self.tools, self.hooks)
        self.actor = Actor(self.tools, self.policy, self.transcripts, self.outputs, self.chats)
        self.agent = Agent(Thinker(self.epochs, self.chats), self.actor, settings.max_steps)
        self.turns = Turns(self.agent, self.chats)

        self.handlers: dict[str, tuple[Kind, Handler]] = {}
        self.commands: dict[str, Command] = {}
        # Started with their role, and again if they raise: coroutines on the gateway's loop, the rest in threads.
        self.services: defaultdict[Role, list[Callable[[], Any]]] = defaultdict(list)
        # Called in the gateway, every so many seconds.
        self.chores: list[tuple[float, Callable[[], object]]] = []
        # Called after `write` or `edit` saved a file, with its real path. What they return is added to the result.
        self.on_saved: list[Callable[[ToolContext, Path], str | None]] = []
        # Held while a run changes files: around a save, with its real path, and around a command, with None.
        self.changing: Callable[[Context, Path | None], AbstractContextManager[None]] = lambda ctx, path: nullcontext()
        # For `status`: what is wrong, what makes the daemon unhealthy, and facts by label.
        self.problems: list[Callable[[], list[str]]] = []
        self.faults: list[Callable[[], list[str]]] = []
        self.details: dict[str, Callable[[], str]] = {}
        self._parts: dict[object, object] = {}

    def handle(self, kind: Kind, handler: Callable[[Context], Any]) -> None:
        self.handlers[kind.name] = kind, handler

    def part(self, make: Callable[["App"], T]) -> T:
        """A feature's one shared object, made on first use."""
        if make not in self._parts:
            self._parts.setdefault(make, make(self))
        return cast(T, self._parts[make])
