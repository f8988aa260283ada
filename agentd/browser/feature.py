from dataclasses import dataclass
from functools import partial

from agentd.browser.actions import Actions
from agentd.browser.rules import Rules
from agentd.browser.runs import RENDER, ReachOf, render
from agentd.browser.service import BrowserService
from agentd.browser.tools import BrowserTool
from agentd.durable import Batch, Handler
from agentd.errors import UserError
from agentd.loop.core import Core
from agentd.loop.feature import Command, CommandContext, Feature, TurnHooks
from agentd.safety.links import Links
from agentd.safety.quoting import span


def feature(core: Core, service: BrowserService, reach_of: ReachOf) -> Feature:
    rules = Rules(service, Links(core.policy), core.transcripts)
    actions = Actions(service, rules, core.secrets, core.outputs)
    return Feature(
        tools=[BrowserTool(service, rules, actions, core.chats).tool()],
        commands=[
            Command("browser", "List the browser's sign-ins; `signout SITE` ends one", partial(command, service))
        ],
        runs=[Handler(RENDER, partial(render, service, reach_of))],
        hooks=Closer(service),
    )


@dataclass(frozen=True)
class Closer(TurnHooks):
    service: BrowserService

    def on_stop(self, conversation: str, tx: Batch) -> None:
        self.service.store.end(tx, conversation)


def command(service: BrowserService, context: CommandContext) -> str:
    if not service.policy.is_private(context.conversation):
        raise UserError("Sign-ins are not shown in a group. Ask in your own chat.")
    match context.argument.split():
        case [] | ["sessions"]:
            sites = [f"- {span(site)}" for site in service.profiles.all()]
            return "\n".join(["The browser is signed in to:", *sites]) if sites else "The browser is signed in nowhere."
        case ["signout", site]:
            return service.profiles.remove(site)
    raise UserError("Use /browser to list sign-ins, or /browser signout SITE.")
