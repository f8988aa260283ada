"""Carries out an action that the rules have allowed, and words its result."""

import base64
import mimetypes
import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from agentd.browser import wording
from agentd.browser.models import Browse, Download, Element, Reply, View, is_web, site_of
from agentd.browser.rules import Rules, element_of
from agentd.browser.service import BrowserService, Session, Visit
from agentd.durable import Context
from agentd.errors import UserError
from agentd.loop.outputs import Outputs
from agentd.loop.scope import Scope
from agentd.loop.tools import Output
from agentd.safety.addresses import Address
from agentd.safety.links import canonical
from agentd.safety.secrets import PLACEHOLDER, Secrets

MAX_NAMED_HOSTS = 5


@dataclass(frozen=True)
class Actions:
    service: BrowserService
    rules: Rules
    secrets: Secrets
    outputs: Outputs

    def open(self, ctx: Context, scope: Scope, session: Session, url: str, is_composed: bool) -> Output:
        fragment = "".join(url.partition("#")[1:])
        url, order = canonical(url), dict[str, Any](action="open")
        site, visit = site_of(url), session.visit
        has_profile = self.rules.has_profile(scope, site)
        if (site, has_profile) != (visit.site, visit.is_signed_in):
            # The last site's pages must be gone before the limit on their hosts is lifted.
            self.send(ctx, scope, session, {"action": "look", "profile": self._profile(site, has_profile)})
            session.trail += [visit.view.url] if is_web(visit.view.url) else []
            visit = session.visit = Visit(site, is_signed_in=has_profile, is_saved=has_profile)
        if is_composed:
            self.rules.links.record_composed(scope, url)
            self._confine(session)
        visit.view = View(hosts=visit.view.hosts)
        return self._result(scope, session, View(), self.send(ctx, scope, session, order | {"url": url + fragment}))

    def _profile(self, site: str, has_profile: bool) -> Any:
        return self.service.profiles.load(site) if has_profile else None

    def act(self, ctx: Context, scope: Scope, session: Session, arguments: Browse) -> Output:
        visit, before = session.visit, session.visit.view
        order: dict[str, Any] = {"action": arguments.action, "text": arguments.text, "submit": arguments.submit}
        elements = {ref: element_of(visit, ref) for ref in arguments.entries}
        order["targets"] = [
            {"ref": ref, "url": element.url, "role": element.role, "text": self._filled(scope, arguments, ref, element)}
            for ref, element in elements.items()
        ]
        if arguments.action == "upload":
            order["file"] = self._file(scope, arguments.text or "")
        given = self.rules.given(scope, visit, arguments)
        if given:
            self.rules.links.record_composed(scope, before.url)
            self._confine(session)
        signs_in = any(field and (field.role == "password" or field.is_code) for _, _, field in given)
        visit.is_signed_in |= scope.private and (signs_in or arguments.action == "keep")
        reply = self.send(ctx, scope, session, order)
        if reply.picture:
            media = self.outputs.media(reply.picture, outside=True)
            return Output(f"Saved as {media.path}", outside=True, media=(media,))
        if arguments.action == "look" and reply.view:
            return self._result(scope, session, View(), reply, arguments)
        return self._result(scope, session, before, reply)

    def send(self, ctx: Context, scope: Scope, session: Session, order: dict[str, Any]) -> Reply:
        store, visit = self.service.store, session.visit
        session.scope = scope
        first = store.next_ref(scope.conversation)
        keep = visit.is_signed_in and "profile" not in order
        reply = session.chromium.ask(ctx, order | {"next_ref": first, "keep": keep})
        visit.has_dialog = bool(reply.dialog)
        if view := reply.view:
            store.set_next_ref(scope.conversation, max(first, view.next_ref))
            # Before it is searched or cut, either of which could give a secret away in parts.
            view.lines = self.secrets.redact("\n".join(view.lines)).splitlines()
            view.title, view.url = self.secrets.redact(view.title), self.secrets.redact(view.url)
            visit.view = view
        if keep and reply.profile is not None and self.service.is_wanted(session):
            self.service.profiles.save(visit.site, reply.profile)
            visit.is_saved = True
        return reply

    def _confine(self, session: Session) -> None:
        """From now on the page reaches its own site, the hosts that it has loaded from, and those that are granted."""
        if session.visit.confined_to is None:
            session.visit.confined_to = {str(Address.parse(url)) for url in session.visit.view.hosts if is_web(url)}
            session.chromium.proxy.close_ungranted()

    def check_secrets(self, scope: Scope, visit: Visit, arguments: Browse) -> None:
        """Refuse a secret that cannot be typed here, so that the owner is not asked in vain."""
        for ref, text in arguments.entries.items():
            if PLACEHOLDER.search(text) and is_web(element_of(visit, ref).url):
                self._filled(scope, arguments, ref, element_of(visit, ref))

    def _filled(self, scope: Scope, arguments: Browse, ref: str, element: Element) -> str:
        text = arguments.entries[ref]
        if arguments.action != "type" or not PLACEHOLDER.search(text):
            return text
        address = Address.parse(element.url)
        if element.role != "password" or not scope.private:
            raise UserError("A secret can be typed only into a password field, and not for a group.")
        if not element.url.startswith("https://") and not self.service.policy.network.is_listed(address):
            raise UserError("A secret is not typed into a page that is not encrypted. Open its https:// address.")
        return self.secrets.fill(text, address)

    def _file(self, scope: Scope, path: str) -> dict[str, str]:
        boundary = self.service.policy.boundary(scope)
        real = boundary.resolve(path)
        type = mimetypes.guess_type(real.name)[0] or "application/octet-stream"
        return {"name": real.name, "type": type, "content": base64.b64encode(boundary.read(real)).decode()}

    def _save(self, scope: Scope, download: Download) -> str:
        boundary = self.service.policy.boundary(scope)
        name = Path(re.sub(r"[^\w.-]+", "_", download.name).lstrip(".")[-100:] or "download")
        names = (f"{name.stem}-{number}{name.suffix}" if number else name for number in count())
        paths = (self.service.policy.home.inbox.resolve() / each for each in names)
        real = boundary.resolve(next(path for path in paths if not path.exists() and not path.is_symlink()), write=True)
        if boundary.is_protected(real):
            raise UserError("The download was not kept: inbox/ leads to a protected folder.")
        boundary.write(real, download.content)
        return f"Downloaded to {real} ({len(download.content):,} bytes)"

    def _result(self, scope: Scope, session: Session, before: View, reply: Reply, look: Browse | None = None) -> Output:
        lines = [reply.error, *reply.notes, *(self._save(scope, download) for download in reply.downloads)]
        if reply.dialog:
            lines.append(f"{reply.dialog}\nAccept or dismiss this dialog.")
        elif view := reply.view:
            lines.append(show(view, look) if look else wording.changes(before, view))
            lines += self._password_hint(before, view)
            if session.visit.confined_to is None and not session.visit.is_signed_in and is_web(view.url):
                links = " ".join(element.href for element in view.elements.values())
                self.rules.links.record_page(scope, view.url, view.url, f"{links} {wording.plain(view)}")
        proxy = session.chromium.proxy
        if refused := proxy.refused[:MAX_NAMED_HOSTS]:
            lines.append(f"Blocked: {', '.join(refused)}. If the page needs one, use allow with it as url.")
        elif reply.error or (reply.view and reply.view.status == 403):
            lines += proxy.denials[:1]
        return Output("\n".join(filter(None, lines)), error=bool(reply.error), outside=True)

    def _password_hint(self, before: View, view: View) -> list[str]:
        new = (field for ref, field in view.elements.items() if ref not in before.elements)
        if not (url := next((field.url for field in new if field.role == "password" and is_web(field.url)), None)):
            return []
        address, usable = Address.parse(url), []
        for name in self.secrets.grants():
            with suppress(UserError):
                self.secrets.fill(placeholder := f"{{secret:{name}}}", address)
                usable.append(placeholder)
        if usable:
            return [f"Passwords for it: {', '.join(usable)}"]
        return [f"To store its password, the owner can send `/secret NAME@{address}`."]


def show(view: View, arguments: Browse) -> str:
    page = arguments.page or 1
    return wording.search(view, arguments.text, page) if arguments.text else wording.whole(view, page)
