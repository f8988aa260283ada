"""Downloads from the web within limits."""

import re
import socket
import threading
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from string import punctuation
from urllib.parse import quote, unquote, urljoin, urlsplit

from agentd.durable import Context
from agentd.errors import UserError
from agentd.safety.addresses import PORTS, Address, Network
from agentd.safety.secrets import PLACEHOLDER, Secrets
from agentd.storage.network import tls_context

MAX_BYTES = 20_000_000  # before and after decompression
MAX_REDIRECTS = 8
TIMEOUT = 30
REDIRECTS = (301, 302, 303, 307, 308)
HEADERS = {"User-Agent": "Mozilla/5.0 (compatible; agentd)", "Accept": "*/*", "Accept-Encoding": "gzip"}
# These say where a request goes and where it ends, so a caller who set them could reach another site on the server.
RESERVED_HEADERS = re.compile(r"host|content-length|transfer-encoding|connection|upgrade|proxy-.*", re.IGNORECASE)
PLACEHOLDER_IN_URL = re.compile(r"(?:\{|%7[Bb])secret(?::|%3[Aa])\w+(?:\}|%7[Dd])")  # also as `urlencode` writes it


class BadRedirect(UserError):
    """Its text may quote the server, so it is untrusted."""


@dataclass(frozen=True)
class Page:
    url: str  # after any redirects
    status: int
    type: str
    charset: str | None
    body: bytes


def address_of(url: str) -> Address:
    if url.partition("://")[0].lower() not in PORTS:
        raise UserError("Only http:// and https:// addresses can be fetched.")
    return Address.parse(url)


def download(
    ctx: Context,
    network: Network,
    url: str,
    may_follow: Callable[[str], bool],
    headers: Mapping[str, str] = {},
    secrets: Secrets | None = None,
) -> Page:
    """A GET. With `secrets`, each `{secret:NAME}` in a header or the address is filled in, if it is bound to the host.

    The headers go to that scheme, host and port alone: a redirect to any other is followed without them. A redirect
    may repeat the address, so one that holds a secret is not followed there at all.
    """
    is_secret = bool(secret_parts(url))
    if is_secret and not secrets:
        raise UserError("{secret:NAME} is filled into an address only by a function's `ctx.fetch`, not a free one's.")
    if secrets and (is_secret or secrets_in(headers)):
        _check_encrypted(url, network)
    first, headers = _filled_url(url, secrets), _filled_headers(headers, url, secrets)
    with _deadline(ctx) as watch:
        answer = _get(network, first, headers, watch)
        try:
            for _ in range(MAX_REDIRECTS):
                if isinstance(answer, Page):
                    break
                if is_secret and _origin(answer) != _origin(url):
                    raise UserError(f"It leads to {address_of(answer)}, where the secret in the address may not go.")
                if not is_secret and not may_follow(answer):
                    raise UserError(f"{address_of(answer)} is not granted. It leads to {answer[:2000]}")
                if _origin(answer) != _origin(url):
                    headers = {}
                answer = _get(network, answer, headers, watch)
        except UserError as error:
            raise BadRedirect(f"After a redirect: {error}") from None
    if not isinstance(answer, Page):
        raise UserError(f"It redirects more than {MAX_REDIRECTS} times.")
    return replace(answer, url=url) if is_secret else answer


def secrets_in(headers: Mapping[str, str]) -> set[str]:
    """The names of the secrets that the headers ask for."""
    return {name for value in headers.values() for name in PLACEHOLDER.findall(value)}


def secret_parts(url: str) -> list[str]:
    """Where the address asks for secrets: its path up to the last one, and parameters such as `key={secret:X}`."""
    parts = urlsplit(url)
    end = max((found.end() for found in PLACEHOLDER_IN_URL.finditer(parts.path)), default=0)
    return [unquote(part) for part in (parts.path[:end], *parts.query.split("&")) if PLACEHOLDER_IN_URL.search(part)]


def _origin(url: str) -> tuple[Address, str]:
    return address_of(url), urlsplit(url).scheme


def _check_encrypted(url: str, network: Network) -> None:
    address, scheme = _origin(url)
    if scheme != "https" and not network.is_listed(address):
        raise UserError("A secret is sent only to an https:// address.")


