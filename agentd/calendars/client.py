"""Requests to one account's server: CalDAV (RFC 4791) with discovery (RFC 6764), or a GET of an ICS address."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from time import monotonic
from urllib.parse import unquote, urljoin, urlsplit
from xml.etree import ElementTree

import httpx2

from agentd.calendars.models import Account, Calendar, Document
from agentd.errors import UserError
from agentd.storage.network import client_options, is_local
from agentd.storage.text import decode

TIMEOUT = 30
MAX_BYTES = 30_000_000
MAX_REDIRECTS = 5
NAMESPACES = {"d": "DAV:", "c": "urn:ietf:params:xml:ns:caldav", "r": "http://radicale.org/ns/"}
XMLNS = " ".join(f'xmlns:{prefix}="{name}"' for prefix, name in NAMESPACES.items())
CHANGED = "The event was changed elsewhere in the meantime, so it was left alone."


class Unauthorized(UserError):
    pass


@dataclass(frozen=True)
class Response:
    url: str
    status: int
    headers: httpx2.Headers
    body: bytes


@dataclass(frozen=True)
class Resource:
    """One entry of a WebDAV answer, with the properties that it has."""

    url: str
    properties: ElementTree.Element

    def all(self, path: str) -> list[ElementTree.Element]:
        return self.properties.findall(path, NAMESPACES)

    def text(self, path: str) -> str:
        return self.properties.findtext(path, "", NAMESPACES).strip()

    def link(self, name: str) -> str:
        href = self.text(f"{name}/d:href")
        return href and urljoin(self.url, href)


class Client:
    def __init__(self, account: Account, authorization: Callable[[str], str]) -> None:
        """`authorization` returns the header's value. It is given the one that was just rejected, if any."""
        self.account = account
        self.authorization = authorization

    def feed(self) -> Document:
        text = decode(self._checked("GET", self.account.url).body).text
        if "BEGIN:VCALENDAR" not in text[:1000].upper():
            raise UserError("The address gives no calendar. Copy the one that is called iCal or ICS.")
        return Document(Calendar(self.account.name, self.account.name), text)

    def discover(self) -> tuple[str, str]:
        """The collection that holds the calendars, and the owner's address if the server sends invitations."""
        for url in (self.account.url, urljoin(self.account.url, "/.well-known/caldav")):
            try:
                first = self._find(url, "<d:resourcetype/><d:current-user-principal/>")[0]
            except Unauthorized:
                raise
            except (UserError, IndexError):
                continue
            wanted = "<c:calendar-home-set/><c:calendar-user-address-set/><c:schedule-outbox-URL/>"
            for principal in self._find(first.link("d:current-user-principal") or first.url, wanted):
                is_calendar = first.all("d:resourcetype/c:calendar")
                if home := first.url if is_calendar else principal.link("c:calendar-home-set"):
                    return home, _organiser(principal)
        raise UserError("No CalDAV server answers there. Check the address with your provider.")

    def calendars(self) -> list[Calendar]:
        wanted = "<d:resourcetype/><d:displayname/><d:current-user-privilege-set/><c:supported-calendar-component-set/>"
        calendars = []
        for found in self._find(self.account.url, f"{wanted}<r:displayname/>", depth=1):
            kinds = [kind.get("name") for kind in found.all("c:supported-calendar-component-set/c:comp")]
            rights = {right.tag for right in found.all("d:current-user-privilege-set/d:privilege/*")}
            if found.all("d:resourcetype/c:calendar") and (not kinds or "VEVENT" in kinds):
                path = unquote(urlsplit(found.url).path).strip("/")
                name = found.text("d:displayname")
                name = path.rpartition("/")[2] if name in ("", path) else name
                may_write = not rights or bool(rights & {"{DAV:}all", "{DAV:}write", "{DAV:}write-content"})
                writable, on_radicale = may_write and not self.account.read_only, bool(found.all("r:displayname"))
                calendars.append(Calendar(self.account.name, name, found.url, writable, on_radicale))
        return sorted(calendars, key=lambda calendar: calendar.name.casefold())

    def documents(self, calendar: Calendar, start: datetime, end: datetime) -> list[Document]:
        """Those that have an event in the span, and maybe others."""
        first, last = (f"{moment.astimezone(UTC):%Y%m%dT%H%M%SZ}" for moment in (start, end))
        found = self._query(calendar, f'<c:time-range start="{first}" end="{last}"/>')
        # Radicale's choice misses some series with exceptions, and it refuses to send over 10,000 events at once.
        if calendar.on_radicale:
            found += self._query(calendar, '<c:prop-filter name="RECURRENCE-ID"/>')
        return list({document.url: document for document in found}.values())

    def _query(self, calendar: Calendar, condition: str) -> list[Document]:
        query = f"""<c:calendar-query {XMLNS}><d:prop><d:getetag/><c:calendar-data/></d:prop><c:filter>
            <c:comp-filter name="VCALENDAR"><c:comp-filter name="VEVENT">{condition}
            </c:comp-filter></c:comp-filter></c:filter></c:calendar-query>"""
        return [
            Document(calendar, found.text("c:calendar-data"), found.url, found.text("d:getetag"))
            for found in self._dav("REPORT", calendar.url, query, depth=1)
        ]

    def get(self, url: str) -> tuple[str, str]:
        """An event's text and ETag, both empty if it does not exist."""
        response = self._checked("GET", url, also=(404, 410))
        return ("", "") if response.status >= 400 else (decode(response.body).text, response.headers.get("ETag", ""))

    def write(self, url: str, text: str, etag: str | None) -> None:
        """Empty text deletes it. It must still have this ETag or, with None, not exist."""
        if etag == "":
            raise UserError("The server gives no ETag, so a change could overwrite another. Nothing was changed.")
        headers = {"If-Match": etag} if etag else {"If-None-Match": "*"}
        headers["Content-Type"] = "text/calendar; charset=utf-8"
        if self._checked("PUT" if text else "DELETE", url, text, headers, also=(412,)).status == 412:
            raise UserError(CHANGED)

    def _find(self, url: str, properties: str, depth: int = 0) -> list[Resource]:
        return self._dav("PROPFIND", url, f"<d:propfind {XMLNS}><d:prop>{properties}</d:prop></d:propfind>", depth)

    def _dav(self, method: str, url: str, body: str, depth: int) -> list[Resource]:
        response = self._checked(method, url, body, {"Depth": str(depth), "Content-Type": "application/xml"})
        try:
            root = ElementTree.fromstring(response.body)
        except ElementTree.ParseError:
            root = ElementTree.Element("none")
        if root.tag != "{DAV:}multistatus":
            raise UserError("The server's answer is not CalDAV.")
        return list(_resources(root, response.url))

    def _checked(
        self, method: str, url: str, body: str = "", headers: dict[str, str] | None = None, also: tuple[int, ...] = ()
    ) -> Response:
        sent = self.authorization("")
        response = self._follow(method, url, body, headers or {}, sent)
        if response.status == 401 and (renewed := self.authorization(sent)) != sent:
            response = self._follow(method, url, body, headers or {}, renewed)
        if response.status == 401:
            fix = "Most providers want an app password. `agentd calendar add` stores a new one."
            raise Unauthorized(f"The server refused the user name or password. {fix}")
        if response.status >= 300 and response.status not in also:
            raise UserError(f"The server answered {response.status} {httpx2.codes.get_reason_phrase(response.status)}.")
        return response

    def _follow(self, method: str, url: str, body: str, headers: dict[str, str], authorization: str) -> Response:
        """The password follows a redirect to another host, since iCloud keeps each account on one of many."""
        headers = headers | ({"Authorization": authorization} if authorization else {})
        for _ in range(MAX_REDIRECTS + 1):
            self._check(url, bool(authorization))
            response = _send(method, url, body, headers)
            if response.status not in (301, 302, 303, 307, 308) or "Location" not in response.headers:
                return response
            url = urljoin(url, response.headers["Location"])
        raise UserError("The server redirects without end.")

    def _check(self, url: str, has_password: bool) -> None:
        origin, target = urlsplit(self.account.url), urlsplit(url)
        is_near = is_local(target.hostname or "")
        if is_near and not is_local(origin.hostname or ""):
            raise UserError("The server points to a private address, which is not followed.")
        if target.scheme != "https" and (origin.scheme == "https" or (has_password and not is_near)):
            raise UserError(f"The connection to {target.hostname} would not be encrypted. Use an https:// address.")


