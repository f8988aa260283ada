"""Opens TCP connections, directly or through the owner's proxy, for code that does not use an HTTP library."""

import errno
import os
import selectors
import socket
import time
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import chain, zip_longest
from urllib.parse import urlsplit

CONNECT_TIMEOUT = 10
ATTEMPT_DELAY = 0.25
MAX_ATTEMPTS = 8


def resolve(host: str) -> list[str]:
    return [str(entry[4][0]) for entry in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]


def connect(host: str, port: int, proxy: str | None = None) -> socket.socket:
    return _tunnel(proxy, host, port) if proxy else connect_first(resolve(host), port)


def connect_first(ips: Sequence[str], port: int) -> socket.socket:
    """Happy Eyeballs (RFC 8305): attempts overlap and alternate between IPv6 and IPv4, so that either may be broken."""
    preferred = [ip for ip in ips if (":" in ip) == (":" in ips[0])]
    others = [ip for ip in ips if ip not in preferred]
    untried = [ip for ip in chain(*zip_longest(preferred, others)) if ip][:MAX_ATTEMPTS]
    deadline, code = time.monotonic() + CONNECT_TIMEOUT, errno.ETIMEDOUT
    with selectors.DefaultSelector() as pending, ExitStack() as attempts:
        while (untried or pending.get_map()) and time.monotonic() < deadline:
            if untried:
                try:
                    attempt = _begin(attempts, untried.pop(0), port)
                except OSError as error:
                    code = error.errno or code
                    continue
                pending.register(attempt, selectors.EVENT_WRITE, attempt)
            for key, _ in pending.select(ATTEMPT_DELAY if untried else deadline - time.monotonic()):
                pending.unregister(key.data)
                if not (failure := key.data.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)):
                    connection = socket.socket(fileno=key.data.detach())
                    connection.settimeout(CONNECT_TIMEOUT)
                    return connection
                code = failure
    raise OSError(code, os.strerror(code))


def _begin(attempts: ExitStack, ip: str, port: int) -> socket.socket:
    attempt = attempts.enter_context(socket.socket(socket.AF_INET6 if ":" in ip else socket.AF_INET))
    attempt.setblocking(False)
    if (code := attempt.connect_ex((ip, port))) not in (0, errno.EINPROGRESS):
        raise OSError(code, os.strerror(code))
    return attempt


def connect_to_proxy(proxy: str) -> socket.socket:
    parts = urlsplit(proxy)
    try:
        return connect(parts.hostname or "", parts.port or 80)
    except OSError as error:
        raise _proxy_failure(proxy, error.strerror) from None


def _tunnel(proxy: str, host: str, port: int) -> socket.socket:
    from python_socks import ProxyError
    from python_socks.sync import Proxy

    if proxy.startswith("https:"):
        raise _proxy_failure(proxy, "it is named with https://, and only http:// and socks5:// work here")
    try:
        connection: socket.socket = Proxy.from_url(proxy, rdns=True).connect(host, port, CONNECT_TIMEOUT)
    except ProxyError as error:
        # The code alone: the words around it were written elsewhere.
        raise _proxy_failure(proxy, f"it refused, with code {error.error_code}. Check its password and rules") from None
    except OSError as error:
        raise _proxy_failure(proxy, os.strerror(error.errno or errno.ETIMEDOUT)) from None
    return connection


def _proxy_failure(proxy: str, cause: str | None) -> OSError:
    return ConnectionError(f"The proxy {urlsplit(proxy).netloc.rpartition('@')[2]} failed: {cause}")
