"""The permissions that each browser action needs.

Reading needs none, up to a limit. Typing, or using a site that is signed in, needs one approval for the whole job.
"""

import re
from dataclasses import dataclass

from agentd.browser.models import Browse, Element, is_part_of, is_web, site_of
from agentd.browser.service import BrowserService, Visit
from agentd.errors import UserError
from agentd.llm.entries import MAX_EARLIER_MESSAGE_LENGTH, UserEntry, owner_messages
from agentd.loop.continuing import continued_request
from agentd.loop.scope import Scope
from agentd.loop.store.transcripts import Transcripts
from agentd.safety.access import Permission
from agentd.safety.addresses import Address
from agentd.safety.links import Links, canonical, urls_in
from agentd.safety.links.service import MAX_FOLLOWED, host_permission, request_of
from agentd.safety.secrets import PLACEHOLDER

PLAIN_KEY = re.compile(
    r"(Shift\+)?Tab|Enter|Escape|Space|Backspace|Delete|Home|End|Page(Up|Down)|Arrow(Up|Down|Left|Right)"
)
CHOICES = ("select", "checkbox", "radio", "switch")  # these take only values that the page itself offers


def site_permission(site: str, detail: str = "") -> Permission:
    return Permission(kind="site", subject=site, detail=detail, even_trusted=True)


@dataclass(frozen=True)
class Rules:
    service: BrowserService
    links: Links
    transcripts: Transcripts

    def is_granted(self, scope: Scope, site: str) -> bool:
        return not self.service.policy.unmet(scope, [site_permission(site)])

    def has_profile(self, scope: Scope, site: str) -> bool:
        """A group never gets the owner's accounts."""
        return scope.private and self.service.profiles.has(site)

    def to_open(self, scope: Scope, url: str) -> list[Permission]:
        url, site = canonical(url), site_of(canonical(url))
        self.service.policy.network.check(Address.parse(url))
        if self.has_profile(scope, site) or self.is_granted(scope, site):
            return [site_permission(site, f"Open {url}, signed in")]
        return self.links.permissions(scope, url)

    def is_composed(self, scope: Scope, url: str) -> bool:
        """Whether the address could carry the owner's data. Its fragment counts, since scripts can read that."""
        fragment = url.partition("#")[2]
        return self.links.is_composed(scope, url) or bool(
            scope.exposed and fragment and f"#{fragment}" not in self._request(scope)
        )

    def to_act(self, scope: Scope, visit: Visit, arguments: Browse, call: str) -> list[Permission]:
        """For an action on the page that is open."""
        details: dict[str, list[str]] = {}  # by site
        for url, text, element in self.given(scope, visit, arguments):
            is_password = bool(element and element.role == "password")
            if visit.is_signed_in or is_password or not self.links.may_compose(scope, url):
                verb = "Upload" if arguments.action == "upload" else "Type"
                shown = "a password" if is_password and not text.startswith("{secret:") else text
                if is_password and (secret := PLACEHOLDER.fullmatch(text)):
                    shown = f"your stored password {secret[1]}"
                details.setdefault(self._site(visit, url), []).append(f"{verb}: {shown}")
        if visit.is_signed_in or arguments.action == "keep":
            urls = [visit.view.url, *(element_of(visit, ref).url for ref in arguments.entries)]
            sites = {visit.site, *(self._site(visit, url) for url in urls if is_web(url))}
            details = {site: [] for site in sorted(sites)} | details
        needs = [site_permission(site, "\n".join(lines)) for site, lines in details.items()]
        if needs or (is_web(visit.view.url) and self.links.may_compose(scope, visit.view.url)):
            return needs
        return [] if self.is_granted(scope, visit.site) else self.to_step(scope, call)

    def to_step(self, scope: Scope, call: str) -> list[Permission]:
        """A page sees every click, scroll and reload, so each counts as a followed link, also when it is a repeat."""
        if not scope.exposed or self.links.store.follow(request_of(scope), f"browser {call}", MAX_FOLLOWED):
            return []
        return [Permission(kind="links", subject="links", detail=f"{MAX_FOLLOWED} links and clicks so far")]

    def to_leave(self, scope: Scope, visit: Visit, url: str, call: str) -> list[Permission]:
        """For a link to another site."""
        if self.has_profile(scope, site_of(url)) or self.is_granted(scope, site_of(url)):
            return self.to_open(scope, url)
        self.service.policy.network.check(Address.parse(url))
        return self.to_step(scope, call) if self.vouches(scope, visit, url) else [host_permission(url)]

    def vouches(self, scope: Scope, visit: Visit, url: str) -> bool:
        """Whether a link is on a public page, or is known already.

        A page is not public once it was given text, which it could put into a link, or if it is signed in.
        """
        is_public = visit.confined_to is None and not visit.is_signed_in
        is_on_page = any(element.href == url for element in visit.view.elements.values())
        return (is_public and is_on_page) or self.links.is_known(scope, url)

    def given(self, scope: Scope, visit: Visit, arguments: Browse) -> list[tuple[str, str, Element | None]]:
        """What the action gives to a page, apart from the owner's own phrases: the address, the text and the field."""
        action, text = arguments.action, arguments.text or ""
        if action == "accept" and text:
            # A dialog does not say which frame opened it.
            urls = {visit.view.url, *(element.url for element in visit.view.elements.values())}
            return [(url, text, None) for url in sorted(urls) if not self._is_requested(scope, url, text)]
        if action == "press" and PLAIN_KEY.fullmatch(text):
            return []
        if action == "press" and not arguments.ref:
            raise UserError("Give the ref of the element that gets this key. Enter, Tab, Escape and arrows need none.")
        found: list[tuple[str, str, Element | None]] = []
        for ref, value in arguments.entries.items() if action in ("type", "select", "press", "upload") else ():
            element = element_of(visit, ref)
            if not is_web(element.url):
                raise UserError("That element belongs to no website, so nothing can be entered in it.")
            if action in ("type", "select") and element.role != "password":
                if element.role in CHOICES and len(arguments.entries) == 1:
                    continue
                if len(arguments.entries) == 1 and self._is_requested(scope, element.url, value):
                    continue
            found.append((element.url, value, element))
        return found

    def _site(self, visit: Visit, url: str) -> str:
        return visit.site if is_part_of(site_of(url), visit.site) else site_of(url)

    def _is_requested(self, scope: Scope, url: str, text: str) -> bool:
        """Whether the text is a phrase from the owner's present request, and that request names the site."""
        request = self._request(scope)
        if not is_web(url) or site_of(url) not in map(site_of, urls_in(request, typed=True)):
            return False
        return any(re.search(rf"(?<!\w){re.escape(text)}(?!\w)", words) for words in (request, request.lower()))

    def _request(self, scope: Scope) -> str:
        """The owner's newest message, or the one that it goes on with."""
        if not (scope.job and scope.job.kind == "request" and scope.job.title):
            return ""
        entries = self.transcripts.load(scope.chat).entries
        sent = [entry for entry in entries if isinstance(entry, UserEntry) and entry.origin == "owner"]
        if not sent or sent[-1].exposes:
            return ""
        earlier = continued_request(sent[-1].text, owner_messages(entries))
        # A long message is kept cut off, and half of an address can name another site.
        return earlier if 0 < len(earlier) < MAX_EARLIER_MESSAGE_LENGTH else sent[-1].text


def element_of(visit: Visit, ref: str) -> Element:
    if not (element := visit.view.elements.get(ref)):
        raise UserError(f"ref {ref} is stale or unknown, so nothing was done. Look, and use a current one.")
    return element
