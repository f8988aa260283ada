"""Makes Slack's SDK connect the way the rest of agentd does. By itself it knows neither SOCKS nor `no_proxy`."""

import socket
import urllib.request
from http.client import HTTPConnection, HTTPResponse

from agentd.storage import connections, network


def install() -> None:
    """A `WebClient` with no `ssl` and no `proxy` of its own uses urllib's default opener."""
    urllib.request.install_opener(urllib.request.build_opener(urllib.request.ProxyHandler({}), _Handler()))


def open_socket(host: str, port: int, is_secure: bool) -> socket.socket:
    """A TCP connection, through the owner's proxy if one applies. The caller adds TLS."""
    netloc = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    opened = connections.connect(host, port, network.proxy_for(f"{'https' if is_secure else 'http'}://{netloc}"))
    if opened.family != socket.AF_UNIX:  # as it is behind an https:// proxy
        opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return opened


class _Plain(HTTPConnection):
    def connect(self) -> None:
        is_secure = isinstance(self, _Secure)
        self.sock = open_socket(self.host, self.port, is_secure)
        if is_secure:
            self.sock = network.tls_context().wrap_socket(self.sock, server_hostname=self.host)
        self.sock.settimeout(self.timeout if isinstance(self.timeout, int | float) else None)


class _Secure(_Plain):
    default_port = 443


class _Handler(urllib.request.HTTPHandler, urllib.request.HTTPSHandler):
    def http_open(self, req: urllib.request.Request) -> HTTPResponse:
        return self.do_open(_Plain, req)

    def https_open(self, req: urllib.request.Request) -> HTTPResponse:
        return self.do_open(_Secure, req)
