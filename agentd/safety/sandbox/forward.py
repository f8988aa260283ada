"""Runs on a conversation's localhost: `python forward.py PORT [LISTENER LOCK]`.

It passes each connection of the listening socket, which is the machine's, on to PORT, until the lock comes free.
Given only PORT, it fails if nothing listens there.
"""

import fcntl
import socket
import sys
import threading
from contextlib import suppress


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


def _accept(listener: socket.socket, port: int) -> None:
    while True:
        threading.Thread(target=_serve, args=(listener.accept()[0], port), daemon=True).start()


def main(port: int, listener: int = -1, lock: int = -1) -> None:
    socket.create_connection(("localhost", port), timeout=5).close()
    if listener >= 0:
        threading.Thread(target=_accept, args=(socket.socket(fileno=listener), port), daemon=True).start()
        fcntl.flock(lock, fcntl.LOCK_EX)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
