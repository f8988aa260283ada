"""The only way out of a sandbox: an HTTP proxy of its own, which listens inside it and connects from outside."""

import re
import select
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from agentd.errors import UserError
from agentd.safety.addresses import Address, Link, Network
from agentd.safety.sandbox.forward import copy
from agentd.storage.network import tls_context

if TYPE_CHECKING:
    from agentd.safety.sandbox.relay import Relay

MAX_CONNECTIONS = 128
MAX_REFUSED = 20
MAX_HEAD_LENGTH = 65_536
HEAD_TIMEOUT = 30
REWRITTEN = re.compile(rb"(host|connection|keep-alive|proxy-[\w-]+)\s*:", re.IGNORECASE)
DROPPED = (b"expect", b"upgrade")
TLS_HANDSHAKE = b"\x16"
# With a lock file, uv goes straight to a file's host, which only the relay can tell from any other.
FROM_UV = re.compile(rb"^user-agent: *uv/", re.IGNORECASE | re.MULTILINE)


class Proxy:
    relay: "Relay | None" = None  # if set, packages can be read with no grant
    is_for_installs_only = False

    def __init__(self, network: Network, is_granted: Callable[[str], bool]) -> None:
        self.network = network
        self.is_granted = is_granted
        self.was_used = False
        self.refused: list[str] = []
        self.denials: list[str] = []  # why other connections failed, which few clients print
        self._channel, self.sandbox_end = socket.socketpair()
        self._open: set[socket.socket] = set()
        self._hosts: dict[socket.socket, str] = {}  # of the open connections to servers
        self._slots = threading.Semaphore(MAX_CONNECTIONS)
        self._closed = False
        self._thread = threading.Thread(target=self._accept, daemon=True)

    def __enter__(self) -> "Proxy":
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._closed = True
        for connection in (self._channel, *list(self._open)):
            _hang_up(connection, socket.SHUT_RDWR)
        self._thread.join()
        self._channel.close()
        self.sandbox_end.close()

    def close_ungranted(self) -> None:
        """Call it when `is_granted` has become stricter, since a tunnel that is open would carry on."""
        for server, host in self._hosts.copy().items():
            if not self.is_granted(host):
                _hang_up(server, socket.SHUT_RDWR)

    def _accept(self) -> None:
        if not (descriptors := socket.recv_fds(self._channel, 1, 1)[1]):
            return
        with socket.socket(fileno=descriptors[0]) as listener:
            listener.setblocking(False)
            watched = select.poll()
            watched.register(listener, select.POLLIN)
            watched.register(self._channel, select.POLLIN)
            while not self._closed:
                if watched.poll() and self._slots.acquire(timeout=0.1):
                    try:
                        threading.Thread(target=self._serve, args=(listener.accept()[0],), daemon=True).start()
                    except OSError:
                        self._slots.release()

    def _serve(self, client: socket.socket) -> None:
        self._open.add(client)
        try:
            with client, suppress(OSError), self._explaining(client):
                self._forward(client)
        finally:
            self._open.discard(client)
            self._slots.release()

    @contextmanager
    def _explaining(self, client: socket.socket) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            _add(self.denials, str(error))
            client.sendall(_answer("403 Forbidden", f"agentd: {error}\n"))

    def _may_reach(self, address: Address) -> bool:
        return not self.is_for_installs_only and self.is_granted(str(address))

    def _require_grant(self, address: Address) -> None:
        if self.is_for_installs_only:
            raise UserError(f"Only packages can be read without network=true. This request to {address} needs it.")
        self.network.check(address)
        if not self.is_granted(str(address)):
            _add(self.refused, str(address))
            raise UserError(f"A connection to {address} needs the owner's approval.")

    def _forward(self, client: socket.socket) -> None:
        head, early = _read_head(client)
        address, is_tunnel = _destination(head)
        if relay := self.relay:
            may_be_file = relay.serves(address) or FROM_UV.search(head)
            if relay.is_index(address) or (may_be_file and not self._may_reach(address)):
                if is_tunnel:
                    self._open_tunnel(relay, client, address)
                else:
                    self._read_package(relay, client, address, "http", head, early)
                return
        self._require_grant(address)
        link = self.network.connect(address, plain_http=not is_tunnel)
        with link.socket as server:
            self._open.add(server)
            self._hosts[server] = str(address)
            try:
                if self._closed:
                    return
                self.was_used = True
                for end in (client, server):
                    end.settimeout(None)
                    if end.family != socket.AF_UNIX:  # as it is behind an https:// proxy
                        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                if link.http_proxy:
                    _send_one_request(client, server, _rewritten(head, address, link), early)
                    copy(server, client)
                    return
                if is_tunnel:
                    client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
                server.sendall(early if is_tunnel else _rewritten(head, address, link) + early)
                upload = threading.Thread(target=copy, args=(client, server), daemon=True)
                upload.start()
                copy(server, client)
                upload.join()
            finally:
                self._open.discard(server)
                del self._hosts[server]

    def _open_tunnel(self, relay: "Relay", client: socket.socket, address: Address) -> None:
        """Be the other end of the tunnel, to see the request in it."""
        from agentd.safety.sandbox.certificates import server_context

        client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
        inner, scheme = client.dup(), "http"  # some clients tunnel plain HTTP too
        if client.recv(1, socket.MSG_PEEK) == TLS_HANDSHAKE:
            inner, scheme = server_context(address.host).wrap_socket(inner, server_side=True), "https"
        with inner, self._explaining(inner):
            self._read_package(relay, inner, address, scheme, *_read_head(inner))

    def _read_package(
        self, relay: "Relay", client: socket.socket, address: Address, scheme: str, head: bytes, early: bytes
    ) -> None:
        """Any other request to the host needs a grant, as it would anywhere else."""
        text = head.decode("latin-1")
        if not (request := re.match(r"(\S+) (?:http://[^/\s]+)?(/\S*) HTTP/1\.[01](?:\r?\n|$)", text)):
            raise UserError("The request is not valid HTTP/1.1.")
        method, url = request[1], f"{scheme}://{Address(address.host, None)}:{address.port}{request[2]}"
        has_own_login = re.search(r"(?im)^authorization:", text) and self._may_reach(address)
        client.settimeout(None)
        self.was_used = True
        if method in ("GET", "HEAD") and not has_own_login and (target := relay.find(url)):
            if method == "HEAD":  # uv asks whether it can read parts of a file, and then reads all of it
                client.sendall(_answer("405 Method Not Allowed"))
            else:
                relay.send(target, "".join(re.findall(r"(?im)^accept:.*", text)), client)
            return
        self._require_grant(address)
        link = self.network.connect(address, plain_http=scheme == "http")
        server = link.socket
        if scheme == "https":
            server = tls_context().wrap_socket(server, server_hostname=address.host)
        with server:
            _send_one_request(client, server, _rewritten(head, address, link), early)
            copy(server, client)


