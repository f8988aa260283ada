"""Makes Slack's SDK connect the way the rest of agentd does. By itself it knows neither SOCKS nor `no_proxy`."""

import urllib.request
from http.client import HTTPConnection, HTTPResponse

from agentd.channels.sockets import open_socket
from agentd.storage import network


def install() -> None:
    """A `WebClient` with no `ssl` and no `proxy` of its own uses urllib's default opener."""
    urllib.request.install_opener(urllib.request.build_opener(urllib.request.ProxyHandler({}), _Handler()))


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
