"""What features are built on."""

from dataclasses import dataclass

from agentd.durable import Engine
from agentd.llm.models import Models
from agentd.loop.agent import Agent
from agentd.loop.epochs import Epochs
from agentd.loop.feature import Features
from agentd.loop.live import Live
from agentd.loop.outputs import Outputs
from agentd.loop.store.chats import Chats
from agentd.loop.store.feed import Feed
from agentd.loop.store.transcripts import Transcripts
from agentd.loop.turns import Turns
from agentd.safety.policy import Policy
from agentd.safety.sandbox import Sandbox
from agentd.safety.secrets import Secrets
from agentd.storage.config import Settings
from agentd.storage.home import Home


@dataclass(frozen=True, kw_only=True)
class Core:
    """The layers below the features, as `build()` put them together. No feature adds to it."""

    home: Home
    settings: Settings
    secrets: Secrets
    engine: Engine
    policy: Policy
    sandbox: Sandbox
    models: Models
    outputs: Outputs
    feed: Feed
    live: Live
    chats: Chats
    transcripts: Transcripts
    epochs: Epochs
    agent: Agent
    turns: Turns
    features: Features
