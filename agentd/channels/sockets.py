"""Connections for SDKs that do not know the owner's proxy by themselves."""

import socket

from agentd.storage import connections, network


def open_socket(host: str, port: int, is_secure: bool) -> socket.socket:
    """A TCP connection, through the owner's proxy if one applies. The caller adds TLS."""
    netloc = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    opened = connections.connect(host, port, network.proxy_for(f"{'https' if is_secure else 'http'}://{netloc}"))
    if opened.family != socket.AF_UNIX:  # as it is behind an https:// proxy
        opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return opened
