"""Reads package indexes on behalf of a sandbox. Installers use the real addresses, so their lock files hold those.

No request is forwarded. The daemon makes a GET of its own, for a package's name or for a link that an index gave.
"""

import json
import re
import socket
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from html import unescape
from http.client import HTTPConnection, HTTPException, HTTPResponse
from string import punctuation
from urllib.parse import quote, unquote, urldefrag, urljoin, urlsplit

from agentd.errors import UserError
from agentd.safety.addresses import PORTS, Address, Link, Network, Private
from agentd.safety.sandbox.indexes import Index
from agentd.storage.connections import resolve
from agentd.storage.network import tls_context

MAX_PAGE_BYTES = 200_000_000  # files have no limit, since they stream
MAX_REDIRECTS = 5
READ_TIMEOUT = 120
NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}"
NPM_NAME = rf"(?:@{NAME}/)?{NAME}"
NPM_FILE = re.compile(rf"(?:@{NAME}/)?({NAME})/-/(?:@{NAME}/)?\1-\d+\.\d+\.\d+[A-Za-z0-9.+-]{{0,64}}\.tgz")
# Where a file's address gives its package's name.
NAME_IN_FILE = {"python": rf"/({NAME}?)-\d[^/]*\.(?:whl|tar\.gz|zip)(?:\.metadata)?$", "npm": rf"/(@{NAME}/{NAME})/"}
# For each kind of index, the form of page to ask for if the client takes it, and the form otherwise.
FORMS = {
    "python": ("application/vnd.pypi.simple.v1+json", "text/html"),
    "npm": ("application/vnd.npm.install-v1+json", "application/json"),
}


@dataclass(frozen=True)
class Target:
    url: str
    index: Index
    is_page: bool = False


