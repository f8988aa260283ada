"""`ctx.render`: a function reads a page that scripts build."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from agentd.browser import wording
from agentd.browser.models import site_of
from agentd.browser.service import BrowserService
from agentd.durable import Context, Kind
from agentd.errors import UserError
from agentd.safety.access import Access, Permission
from agentd.safety.addresses import Address
from agentd.safety.links import canonical, read_permission
from agentd.storage import extras

MAX_TEXT_LENGTH = 1_000_000
# A function's access, and the addresses in its `reads`.
ReachOf = Callable[[str], tuple[Access, tuple[str, ...]]]


@dataclass(frozen=True)
class Render:
    function: str
    url: str
    wait_for: str = ""


RENDER = Kind("browser-render", Render, dict[str, Any], quiet=True)


def render(service: BrowserService, reach_of: ReachOf, ctx: Context, input: Render) -> dict[str, Any]:
    return dict(ctx.step("render", _render, service, reach_of, ctx, input))


def _render(service: BrowserService, reach_of: ReachOf, ctx: Context, input: Render) -> dict[str, Any]:
    from agentd.browser.process import Chromium

    policy, url = service.policy, canonical(input.url)
    access, reads = reach_of(input.function)

    def is_allowed(host: str) -> bool:
        return not policy.unmet(access, [Permission(kind="host", subject=host, detail="")])

    # The page's scripts can read a fragment, so a grant to read the bare address does not cover one.
    is_listed = input.url in reads or ("#" not in input.url and not policy.unmet(access, [read_permission(url)]))
    if not (is_listed or is_allowed(str(Address.parse(url)))):
        raise UserError(f"{input.url} is not in this function's `reads`, nor its host in `hosts`.")
    if not extras.is_installed("browser"):
        raise UserError("The browser is not installed. The owner can run `agentd install browser`.")
    policy.network.check(Address.parse(url))
    chromium = Chromium(service.sandbox, lambda host: site_of(host) == site_of(url) or is_allowed(host), lambda: True)
    try:
        address = url + "".join(input.url.partition("#")[1:])
        reply = chromium.ask(ctx, {"action": "open", "url": address, "profile": None, "next_ref": 1})
        blocked = list(chromium.proxy.refused)
        if input.wait_for and not reply.error:
            reply = chromium.ask(ctx, {"action": "wait", "text": input.wait_for, "next_ref": 1})
            blocked += chromium.proxy.refused
    finally:
        chromium.close()
    if reply.error or not (view := reply.view):
        hint = f" Add to `hosts` what it needs of: {', '.join(blocked)}." if blocked else ""
        raise UserError(f"{url} could not be rendered: {reply.error or reply.dialog}{hint}")
    if len(text := wording.plain(view)) > MAX_TEXT_LENGTH:
        raise UserError(f"The page has more than {MAX_TEXT_LENGTH:,} characters.")
    links = list(dict.fromkeys(element.href for element in view.elements.values() if element.href))
    return {
        "url": view.url,
        "status": view.status,
        "title": view.title,
        "text": text,
        "links": links,
        "blocked": blocked,
    }
