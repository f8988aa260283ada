"""Runs on a conversation's localhost: `python forward.py PORT [UID LISTENER LOCK TABLE…]`.

It passes each connection of the listening socket, which is the machine's, on to PORT, until the lock comes free.
Only the user UID is served, going by the machine's tables of TCP sockets, which are passed as descriptors too.
Given only PORT, it fails if nothing listens there.
"""

import fcntl
import socket
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress

IPV4_MAPPED = "0000000000000000FFFF0000"  # how tcp6 begins an IPv4 address


def copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while chunk := source.recv(262_144):
            target.sendall(chunk)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)


def _serve(client: socket.socket, port: int) -> None:
    with client, suppress(OSError), socket.create_connection(("localhost", port)) as server:
        (upload := threading.Thread(target=copy, args=(client, server), daemon=True)).start()
        copy(server, client)
        upload.join()


def hex_address(address: tuple[str, int]) -> str:
    """As /proc/net/tcp writes it. The same address in tcp6 ends with this."""
    return f"{socket.inet_aton(address[0])[::-1].hex().upper()}:{address[1]:04X}"


def _is_from(uid: int, client: socket.socket, tables: Sequence[int]) -> bool:
    with suppress(OSError):
        source, target = hex_address(client.getpeername()), hex_address(client.getsockname())
        for table, prefix in zip(tables, ("", IPV4_MAPPED), strict=False):
            with open(table, closefd=False) as lines:
                lines.seek(0)
                for row in map(str.split, lines):
                    # A closed socket has no inode, and is listed as root's.
                    if row[1:3] == [prefix + source, prefix + target] and row[9] != "0":
                        return int(row[7]) == uid
    return False


def _accept(listener: socket.socket, port: int, uid: int, tables: Sequence[int]) -> None:
    while True:
        if _is_from(uid, client := listener.accept()[0], tables):
            threading.Thread(target=_serve, args=(client, port), daemon=True).start()
        else:
            client.close()


def main(port: int, uid: int = -1, listener: int = -1, lock: int = -1, *tables: int) -> None:
    socket.create_connection(("localhost", port), timeout=5).close()
    if listener >= 0:
        threading.Thread(target=_accept, args=(socket.socket(fileno=listener), port, uid, tables), daemon=True).start()
        fcntl.flock(lock, fcntl.LOCK_EX)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