def _answer(status: str, text: str = "") -> bytes:
    body = text.encode()
    return f"HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body


def _read_head(client: socket.socket) -> tuple[bytes, bytes]:
    """The request's head, and what has come after it."""
    client.settimeout(HEAD_TIMEOUT)
    received = b""
    while not (end := re.search(rb"\r?\n\r?\n", received)):
        if len(received) > MAX_HEAD_LENGTH:
            raise UserError(f"The request's head is longer than {MAX_HEAD_LENGTH:,} bytes.")
        if not (chunk := client.recv(MAX_HEAD_LENGTH)):
            raise ConnectionAbortedError
        received += chunk
    return received[: end.start()], received[end.end() :]


def _destination(head: bytes) -> tuple[Address, bool]:
    """Where to connect, and whether a tunnel is wanted."""
    line = (head.splitlines() or [b""])[0].decode("latin-1")
    if not (request := re.fullmatch(r"CONNECT (\S+:\d+) \S+|\S+ (http://\S+) \S+", line)):
        raise UserError("The proxy takes CONNECT requests and http:// addresses.")
    return Address.parse(request[1] or request[2]), bool(request[1])


def _rewritten(head: bytes, address: Address, link: Link) -> bytes:
    line, *headers = head.splitlines()
    method, url, version = line.decode("latin-1").split(" ")
    parts, host = urlsplit(url), f"{Address(address.host, None)}:{address.port}".removesuffix(":80")
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    if link.http_proxy:
        target = f"http://{host}{target}"
    # One request a connection, since the next could be meant for another host.
    own = {"Host": host, "Connection": "close", **link.headers}
    start = [f"{method} {target} {version}", *(f"{name}: {value}" for name, value in own.items())]
    kept = [header for header in headers if not REWRITTEN.match(header)]
    return b"\r\n".join([*(text.encode("latin-1") for text in start), *kept, b"\r\n"])


def _send_one_request(client: socket.socket, server: socket.socket, head: bytes, early: bytes) -> None:
    """Forward exactly one request: the owner's proxy would send a second one to any host, granted or not."""
    import h11

    reader, writer = h11.Connection(h11.SERVER, 2 * MAX_HEAD_LENGTH), h11.Connection(h11.CLIENT)
    reader.receive_data(head + early)
    try:
        while writer.our_state in (h11.IDLE, h11.SEND_BODY):
            event = reader.next_event()
            if isinstance(event, h11.Request):
                if event.method.upper() in (b"CONNECT", b"TRACE"):  # TRACE would echo the proxy's password
                    raise UserError("That method cannot be used with an http:// address.")
                headers = [(name, value) for name, value in event.headers if name not in DROPPED]
                if (b"transfer-encoding", b"chunked") in headers:  # with both, the end of the body is ambiguous
                    headers = [(name, value) for name, value in headers if name != b"content-length"]
                event = h11.Request(method=event.method, target=event.target, headers=headers)
            if isinstance(event, h11.Event):
                server.sendall(writer.send(event) or b"")
                continue
            if reader.they_are_waiting_for_100_continue:
                client.sendall(reader.send(h11.InformationalResponse(status_code=100, headers=[])))
            reader.receive_data(client.recv(262_144))
    except h11.ProtocolError:
        raise UserError("The request is not valid HTTP/1.1.") from None


def _hang_up(connection: socket.socket, how: int) -> None:
    with suppress(OSError):
        connection.shutdown(how)


def _add(items: list[str], item: str) -> None:
    if item not in items and len(items) < MAX_REFUSED:
        items.append(item)
