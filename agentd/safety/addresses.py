"""Which addresses tools may reach. The web tools and the proxy both connect through here."""

import re
import socket
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from urllib.parse import urlsplit

from agentd.errors import UserError
from agentd.storage import connections, network

PORTS = {"http": 80, "https": 443}
GLOBAL_UNICAST, NAT64, PROTOCOL_USE = ip_network("2000::/3"), ip_network("64:ff9b::/96"), ip_network("192.0.0.0/24")
# Proxies such as Clash and sing-box answer every look-up from these ranges, and map the answer back to the name.
FAKE_IPS = ip_network("198.18.0.0/15"), ip_network("fc00::/18"), ip_network("fdfe:dcba:9876::/48")
# Where the owner opens a sandbox's server. A browser sends it none of the console's cookies, and no tool fetches it.
PREVIEW_HOST = "127.84.20.1"
PUBLIC_NAME = "example.com"


@dataclass(frozen=True)
class Address:
    host: str
    port: int | None  # None stands for any

    @classmethod
    def parse(cls, text: str) -> "Address":
        """From a URL, `host:port` or a host, in the one spelling that is both judged and connected to."""
        try:
            parts = urlsplit(text.strip() if "://" in text else f"//{text.strip()}")
            host = (parts.hostname or "").rstrip(".").encode("idna").decode().lower()
            if re.fullmatch(r"(\*\.)?[a-z0-9_.-]+|[0-9a-f.]*:[0-9a-f:.]+", host):
                return cls(host, parts.port or PORTS.get(parts.scheme))
        except ValueError:
            pass
        raise UserError(f"{text[:200]!r} is not an address such as example.com or example.com:8080.")

    def __str__(self) -> str:
        """As grants name it: without the web's usual ports."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port in (None, *PORTS.values()) else f"{host}:{self.port}"

    def includes(self, other: "Address") -> bool:
        is_below = self.host.startswith("*.") and other.host.endswith(self.host[1:])
        return (self.host == other.host or is_below) and self.port in (None, other.port)

    @property
    def is_plainly_private(self) -> bool:
        """Decided without a DNS look-up, since that would send the name off the machine."""
        with suppress(ValueError):
            return not is_public(self.host)
        return self.host.rpartition(".")[2] == "localhost"


def covers(granted: str, subject: str) -> bool:
    with suppress(UserError):
        wanted, given = Address.parse(subject), Address.parse("*.any" if granted == "*" else granted)
        return granted == "*" or str(wanted) == str(given) or given.includes(wanted)
    return False


def is_public(address: str) -> bool:
    ip = ip_address(address)
    if isinstance(ip, IPv6Address):
        embedded = IPv4Address(ip.packed[-4:]) if ip in NAT64 else ip.ipv4_mapped or ip.sixtofour
        if embedded:
            return is_public(str(embedded))
        return ip in GLOBAL_UNICAST and ip.is_global
    return ip.is_global and not ip.is_multicast and ip not in PROTOCOL_USE


def how_to_list(address: Address) -> str:
    return f"In a terminal, run `agentd set allow_private {address}`, adding any that are listed already, with commas."


class Private(UserError):
    def __init__(self, address: Address) -> None:
        listed = f"{Address(address.host, None)}:{address.port}"
        super().__init__(f"{listed} is a private address. Only the owner can allow it. {how_to_list(address)}")


@dataclass(frozen=True)
class Range:
    ips: IPv4Network | IPv6Network
    port: int | None

    @classmethod
    def parse(cls, text: str) -> "Range":
        with suppress(ValueError):
            if parts := re.fullmatch(r"([^/]+/\d+)(?::(\d+))?", text.strip()):
                return cls(ip_network(parts[1], strict=False), int(parts[2]) if parts[2] else None)
        raise UserError(f"{text[:200]!r} in `allow_private` is not a range such as 192.168.1.0/24 or 10.0.0.0/8:443.")

    def includes(self, other: Address) -> bool:
        with suppress(ValueError):
            return ip_address(other.host) in self.ips and self.port in (None, other.port)
        return False


class Network:
    def __init__(self, allow_private: Sequence[str]) -> None:
        self.allow_private = list(allow_private)
        ranges = [entry for entry in allow_private if re.match(r"\s*[0-9a-fA-F:.]+/\d", entry)]
        self.ranges = [Range.parse(entry) for entry in ranges]
        self.listed = [Address.parse(entry) for entry in allow_private if entry not in ranges]

    @property
    def _entries(self) -> list[Address | Range]:
        return [*self.listed, *self.ranges]

    @property
    def lists_this_machine(self) -> bool:
        return any(self.is_listed(Address("localhost", entry.port)) for entry in self._entries)

    def is_listed(self, address: Address) -> bool:
        if address.host == PREVIEW_HOST:
            return False
        names = ("localhost", "127.0.0.1") if address.host == "localhost" else (address.host,)
        return any(entry.includes(Address(name, address.port)) for entry in self._entries for name in names)

    def check(self, address: Address) -> None:
        """Refuse early what `connect` is sure to refuse, so that nobody is asked about it."""
        if "*" in address.host:
            raise UserError(f"{address} names no one host.")
        if address.is_plainly_private and not self.is_listed(address):
            raise Private(address)

    def connect(self, address: Address, plain_http: bool = False) -> "Link":
        """The name is looked up once. Without a proxy, the very address that was judged is connected to."""
        self.check(address)
        port = address.port or PORTS["https"]
        scheme = "http" if plain_http or port == PORTS["http"] else "https"
        proxy = network.proxy_for(f"{scheme}://{Address(address.host, None)}:{port}")
        try:
            ips = connections.resolve(address.host)
        except OSError as error:
            if not proxy:
                raise UserError(f"Cannot find {address.host}: {error.strerror}.") from None
            ips = []  # on many networks only the proxy can look up public names
        try:
            if not proxy or not all(is_public(ip) or _is_fake_ip(address.host, ip) for ip in ips):
                return Link(self._connect_directly(address, ips, port))
            if plain_http and proxy.startswith("http"):  # most refuse a tunnel to any port but 443
                return Link(connections.connect_to_proxy(proxy), proxy)
            return Link(connections.connect(address.host, port, proxy))
        except OSError as error:
            raise UserError(f"Cannot connect to {address}: {error.strerror or error}.") from None

    def _connect_directly(self, address: Address, ips: list[str], port: int) -> socket.socket:
        listed = [ip for ip in ips if self.is_listed(address) or self.is_listed(Address(ip, port))]
        fake = [ip for ip in ips if _is_fake_ip(address.host, ip)]
        if fake and not _dns_is_fake():
            fake = []
        if not (allowed := [ip for ip in ips if ip in listed or ip in fake or is_public(ip)]):
            raise Private(address)
        connection = connections.connect_first(allowed, port)
        own, peer = connection.getsockname()[0], connection.getpeername()[0]
        if own == peer and peer not in listed:  # it is this machine, by its public address
            connection.close()
            raise Private(address)
        return connection


@dataclass(frozen=True)
class Link:
    socket: socket.socket
    http_proxy: str | None = None  # set if the socket leads to this proxy, which wants the whole URL in a request

    @property
    def headers(self) -> dict[str, str]:
        return network.proxy_headers(self.http_proxy) if self.http_proxy else {}


def _is_fake_ip(host: str, ip: str) -> bool:
    """Whether it may be a proxy's fake IP for a public name."""
    is_number = re.fullmatch(r"\d+|0x[0-9a-f]*", host.rpartition(".")[2])  # another way to write the address itself
    return not is_number and not network.is_local(host) and any(ip_address(ip) in fakes for fakes in FAKE_IPS)


def _dns_is_fake() -> bool:
    """Whether such a proxy is in use. Without one, those ranges are private, and anyone can point a name at them."""
    with suppress(OSError):
        return any(_is_fake_ip(PUBLIC_NAME, ip) for ip in connections.resolve(PUBLIC_NAME))
    return False
