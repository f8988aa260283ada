"""The `browser` tool."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from agentd.browser import program
from agentd.browser.actions import Actions, show
from agentd.browser.models import ON_ELEMENTS, Browse, is_part_of, is_web, site_of
from agentd.browser.rules import Rules, element_of
from agentd.browser.service import BrowserService, Session
from agentd.durable import Context
from agentd.errors import UserError
from agentd.loop.scope import Scope
from agentd.loop.store.chats import Chats
from agentd.loop.tools import Output, Tool, ToolContext
from agentd.safety.access import Permission
from agentd.safety.addresses import Address
from agentd.safety.links import canonical
from agentd.safety.links.service import host_permission
from agentd.storage import extras

EXTRA = "browser"
NOT_OPEN = "No page is open: the browser closes when it is idle, stopped or restarted. Open the page again."
INSTALL = Permission(kind="install", subject="Playwright", detail="For the browser, about 170 MB", even_trusted=True)


@dataclass(frozen=True)
class BrowserTool:
    service: BrowserService
    rules: Rules
    actions: Actions
    chats: Chats

    def tool(self) -> Tool[Any]:
        return Tool("browser", Browse, self.run, "job", self.permissions, target=_target)

    def permissions(self, scope: Scope, arguments: Browse) -> list[Permission]:
        """What an address needs. The rest depends on the page, and is asked in `run`, with a screenshot."""
        if arguments.action not in ("open", "allow"):
            return []
        url = _url(arguments)
        if arguments.action == "allow":
            self.service.policy.network.check(Address.parse(canonical(url)))
            return [host_permission(canonical(url)).model_copy(update={"even_trusted": True})]
        program.require()
        needs = self.rules.to_open(scope, url)
        has_data = "#" in url and self.rules.is_composed(scope, url)
        if has_data and not any(need.kind in ("site", "host") for need in needs):
            needs.append(host_permission(url if is_web(url) else f"https://{url}"))
        return needs if extras.is_installed(EXTRA) else [INSTALL, *needs]

    def run(self, context: ToolContext, arguments: Browse) -> Output:
        ctx, scope = context.ctx, context.scope
        if arguments.action == "allow":
            return Output("Allowed. Repeat what was blocked.", outside=False)
        if INSTALL in context.approved:
            self._install(ctx, scope)
        if needs := [Permission.model_validate(need) for need in ctx.step("needs", self._prepare, context, arguments)]:
            self.service.policy.ask(ctx, scope, needs)
        return Output.parse(ctx.step(arguments.action, self._perform, context, arguments, needs, effect=True))

    def _install(self, ctx: Context, scope: Scope) -> None:
        def tell(text: str) -> None:
            self.chats.say(ctx.tx, scope.chat, text, scope.route)

        ctx.step("announce", tell, "Installing Playwright for the browser. That takes about a minute.")
        ctx.step("install", extras.ensure, EXTRA)
        ctx.step("announce", tell, "The browser is installed.")

    def _prepare(self, context: ToolContext, arguments: Browse) -> list[Permission]:
        """What the owner has to be asked. They are shown the page first."""
        scope, needs = context.scope, self._needs(context, arguments)
        if needs and scope.attended and (session := self.service.find(scope)) and not session.visit.has_dialog:
            with session.lock:
                seen = session.visit.view
                picture = self.actions.send(context.ctx, scope, session, {"action": "screenshot"}).picture
                session.visit.view = seen  # the next result says what has changed since the model looked
            if picture:
                with suppress(UserError):  # the question can be asked without a picture
                    path = self.actions.outputs.media(picture, outside=True).path
                    self.chats.say(context.ctx.tx, scope.chat, "I am on this page:", scope.route, files=[path])
        return needs

    def _needs(self, context: ToolContext, arguments: Browse) -> list[Permission]:
        scope, session, action = context.scope, self.service.find(context.scope), arguments.action
        if action == "open":
            url = canonical(_url(arguments))
            is_allowed = self.rules.is_granted(scope, site_of(url)) or self.rules.links.may_compose(scope, url)
            needs = [] if is_allowed or context.approved else self.rules.to_step(scope, context.id)
        elif action == "close":
            needs = []
        elif not session:
            raise UserError(NOT_OPEN)
        elif action in ON_ELEMENTS and not arguments.entries:
            raise UserError(f"{action} needs a ref.")
        elif _is_from_copy(arguments) and not session.visit.is_signed_in:
            needs = []
        elif other := _other_site(session, arguments):
            needs = self.rules.to_leave(scope, session.visit, other, context.id)
        else:
            self.actions.check_secrets(scope, session.visit, arguments)
            needs = self.rules.to_act(scope, session.visit, arguments, context.id)
        return self.service.policy.unmet(scope, needs)

    def _perform(self, context: ToolContext, arguments: Browse, approved: list[Permission]) -> Output:
        ctx, scope, action = context.ctx, context.scope, arguments.action
        # The page may have changed while the owner was asked.
        if approved and any(need not in approved for need in self._needs(context, arguments)):
            raise UserError("The page changed while the owner was asked, so nothing was done. Look again.")
        session = self.service.find(scope)
        if action == "close" and not (session and len(session.visit.view.tabs) > 1):
            self.service.close(scope.conversation)
            return Output("Closed.", outside=False)
        if not session and action != "open":
            raise UserError(NOT_OPEN)
        session = session or self.service.start(scope)
        with session.lock:
            if action == "open":
                url = _url(arguments)
                return self.actions.open(ctx, scope, session, url, self.rules.is_composed(scope, url))
            if _is_from_copy(arguments):
                return Output(show(session.visit.view, arguments), outside=True)
            if not (other := _other_site(session, arguments)):
                return self.actions.act(ctx, scope, session, arguments)
            earlier = session.trail[:-1]
            is_composed = not self.rules.vouches(scope, session.visit, other)
            output = self.actions.open(ctx, scope, session, other, is_composed)
            if action == "back":
                session.trail = earlier
            return output


def _url(arguments: Browse) -> str:
    if not arguments.url:
        raise UserError(f"{arguments.action} needs a url.")
    return arguments.url.strip()


def _target(arguments: Browse) -> str:
    return f"{arguments.action} {site_of(canonical(arguments.url)) if arguments.url else ''}"


def _is_from_copy(arguments: Browse) -> bool:
    """Paging and searching use the page as it was last read, so the page learns nothing from them."""
    return arguments.action == "look" and bool(arguments.text or arguments.page)


def _other_site(session: Session, arguments: Browse) -> str | None:
    """The address that the action leads to, if it is on another site, which gets cookies and tabs of its own."""
    visit = session.visit
    if arguments.action == "back" and not visit.view.has_history:
        if not session.trail:
            raise UserError("There is no earlier page.")
        return session.trail[-1]
    if arguments.action == "click" and is_web(href := element_of(visit, arguments.ref or "").href):
        own = [visit.site, *([site_of(visit.view.url)] if is_web(visit.view.url) else [])]
        if not any(is_part_of(site_of(href), site) for site in own):
            return href
    return None
