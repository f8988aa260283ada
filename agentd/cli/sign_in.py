"""A sign-in at the terminal: the browser comes back to this machine, or the owner pastes its final address."""

import os
import select
import sys
import webbrowser
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any
from urllib.parse import parse_qs, urlsplit

from agentd.cli.output import note, say
from agentd.errors import UserError
from agentd.safety.oauth.models import Client
from agentd.safety.oauth.service import ATTEMPT_TIMEOUT, SignIns, how_to


def sign_in(sign_ins: SignIns, name: str, client: Client | None = None) -> None:
    url = sign_ins.start(name, client)
    port = urlsplit(parse_qs(urlsplit(url).query)["redirect_uri"][0]).port or 80
    with ExitStack() as stack:
        listener = None
        with suppress(OSError):  # the port is taken, but pasting still works
            listener = stack.enter_context(Listener(("127.0.0.1", port), Callback))
        note(f"Open this address, and sign in to {name}:\n")
        say(url)
        note("\nIf the browser ends on a page that does not load, paste that page's address here.")
        has_screen = sys.platform == "darwin" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
        if has_screen and sys.stdin.isatty():
            webbrowser.open(url)
        while not _accepts(sign_ins, name, _next_address(name, listener)):
            pass
    sign_ins.finish(name)
    say(f"Signed in to {name}.")


class Listener(HTTPServer):
    address = ""


class Callback(BaseHTTPRequestHandler):
    server: Listener
    timeout = 2  # browsers open connections that they never use

    def do_GET(self) -> None:
        if "state=" in self.path:
            self.server.address = f"127.0.0.1:{self.server.server_port}{self.path}"
        self.send_response(200)
        self.send_header("Content-Type", "text/plain")
        self.end_headers()
        self.wfile.write(b"You can close this page and go back to the terminal.")

    def log_message(self, *_: Any) -> None:
        """Log nothing, since the request's address holds the sign-in code."""


def _next_address(name: str, listener: Listener | None) -> str:
    sources: list[Any] = [sys.stdin, listener] if listener else [sys.stdin]
    ready = select.select(sources, [], [], ATTEMPT_TIMEOUT)[0]
    if listener and listener in ready:
        listener.address = ""
        listener.handle_request()
        return listener.address
    if not (pasted := ready and os.read(sys.stdin.fileno(), 65536)):
        raise UserError(f"No address came, so nothing has changed. {how_to(name)}")
    return pasted.decode(errors="replace").strip()


def _accepts(sign_ins: SignIns, name: str, address: str) -> bool:
    try:
        return bool(address) and sign_ins.accept(address) == name
    except UserError as error:
        note(str(error))
        return False
