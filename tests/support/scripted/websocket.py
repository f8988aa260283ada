"""The server's side of a WebSocket (RFC 6455), on a request of `chat_platform`."""

import base64
import hashlib
import itertools
import struct

TEXT, BINARY, CLOSE, PING, PONG = 1, 2, 8, 9, 10


def accept(request):
    key = request.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
    answer = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
    head = "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    request.connection.sendall(f"{head}Sec-WebSocket-Accept: {answer}\r\n\r\n".encode())
    return request.connection


def frame(opcode, data):
    if len(data) < 126:
        return bytes([0x80 | opcode, len(data)]) + data
    if len(data) < 2**16:
        return struct.pack("!BBH", 0x80 | opcode, 126, len(data)) + data
    return struct.pack("!BBQ", 0x80 | opcode, 127, len(data)) + data


def frames(request):
    """Each one's opcode and data, until the client closes."""
    while len(head := request.rfile.read(2)) == 2 and head[0] & 15 != CLOSE:
        length = head[1] & 127 if head[1] & 127 < 126 else int.from_bytes(request.rfile.read(2))
        mask = itertools.cycle(request.rfile.read(4))
        yield head[0] & 15, bytes(byte ^ next(mask) for byte in request.rfile.read(length))