class Relay:
    def __init__(self, indexes: Sequence[Index], network: Network) -> None:
        self.indexes = indexes
        self.network = network
        self._links: dict[str, Target] = {}
        self._hosts = {index.address for index in indexes}

    def serves(self, address: Address) -> bool:
        return address in self._hosts

    def is_index(self, address: Address) -> bool:
        return any(index.address == address for index in self.indexes)

    def find(self, url: str) -> Target | None:
        """What to fetch for this request, if it reads a package."""
        key = _key(url)
        if target := self._linked(key) or self._package(key):
            return target
        # A lock file names files without reading their page first.
        for index in {index.url: index for index in reversed(self.indexes)}.values():
            name = re.search(NAME_IN_FILE[index.kind], key)
            if name and (index.kind == "python" or index.address == Address.parse(url)):
                with suppress(UserError):
                    self._read_links(_page(index, name[1]))
                if target := self._linked(key):
                    return target
        return None

    def send(self, target: Target, accepted: str, client: socket.socket) -> None:
        with self._get(target, accepted) as response:
            headers = {name: response.headers[name] for name in ("Content-Type", "Content-Encoding", "Content-Length")}
            if redirect := self._redirect(target, response):
                headers["Location"] = redirect.url
            page = self._read_page(target, response) if target.is_page and response.status == 200 else b""
            lines = [f"HTTP/1.1 {response.status} {response.reason}", "Connection: close"]
            lines += [f"{name}: {value}" for name, value in headers.items() if value]
            if response.status == 401:  # passed on, it would make pip prompt for a password
                raise UserError(f"{Address.parse(target.url)} wants a login. Check the installer's settings.")
            client.sendall("\r\n".join([*lines, "\r\n"]).encode("latin-1") + page)
            with suppress(OSError, HTTPException):  # too late for an error page: the installer sees a short file
                while chunk := response.read(262_144):
                    client.sendall(chunk)

    def _linked(self, key: str) -> Target | None:
        if key.endswith(".whl.metadata") and (wheel := self._links.get(key.removesuffix(".metadata"))):
            return Target(f"{wheel.url}.metadata", wheel.index)
        return self._links.get(key)

    def _package(self, key: str) -> Target | None:
        # The longest address first, since one index may lie below another.
        for index in sorted(self.indexes, key=lambda index: -len(index.url)):
            if not key.startswith(base := _key(index.url)):
                continue
            path = key.removeprefix(base)
            if re.fullmatch(NPM_NAME if index.kind == "npm" else f"{NAME}/?", path):
                return _page(index, path.rstrip("/"))
            if index.kind == "npm" and NPM_FILE.fullmatch(path):
                return Target(index.url + path, index)
        return None

    def _read_links(self, page: Target) -> None:
        for _ in range(MAX_REDIRECTS):
            with self._get(page, FORMS[page.index.kind][0]) as response:
                if response.status == 200:
                    self._read_page(page, response)
                if not (redirect := self._redirect(page, response)):
                    return
                page = redirect

    def _read_page(self, page: Target, response: HTTPResponse) -> bytes:
        """Record the links of an index page, and return its body unchanged."""
        body = text = response.read(MAX_PAGE_BYTES)
        if response.headers["Content-Encoding"] == "gzip":
            text = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(body, MAX_PAGE_BYTES)
        if len(text) >= MAX_PAGE_BYTES:
            raise UserError(f"The package's page is larger than {MAX_PAGE_BYTES // 10**6} MB.")
        for link in _files_in(text, page.index, response.headers.get_content_type()):
            self._note(Target(_resolved(page.url, link), page.index))
        return body

    def _redirect(self, target: Target, response: HTTPResponse) -> Target | None:
        if response.status // 100 != 3 or not response.headers["Location"]:
            return None
        redirect = Target(_resolved(target.url, response.headers["Location"]), target.index, target.is_page)
        self._note(redirect)
        return redirect

    def _note(self, target: Target) -> None:
        with suppress(UserError):
            if target.url.startswith(("http://", "https://")):
                self._links[_key(target.url)] = target
                self._hosts.add(Address.parse(target.url))

    def _connect(self, address: Address, index: Index, plain_http: bool) -> Link:
        """The owner chose the index, so it may be private. So may another name for the same server, as in a cache."""
        if self.is_index(address):
            return Network([_with_port(address)]).connect(address, plain_http)
        try:
            return self.network.connect(address, plain_http)
        except Private:
            with suppress(OSError):
                server = [_with_port(Address(ip, index.address.port)) for ip in resolve(index.address.host)]
                return Network(server).connect(address, plain_http)
            raise

    @contextmanager
    def _get(self, target: Target, accepted: str) -> Iterator[HTTPResponse]:
        index, address, parts = target.index, Address.parse(target.url), urlsplit(target.url)
        headers = {"User-Agent": "agentd", "Accept": "*/*"}
        if target.is_page:
            preferred, other = FORMS[index.kind]
            headers["Accept"] = f"{preferred}, {other}; q=0.1" if preferred in accepted else other
            headers["Accept-Encoding"] = "gzip"
        if index.authorization and _origin(target.url) == _origin(index.url):
            headers["Authorization"] = index.authorization
        link = self._connect(address, index, plain_http=parts.scheme == "http")
        path = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        with closing(HTTPConnection(address.host, address.port)) as connection:
            connection.default_port, connection.sock = PORTS[parts.scheme], link.socket
            try:
                link.socket.settimeout(READ_TIMEOUT)
                if parts.scheme == "https":
                    connection.sock = tls_context(index.ca_file).wrap_socket(link.socket, server_hostname=address.host)
                path = _origin(target.url) + path if link.http_proxy else path
                connection.request("GET", path, headers=headers | link.headers)
                with connection.getresponse() as response:
                    yield response
            except (OSError, HTTPException, ValueError, zlib.error) as error:
                cause = error if isinstance(error, OSError) else type(error).__name__
                raise UserError(f"Reading from {address} failed: {cause}.") from None


def _page(index: Index, name: str) -> Target:
    path = name.replace("/", "%2f") if index.kind == "npm" else re.sub(r"[-_.]+", "-", name).lower() + "/"
    return Target(index.url + path, index, is_page=True)


def _files_in(page: bytes, index: Index, content_type: str) -> list[str]:
    """Only the fields that the index writes: a package's author can put any address in the others."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        if index.kind == "npm":
            releases = json.loads(page)["versions"].values()
            return [str(release["dist"]["tarball"]) for release in releases if "tarball" in release.get("dist", {})]
        if content_type.endswith("json"):
            return [str(file["url"]) for file in json.loads(page)["files"]]
        anchors = re.findall(r"""(?i)<a\s(?:[^>]*?\s)?href=["']?([^"'\s>]+)""", page.decode())
        return [unescape(link) for link in anchors]
    return []


def _resolved(base: str, link: str) -> str:
    return quote(urldefrag(urljoin(base, link)).url, safe=punctuation)


def _with_port(address: Address) -> str:
    return f"{Address(address.host, None)}:{address.port}"


def _origin(url: str) -> str:
    return f"{urlsplit(url).scheme}://{_with_port(Address.parse(url))}"


def _key(url: str) -> str:
    """One spelling for an address, since installers differ in what they escape."""
    parts = urlsplit(url)
    return _origin(url) + unquote(parts.path) + (f"?{unquote(parts.query)}" if parts.query else "")
