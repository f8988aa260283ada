"""One request to an authorisation server, at an address that was judged first. No redirect is followed."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from urllib.parse import urlsplit, urlunsplit

from agentd.errors import UserError
from agentd.safety.addresses import PORTS, Address, Network, Private
from agentd.storage.network import tls_context

TIMEOUT = 30
MAX_BYTES = 256 * 1024


@dataclass(frozen=True)
class Response:
    status: int
    headers: list[tuple[str, str]]
    body: bytes


def send(network: Network, method: str, url: str, headers: Mapping[str, str], body: bytes) -> Response:
    """Raises `Private` for an address that is not allowed, and `ConnectionError` for any other failure."""
    address, parts = Address.parse(url), urlsplit(url)
    try:
        with closing(HTTPConnection(address.host, address.port)) as connection:
            connection.default_port = PORTS[parts.scheme]
            connection.sock = network.connect(address).socket
            connection.sock.settimeout(TIMEOUT)
            if parts.scheme == "https":
                connection.sock = tls_context().wrap_socket(connection.sock, server_hostname=address.host)
            connection.request(method, urlunsplit(("", "", parts.path or "/", parts.query, "")), body or None, headers)
            with connection.getresponse() as response:
                return Response(response.status, response.getheaders(), response.read(MAX_BYTES))
    except Private:
        raise
    except (UserError, OSError, HTTPException) as error:
        cause = type(error).__name__ if isinstance(error, HTTPException) else str(error).rstrip(".")
        raise ConnectionError(f"The request to {address} failed: {cause}.") from None
