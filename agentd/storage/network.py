"""How this machine reaches the network: the owner's proxy and certificates, as the usual variables name them."""

import os
import re
from base64 import b64encode
from contextlib import suppress
from functools import cache
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from agentd.errors import UserError
from agentd.storage.files import write_atomically

if TYPE_CHECKING:
    from ssl import SSLContext

PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
LOCAL_DOMAINS = (".localhost", ".local", ".localdomain", ".lan", ".internal", ".home.arpa")
# `socks://` is how GNOME writes it. A SOCKS proxy always looks names up itself.
SCHEMES = {"http": "http", "https": "https", "socks": "socks5", "socks5": "socks5", "socks5h": "socks5"}
DEFAULT_PORTS = {"http": 80, "https": 443, "socks5": 1080}


def client_options(url: str) -> dict[str, Any]:
    """Keyword arguments for an `httpx` or `httpx2` client that talks to this address."""
    return {"proxy": proxy_for(url), "verify": tls_context(), "trust_env": False}


def variables() -> dict[str, str]:
    """What another of the owner's programs needs in its environment to reach the network in the same way."""
    return proxy_variables() | _set_among(*CA_VARIABLES, "SSL_CERT_DIR")


def proxy_variables() -> dict[str, str]:
    return _set_among(*PROXY_VARIABLES, *map(str.upper, PROXY_VARIABLES))


def _set_among(*names: str) -> dict[str, str]:
    return {name: os.environ[name] for name in names if os.environ.get(name)}


def proxy_for(url: str) -> str | None:
    """The URL of the proxy through which to reach an address, if any."""
    target = urlsplit(url)
    scheme = "http" if target.scheme in ("http", "ws") else "https"
    name = f"{scheme}_proxy" if _variable(f"{scheme}_proxy") else "all_proxy"
    host, port = (target.hostname or "").rstrip("."), target.port or DEFAULT_PORTS[scheme]
    if not _variable(name) or is_local(host):
        return None
    if any(_exempts(entry, host, port) for entry in re.findall(r"[^,\s]+", _variable("no_proxy").lower())):
        return None
    return _proxy_url(name)


def proxy_headers(proxy: str) -> dict[str, str]:
    """What an HTTP proxy wants with each request."""
    parts = urlsplit(proxy)
    if not parts.username:
        return {}
    credentials = unquote(f"{parts.username}:{parts.password or ''}").encode()
    return {"Proxy-Authorization": f"Basic {b64encode(credentials).decode()}"}


def is_local(host: str) -> bool:
    """Whether it names this machine or one on its own network, which a proxy would not find."""
    with suppress(ValueError):
        return not ip_address(host).is_global
    return "." not in host or host.endswith(LOCAL_DOMAINS)


def _variable(name: str) -> str:
    return os.environ.get(name, os.environ.get(name.upper(), "")).strip()


def _exempts(entry: str, host: str, port: int) -> bool:
    """An entry of `no_proxy` is `*`, a range, or a domain with all below it and perhaps a port."""
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry.strip("[]"), strict=False)
    domain = entry.removesuffix(f":{port}").lstrip("*.")
    return entry == "*" or f".{host}".endswith(f".{domain}")


def _proxy_url(name: str) -> str:
    text = _variable(name)
    with suppress(ValueError, KeyError):
        parts = urlsplit(text if "://" in text else f"http://{text}")
        scheme = SCHEMES[parts.scheme]
        if parts.hostname:
            return f"{scheme}://{parts.netloc}" + ("" if parts.port else f":{DEFAULT_PORTS[scheme]}")
    # The value is not shown, since it may hold a password.
    raise UserError(f"The variable {name} names no usable proxy. Write http://HOST:PORT or socks5://HOST:PORT.")


def tls_context(ca_file: str | None = None) -> "SSLContext":
    """Trusts the system's authorities, the owner's, and those in the file."""
    further = _certificates_in((Path(ca_file),)) if ca_file else ""
    return _tls_context(f"{own_certificates()}\n{further}".strip())


@cache
def _tls_context(own: str) -> "SSLContext":
    import ssl

    context = ssl.create_default_context()
    # Python 3.13 refuses the authorities of many company proxies, which browsers and curl accept.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if own:
        context.load_verify_locations(cadata=own)
    return context


def ca_bundle(folder: Path) -> Path | None:
    """One file with the public authorities and the owner's, for programs that take one. None if the owner has none."""
    if not (own := own_certificates()):
        return None
    import certifi

    bundle, content = folder / "ca-bundle.pem", f"{own}\n{certifi.contents()}"
    if not bundle.exists() or bundle.read_text() != content:
        write_atomically(bundle, content)
    return bundle


def own_certificates() -> str:
    """Those of the authorities that the owner added, in PEM."""
    files = [Path(os.environ[name]) for name in CA_VARIABLES if os.environ.get(name)]
    for folder in filter(None, os.environ.get("SSL_CERT_DIR", "").split(":")):
        files += sorted(Path(folder).glob("*.[0-9]"))  # the names under which OpenSSL looks
    return _certificates_in(tuple(files))


@cache
def _certificates_in(files: tuple[Path, ...]) -> str:
    """Only the certificates: such a file may hold a private key too."""
    found: list[bytes] = []
    for file in files:
        with suppress(OSError):  # as OpenSSL and Node do, so that a stale variable stops nothing
            found += re.findall(rb"-----BEGIN CERTIFICATE-----[\w+/=\s]+-----END CERTIFICATE-----", file.read_bytes())
    return b"\n".join(dict.fromkeys(found)).decode()
