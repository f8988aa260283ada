"""Runs inside the sandbox just before a command that has the network: `python launch.py FD PORT COMMAND…`.

It sends a listening socket of the sandbox's network through FD, for the proxy to serve. It adds to every such start,
so it imports little.
"""

import _signal as signal  # type: ignore[import-not-found]
import _socket as socket
import os
import sys

PORT = 3128


def listen(descriptor: int, port: int, command: list[str]) -> None:
    listener, channel = socket.socket(), socket.socket(fileno=descriptor)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # an earlier command may have had this port
    listener.bind(("127.0.0.1", port))
    listener.listen(256)
    channel.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, listener.fileno().to_bytes(4, sys.byteorder))])
    channel.close()
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the command would inherit that
        signal.signal(ignored, signal.SIG_DFL)
    os.execvp(command[0], command)


if __name__ == "__main__":
    listen(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
