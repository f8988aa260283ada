"""The wiring: makes every service and lists every feature. Each role and each command builds the same app."""

from collections.abc import Mapping
from functools import partial
from operator import attrgetter
from secrets import token_hex
from typing import Any
from urllib.parse import unquote, urlsplit

from redis import Redis

from agentd.browser.feature import feature as browser_feature
from agentd.browser.runs import RENDER
from agentd.browser.service import BrowserService
from agentd.calendars.feature import feature as calendars_feature
from agentd.calendars.runs import CALENDAR_READ
from agentd.channels import discord, slack, telegram
from agentd.channels.feature import feature as channels_feature
from agentd.channels.feature import service as channel_service
from agentd.channels.spec import ChannelSpec
from agentd.control.feature import feature as control_feature
from agentd.control.settings import SettingsService
from agentd.durable import Engine
from agentd.durable.schedules import SLOT_HANDLER
from agentd.goals.feature import feature as goals_feature
from agentd.goals.service import GoalService
from agentd.llm.models import Models
from agentd.logins.feature import feature as logins_feature
from agentd.loop import conversations, erasing, outages
from agentd.loop.acting import Actor
from agentd.loop.agent import Agent
from agentd.loop.core import Core
from agentd.loop.epochs import Epochs
from agentd.loop.feature import Feature, Features
from agentd.loop.live import Live
from agentd.loop.outputs import Outputs
from agentd.loop.store.chats import Chats
from agentd.loop.store.feed import Feed
from agentd.loop.store.transcripts import Transcripts
from agentd.loop.thinking import Thinker
from agentd.loop.turns import Turns
from agentd.mail.feature import feature as mail_feature
from agentd.mail.service import Accounts, MailService
from agentd.mcp.feature import feature as mcp_feature
from agentd.mcp.runs import MCP_CALL
from agentd.mcp.service import McpService
from agentd.mcp.sign_in import McpSignIn
from agentd.mcp.store import Servers
from agentd.memory.feature import feature as memory_feature
from agentd.memory.service import MemoryService
from agentd.permissions.feature import feature as permissions_feature
from agentd.permissions.questions import Questions
from agentd.reminders.feature import feature as reminders_feature
from agentd.reminders.service import ReminderService
from agentd.safety.oauth.service import SignIns
from agentd.safety.policy import Policy
from agentd.safety.sandbox import Sandbox
from agentd.safety.secrets import Secrets
from agentd.service import clock_correction, connection, operating, owner_files, periodic
from agentd.service.app import App
from agentd.service.runs import RunService
from agentd.sidecar.feature import feature as functions_feature
from agentd.sidecar.service import FunctionService
from agentd.skills.feature import feature as skills_feature
from agentd.skills.service import SkillService
from agentd.storage import config, config_file
from agentd.storage.config import Settings
from agentd.storage.files import read_text
from agentd.storage.home import Home
from agentd.updates.feature import feature as updates_feature
from agentd.workbench import sandbox_notice, web
from agentd.workbench.feature import feature as workbench_feature
from agentd.workbench.runner import CommandRunner
from agentd.workbench.undo.feature import feature as undo_feature
from agentd.workbench.undo.service import UndoService

# Not inside `build`, because their settings are read before it. A channel's library is loaded only if it is set up.
CHANNELS: tuple[ChannelSpec[Any], ...] = (telegram.SPEC, slack.SPEC, discord.SPEC)
SETTINGS = config.with_sections({channel.name: channel.settings for channel in CHANNELS})


def load_settings(home: Home) -> Settings:
    return config_file.load(home, SETTINGS)


def save_settings(home: Home, changes: Mapping[str, Any]) -> None:
    config_file.save(home, SETTINGS, changes)


def secrets_of(home: Home, settings: Settings) -> Secrets:
    password = urlsplit(settings.redis_url or "").password
    configured = {
        "AGENTD_HTTP__TOKEN": (settings.http.token or "").strip() or read_text(home.token).strip(),
        **{config.variable(key): attrgetter(key)(settings) for key in config.secret_keys(type(settings))},
        "AGENTD_REDIS_PASSWORD": password and unquote(password),
    }
    return Secrets(home, configured)


