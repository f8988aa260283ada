"""Slack's SDK knows neither SOCKS nor `no_proxy`, and takes no socket from us, so its two ways out are replaced."""

import socket
import urllib.request
from http.client import HTTPConnection, HTTPResponse
from typing import Any

from slack_sdk.socket_mode.builtin import connection as websocket

from agentd.storage import connections, network


def install() -> None:
    """A `WebClient` with no `ssl` and no `proxy` of its own uses urllib's default opener."""
    urllib.request.install_opener(urllib.request.build_opener(urllib.request.ProxyHandler({}), _Handler()))
    vars(websocket)["_establish_new_socket_connection"] = _open_websocket


def _open(host: str, port: int, is_secure: bool, timeout: float | None) -> socket.socket:
    netloc = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    opened = connections.connect(host, port, network.proxy_for(f"{'https' if is_secure else 'http'}://{netloc}"))
    opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if is_secure:
        opened = network.tls_context().wrap_socket(opened, server_hostname=host)
    opened.settimeout(timeout)
    return opened


def _open_websocket(server_hostname: str, server_port: int, receive_timeout: float, **_: Any) -> socket.socket:
    return _open(server_hostname, server_port, server_port == 443, receive_timeout)  # the SDK's own rule for TLS


class _Plain(HTTPConnection):
    def connect(self) -> None:
        timeout = self.timeout if isinstance(self.timeout, int | float) else None
        self.sock = _open(self.host, self.port, isinstance(self, _Secure), timeout)


class _Secure(_Plain):
    default_port = 443


class _Handler(urllib.request.HTTPHandler, urllib.request.HTTPSHandler):
    def http_open(self, req: urllib.request.Request) -> HTTPResponse:
        return self.do_open(_Plain, req)

    def https_open(self, req: urllib.request.Request) -> HTTPResponse:
        return self.do_open(_Secure, req)
