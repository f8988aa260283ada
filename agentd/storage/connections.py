"""Opens TCP connections, directly or through the owner's proxy, for code that does not use an HTTP library."""

import errno
import os
import selectors
import socket
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from itertools import chain, zip_longest
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from agentd.storage import network

if TYPE_CHECKING:
    from ssl import SSLSocket

CONNECT_TIMEOUT = 10
ATTEMPT_DELAY = 0.25
MAX_ATTEMPTS = 8
MAX_HEAD_SIZE = CHUNK_SIZE = 65536


def resolve(host: str) -> list[str]:
    return [str(entry[4][0]) for entry in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]


def connect(host: str, port: int, proxy: str | None = None) -> socket.socket:
    if not proxy:
        return connect_first(resolve(host), port)
    return (_socks_tunnel if proxy.startswith("socks") else _http_tunnel)(proxy, host, port)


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
        connection = connect(parts.hostname or "", parts.port or 80)
        if parts.scheme != "https":
            return connection
        return _as_plain(network.tls_context().wrap_socket(connection, server_hostname=parts.hostname))
    except OSError as error:
        raise _proxy_failure(proxy, error.strerror or str(error)) from None


def _as_plain(secure: "SSLSocket") -> socket.socket:
    """A plain socket whose bytes travel over this one, since Python cannot wrap a TLS socket in TLS again."""
    near, far = socket.socketpair()
    near.settimeout(CONNECT_TIMEOUT)
    threading.Thread(target=_relay, args=(far, secure), name="proxy", daemon=True).start()
    return near


def _relay(plain: socket.socket, secure: "SSLSocket") -> None:
    """Both directions in one thread, because OpenSSL allows no more on one connection."""
    from ssl import SSLWantReadError

    with plain, secure, selectors.DefaultSelector() as ready, suppress(OSError):
        ready.register(plain, selectors.EVENT_READ, (plain, secure))
        ready.register(secure, selectors.EVENT_READ, (secure, plain))
        while True:
            for key, _ in ready.select():
                source, target = key.data
                source.setblocking(False)  # what arrived may be part of a record, or hold no data
                target.setblocking(True)
                with suppress(SSLWantReadError):
                    if not (chunk := source.recv(CHUNK_SIZE)):
                        return
                    target.sendall(chunk)


def _http_tunnel(proxy: str, host: str, port: int) -> socket.socket:
    """python-socks has no TLS here, and drops a server's greeting that arrives together with the proxy's answer."""
    target = f"[{host}]:{port}" if ":" in host else f"{host.encode('idna').decode()}:{port}"
    headers = "".join(f"{name}: {value}\r\n" for name, value in network.proxy_headers(proxy).items())
    with connect_to_proxy(proxy) as connection:
        head = b""
        try:
            connection.sendall(f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{headers}\r\n".encode())
            while not head.endswith(b"\r\n\r\n") and len(head) < MAX_HEAD_SIZE and (byte := connection.recv(1)):
                head += byte  # one at a time, since what follows belongs to the caller
        except OSError as error:
            raise _proxy_failure(proxy, error.strerror or str(error)) from None
        if (code := int(head[9:12]) if head[9:12].isdigit() else 0) != 200:
            raise _refusal(proxy, code)
        return connection.dup()


def _socks_tunnel(proxy: str, host: str, port: int) -> socket.socket:
    from python_socks import ProxyError
    from python_socks.sync import Proxy

    try:
        connection: socket.socket = Proxy.from_url(proxy, rdns=True).connect(host, port, CONNECT_TIMEOUT)
    except ProxyError as error:
        raise _refusal(proxy, error.error_code) from None
    except OSError as error:
        raise _proxy_failure(proxy, os.strerror(error.errno or errno.ETIMEDOUT)) from None
    return connection


def _refusal(proxy: str, code: int | None) -> OSError:
    """The code alone: the words around it were written elsewhere."""
    return _proxy_failure(proxy, f"it refused, with code {code}. Check its password and rules")


def _proxy_failure(proxy: str, cause: str | None) -> OSError:
    return ConnectionError(f"The proxy {urlsplit(proxy).netloc.rpartition('@')[2]} failed: {cause}")