def build(home: Home, settings: Settings) -> App:
    """Touches neither Redis nor the network."""
    core = _core(home, settings, connection.client(home, settings))
    runner = CommandRunner(core.policy, core.sandbox, core.secrets, core.features)
    goals = GoalService(home, settings, core.policy, core.chats, core.models.spending)
    reminders = ReminderService(settings, core.engine, core.policy)
    mcp = McpService(Servers(home, core.secrets, settings.allow_private))
    memory = MemoryService(home, settings, core.engine, core.models, core.feed, core.chats)
    skills = SkillService(home)
    functions = FunctionService(core.engine, settings, core.chats, core.sandbox, core.secrets, mcp.servers)
    channels = channel_service(core, CHANNELS)
    undo = UndoService(core)
    configuration = SettingsService(home, settings)
    scheduler = periodic.Scheduler(lambda: core.features.periodic_tasks)
    # The order is that of the tools and of the system prompt's sections. What changes least comes first.
    core.features.load(
        Feature(runs=[SLOT_HANDLER]),
        conversations.feature(core),
        outages.feature(core),
        erasing.feature(core),
        workbench_feature(core, runner),
        web.feature(core),
        browser_feature(core, BrowserService(core.sandbox), functions.reach_of),
        undo_feature(undo),
        permissions_feature(core),
        channels_feature(core, channels),
        skills_feature(core, skills),
        mcp_feature(core, mcp),
        logins_feature(core, SignIns(home, {"mcp": McpSignIn(mcp.servers)})),
        mail_feature(core, MailService(Accounts(home, core.secrets), core.engine)),
        calendars_feature(core),
        reminders_feature(core, reminders),
        functions_feature(core, functions, calls={"calendar": CALENDAR_READ, "mcp": MCP_CALL, "render": RENDER}),
        control_feature(core, configuration),
        memory_feature(core, memory),
        goals_feature(core, goals, runner.run),
        periodic.feature(core, scheduler),
        clock_correction.feature(core, scheduler, channels),
        owner_files.feature(core, mcp.servers.file),
        operating.feature(core, channels),
        updates_feature(core),
    )
    return App(
        **vars(core),
        token=(core.secrets.get("AGENTD_HTTP__TOKEN") or "").strip() or token_hex(24),  # without one, nobody gets in
        channels=channels,
        configuration=configuration,
        functions=functions,
        goals=goals,
        mcp=mcp,
        memory=memory,
        runs=RunService(core),
        skills=skills,
        undo=undo,
        reminders=reminders,
    )


def _core(home: Home, settings: Settings, redis: Redis) -> Core:
    features, secrets = Features(), secrets_of(home, settings)
    engine = Engine(redis, secrets.redact, features.handlers, connection.log_of(home, settings))
    feed = Feed(home, engine)
    chats = Chats(settings, engine, feed)
    policy = Policy(home, settings, engine, Questions(chats, features), chats.is_private)
    models = Models(
        home, settings, engine, secrets.get, partial(outages.tell, chats, features), chats.model_of, SignIns(home)
    )
    outputs = Outputs(home, secrets.redact)
    transcripts = Transcripts(home, engine)
    epochs = Epochs(transcripts, outputs, models, features)
    thinker = Thinker(models, transcripts, epochs, features, chats)
    actor = Actor(features, policy, transcripts, outputs, chats)
    agent = Agent(thinker, actor, transcripts, epochs, settings.max_steps)
    return Core(
        home=home,
        settings=settings,
        secrets=secrets,
        engine=engine,
        policy=policy,
        sandbox=Sandbox(policy, partial(sandbox_notice.tell_owner, chats), lambda name: chats.get(name).is_group),
        models=models,
        outputs=outputs,
        feed=feed,
        live=Live(feed),
        chats=chats,
        transcripts=transcripts,
        epochs=epochs,
        agent=agent,
        turns=Turns(agent, transcripts, epochs, features, chats),
        features=features,
    )


def connect(home: Home) -> App:
    """The app for a command, on the running daemon's Redis."""
    settings = load_settings(home)
    connection.check_redis(home, settings)
    return build(home, settings)
