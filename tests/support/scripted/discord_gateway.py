"""Discord's gateway: sessions that can be resumed, intents, heartbeats and a compressed stream."""

import json
import socket
import threading
import zlib
from contextlib import suppress

from tests.support.scripted import websocket

GUILD_MESSAGES, DIRECT_MESSAGES, MESSAGE_CONTENT = 1 << 9, 1 << 12, 1 << 15
OTHER_PRIVILEGED = 1 << 1 | 1 << 8
DISPATCH, HEARTBEAT, IDENTIFY, RESUME, RECONNECT, INVALID_SESSION, HELLO, ACK = 0, 1, 2, 6, 7, 9, 10, 11


class Closed(Exception):
    pass


class Connection:
    def __init__(self, server, request):
        self.server, self.socket = server, websocket.accept(request)
        self.stream = zlib.compressobj() if request.fields.get("compress") == "zlib-stream" else None

    def send(self, op, data=None, **fields):
        if not self.server.deaf:
            payload = json.dumps({"op": op, "d": data, "s": None, "t": None} | fields).encode()
            if self.stream:
                payload = self.stream.compress(payload) + self.stream.flush(zlib.Z_SYNC_FLUSH)
            self.write(websocket.BINARY if self.stream else websocket.TEXT, payload)

    def write(self, opcode, data):
        with suppress(OSError):
            self.socket.sendall(websocket.frame(opcode, data))


class Gateway:
    """Only the newest session gets events. While it is disconnected they are kept, until it ends."""

    def __init__(self, server, bot, guild):
        self.server, self.bot, self.guild = server, bot, guild
        self.session = self.connection = None
        self.identified = self.resumed = self.intents = 0
        self._events = []
        self._lock = threading.RLock()

    def push(self, type, data):
        with self._lock:
            needed = (GUILD_MESSAGES if "guild_id" in data else DIRECT_MESSAGES) if type.startswith("MESSAGE") else 0
            if self.session and self.intents & needed == needed:
                self._events.append({"t": type, "s": len(self._events) + 1, "data": data})
                if self.connection:
                    self.connection.send(DISPATCH, **self._events[-1])

    def ask_to_reconnect(self):
        with self._lock:
            self.connection.send(RECONNECT)
            self.connection = None

    def serve(self, request):
        connection = Connection(self.server, request)
        try:
            if (request.fields.get("v"), request.fields.get("encoding")) != ("10", "json"):
                raise Closed(4012)
            connection.send(HELLO, {"heartbeat_interval": 41250})
            for _, data in websocket.frames(request):
                with self._lock:
                    self._receive(connection, **json.loads(data))
        except Closed as closed:
            self.server.refused.append(("gateway", str(closed)))
            connection.write(websocket.CLOSE, closed.args[0].to_bytes(2))
        finally:
            with self._lock, suppress(OSError):
                if self.connection is connection:
                    self.connection = None
                connection.socket.shutdown(socket.SHUT_RDWR)

    def _receive(self, connection, op, d):
        if op == HEARTBEAT:
            return connection.send(ACK)
        if op not in (IDENTIFY, RESUME):
            raise Closed(4001)
        if d["token"] != self.server.token:
            raise Closed(4004)
        return self._identify(connection, d) if op == IDENTIFY else self._resume(connection, d)

    def _identify(self, connection, data):
        if data["intents"] & (OTHER_PRIVILEGED | (0 if self.server.has_intent else MESSAGE_CONTENT)):
            raise Closed(4014)
        self.identified += 1
        self.session, self.intents = f"session-{self.identified}", data["intents"]
        self.connection, self._events = connection, []
        ready = {"v": 10, "user": self.bot, "guilds": [{"id": self.guild["id"], "unavailable": True}]}
        self.push("READY", ready | {"session_id": self.session, "resume_gateway_url": self.server.gateway_url})
        self.push("GUILD_CREATE", self.guild)

    def _resume(self, connection, data):
        if data["session_id"] != self.session:
            return connection.send(INVALID_SESSION, False)
        if not 0 < data["seq"] <= len(self._events):
            raise Closed(4007)
        self.resumed += 1
        self.connection = connection
        for event in self._events[data["seq"] :]:
            connection.send(DISPATCH, **event)
        return self.push("RESUMED", {})
