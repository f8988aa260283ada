"""Which addresses tools may reach. The web tools and the proxy both connect through here."""

import re
import socket
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit

from agentd.errors import Problem

PORTS = {"http": 80, "https": 443}
CONNECT_SECONDS = 10
# A package index and the host that serves its files, which one grant covers.
FILES_OF = {"pypi.org": "files.pythonhosted.org"}
GLOBAL_UNICAST, NAT64, PROTOCOL_USE = ip_network("2000::/3"), ip_network("64:ff9b::/96"), ip_network("192.0.0.0/24")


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
        raise Problem(f"{text[:200]!r} is not an address such as example.com or example.com:8080.")

    def __str__(self) -> str:
        """As grants name it: without the web's usual ports."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port in (None, *PORTS.values()) else f"{host}:{self.port}"

    def includes(self, other: "Address") -> bool:
        is_below = self.host.startswith("*.") and other.host.endswith(self.host[1:])
        return (self.host == other.host or is_below) and self.port in (None, other.port)

    @property
    def is_plainly_private(self) -> bool:
        """Told without a look-up, since the name in one is data that leaves the machine."""
        with suppress(ValueError):
            return not is_public(self.host)
        return self.host.rpartition(".")[2] == "localhost"


def covers(granted: str, subject: str) -> bool:
    with suppress(Problem):
        wanted, given = Address.parse(subject), Address.parse("*.any" if granted == "*" else granted)
        return granted == "*" or str(wanted) in (str(given), FILES_OF.get(str(given))) or given.includes(wanted)
    return False


def is_public(address: str) -> bool:
    ip = ip_address(address)
    if isinstance(ip, IPv6Address):
        if inner := ip.ipv4_mapped or ip.sixtofour or (ip in NAT64 and IPv4Address(ip.packed[-4:])):
            return is_public(str(inner))
        return ip in GLOBAL_UNICAST and ip.is_global
    return ip.is_global and not ip.is_multicast and ip not in PROTOCOL_USE


class Private(Problem):
    def __init__(self, address: Address) -> None:
        listed = f"{Address(address.host, None)}:{address.port}"
        super().__init__(f"{listed} is a private address. The owner can list it in AGENTD_ALLOW_PRIVATE.")


class Network:
    def __init__(self, allow_private: Sequence[str]) -> None:
        self.listed = [Address.parse(entry) for entry in allow_private]

    def is_listed(self, address: Address) -> bool:
        names = ("localhost", "127.0.0.1") if address.host == "localhost" else (address.host,)
        return any(entry.includes(Address(name, address.port)) for entry in self.listed for name in names)

    def check(self, address: Address) -> None:
        """Refuse early what `connect` is sure to refuse, so that nobody is asked about it."""
        if "*" in address.host:
            raise Problem(f"{address} names no one host.")
        if address.is_plainly_private and not self.is_listed(address):
            raise Private(address)

    def connect(self, address: Address) -> socket.socket:
        """The name is looked up once, and the very address that was judged is connected to."""
        self.check(address)
        failure: Problem = Private(address)
        try:
            found = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
        except OSError as error:
            raise Problem(f"Cannot find {address.host}: {error.strerror}.") from None
        for ip in [str(entry[4][0]) for entry in found][:4]:
            listed = self.is_listed(address) or self.is_listed(Address(ip, address.port))
            if not listed and not is_public(ip):
                continue
            try:
                connection = socket.create_connection((ip, address.port), CONNECT_SECONDS)
            except OSError as error:
                failure = Problem(f"Cannot connect to {address}: {error.strerror or error}.")
                continue
            if listed or connection.getsockname()[0] != ip:  # else it is this machine, by its public address
                return connection
            connection.close()
        raise failure
