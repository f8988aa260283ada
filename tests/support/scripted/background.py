"""Runs a `socketserver` server in a thread."""

import threading

POLL_INTERVAL = 0.02  # how long a stop may take


def start(server):
    threading.Thread(target=server.serve_forever, args=[POLL_INTERVAL], daemon=True).start()


def stop(server):
    server.shutdown()
    server.server_close()