def _send(method: str, url: str, body: str, headers: dict[str, str]) -> Response:
    """Errors name only the host, since the rest of the address may be a secret."""
    content, deadline = bytearray(), monotonic() + 2 * TIMEOUT
    try:
        with (
            httpx2.Client(timeout=TIMEOUT, **client_options(url)) as http,
            http.stream(method, url, content=body.encode(), headers=headers) as response,
        ):
            for chunk in response.iter_bytes():
                content += chunk
                if len(content) > MAX_BYTES or monotonic() > deadline:
                    raise UserError(f"The answer is over {MAX_BYTES // 10**6} MB, or took over {2 * TIMEOUT} seconds.")
            return Response(url, response.status_code, response.headers, bytes(content))
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        cause = str(error).rstrip(".") if isinstance(error, httpx2.ConnectError) else type(error).__name__
        raise ConnectionError(f"The request to {urlsplit(url).hostname} failed: {cause}.") from None


def _resources(root: ElementTree.Element, base: str) -> Iterator[Resource]:
    for entry in root.iterfind("d:response", NAMESPACES):
        properties = ElementTree.Element("prop")
        for group in entry.iterfind("d:propstat", NAMESPACES):
            if " 200" in group.findtext("d:status", "", NAMESPACES):
                properties.extend(group.findall("d:prop/*", NAMESPACES))
        with suppress(ValueError):  # a malformed address
            yield Resource(urljoin(base, entry.findtext("d:href", "", NAMESPACES).strip()), properties)


def _organiser(principal: Resource) -> str:
    addresses = [(href.text or "").strip() for href in principal.all("c:calendar-user-address-set/d:href")]
    mail = [address[len("mailto:") :] for address in addresses if address.lower().startswith("mailto:")]
    return mail[0] if mail and principal.link("c:schedule-outbox-URL") else ""
