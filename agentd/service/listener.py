"""The gateway's listening socket. The supervisor holds it, so that connections wait while the gateway restarts."""

import os
import socket

from agentd.errors import UserError
from agentd.storage.config import Settings

BACKLOG = 2048


def listen(settings: Settings) -> socket.socket:
    host, port = settings.http.host, settings.http.port
    try:
        family = socket.getaddrinfo(host, port)[0][0] if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise UserError(f"Cannot listen on {host}:{port}: {cause}. Change `http.port` or AGENTD_HTTP__PORT.") from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(host, f"[{host}]" if ":" in host else host)
    return f"http://{host}:{port}"