def _filled_url(url: str, secrets: Secrets | None) -> str:
    if not secrets or not secret_parts(url):
        return url
    return PLACEHOLDER_IN_URL.sub(lambda found: quote(secrets.fill(unquote(found[0]), address_of(url)), safe=""), url)


def _filled_headers(headers: Mapping[str, str], url: str, secrets: Secrets | None) -> dict[str, str]:
    address = address_of(url)
    filled = {name.title(): secrets.fill(value, address) if secrets else value for name, value in headers.items()}
    for name, value in filled.items():
        if not re.fullmatch(r"[A-Za-z0-9_-]+", name) or RESERVED_HEADERS.fullmatch(name):
            raise UserError(f"The header {name[:100]!r} cannot be set.")
        if not re.fullmatch(r"[\t -~]*", value):
            raise UserError(f"The header {name} must be one line of ASCII text.")
    return filled


def _get(network: Network, url: str, headers: Mapping[str, str], watch: Callable[[socket.socket], None]) -> Page | str:
    """The page, or the address that it redirects to."""
    from http.client import HTTPConnection, HTTPException

    address, parts = address_of(url), urlsplit(url)
    target = quote((parts.path or "/") + (f"?{parts.query}" if parts.query else ""), safe=punctuation)
    connection = HTTPConnection(address.host, address.port)
    connection.default_port = PORTS[parts.scheme]
    try:
        link = network.connect(address, plain_http=parts.scheme == "http")
        connection.sock = link.socket
        if link.http_proxy:
            target = f"http://{Address(address.host, None)}:{address.port}".removesuffix(":80") + target
        watch(connection.sock)
        connection.sock.settimeout(None)
        if parts.scheme == "https":
            connection.sock = tls_context().wrap_socket(connection.sock, server_hostname=address.host)
        connection.request("GET", target, headers={**HEADERS, **headers, **link.headers})
        with connection.getresponse() as response:
            found = response.headers
            if link.http_proxy and response.status == 407:
                raise UserError("The proxy wants a user and a password. Check them in http_proxy.")
            if response.status in REDIRECTS and found["Location"]:
                # A header arrives as Latin-1, whatever its bytes were meant as.
                return urljoin(url, quote(found["Location"], safe=punctuation, encoding="latin-1"))
            body = _decoded(response.read(MAX_BYTES + 1), found["Content-Encoding"], response.length)
            return Page(url, response.status, found.get_content_type(), found.get_content_charset(), body)
    except (OSError, HTTPException, ValueError, zlib.error) as error:
        # Only the kind of a protocol error: its text is the server's, and would not count as outside text.
        cause = error if isinstance(error, OSError) else type(error).__name__
        raise UserError(f"The request failed: {cause}.") from None
    finally:
        connection.close()


def _decoded(body: bytes, encoding: str | None, missing: int | None) -> bytes:
    encoding = (encoding or "identity").lower()
    if len(body) <= MAX_BYTES and missing:
        raise UserError("The server hung up before the end of the page.")
    if len(body) <= MAX_BYTES and encoding != "identity":
        body = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(body, MAX_BYTES + 1)  # gzip or deflate
    if len(body) > MAX_BYTES:
        raise UserError(f"It is larger than {MAX_BYTES // 10**6} MB. Download it with a command.")
    return body


@contextmanager
def _deadline(ctx: Context) -> Iterator[Callable[[socket.socket], None]]:
    """A socket's own timeout restarts with each byte, so a timer disconnects from a server that sends very slowly."""
    copies: list[socket.socket] = []
    ended = threading.Event()

    def hang_up() -> None:
        ended.set()
        for copy in copies:
            with suppress(OSError):
                copy.shutdown(socket.SHUT_RDWR)

    def watch(connection: socket.socket) -> None:
        copies.append(connection.dup())
        if ended.is_set():
            hang_up()

    timer = threading.Timer(TIMEOUT, hang_up)
    timer.start()
    try:
        with ctx.interruptible(hang_up):
            try:
                yield watch
            finally:
                if ended.is_set():
                    raise UserError(f"It took longer than {TIMEOUT} s.") from None
    finally:
        timer.cancel()
        for copy in copies:
            copy.close()
