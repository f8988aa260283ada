"""A sign-in at the terminal: the browser comes back to this machine, or the owner pastes its final address."""

import os
import select
import sys
import time
import webbrowser
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any
from urllib.parse import parse_qs, urlsplit

from agentd.cli.output import note, say
from agentd.errors import UserError
from agentd.safety.oauth.models import Client
from agentd.safety.oauth.service import ATTEMPT_TIMEOUT, SignIns, how_to

CHECK_SECONDS = 0.25  # how soon the command notices that the address was pasted in a chat


@contextmanager
def adding_account(sign_ins: SignIns, name: str, client: Client) -> Iterator[None]:
    """Signs in for an account that the block stores. If either fails, a new account's sign-in is forgotten."""
    is_new = name not in sign_ins.store.all()
    try:
        sign_in(sign_ins, name, client)
        yield
    except BaseException as error:
        if is_new:
            sign_ins.remove(name)
        if isinstance(error, UserError | ConnectionError):
            raise UserError(f"{str(error).removesuffix(how_to(name)).strip()} Run this command again.") from None
        raise


def sign_in(sign_ins: SignIns, name: str, client: Client | None = None) -> None:
    started, url = time.time(), sign_ins.start(name, client)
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
        while sign_ins.since(name) < started:
            address = _next_address(listener)
            if address is None or time.time() > started + ATTEMPT_TIMEOUT:
                raise UserError(f"No address came, so nothing has changed. {how_to(name)}")
            if _accepts(sign_ins, name, address):
                sign_ins.finish(name)
                break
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


def _next_address(listener: Listener | None) -> str | None:
    """Empty if none has come yet, and None at the end of the input."""
    sources: list[Any] = [sys.stdin, listener] if listener else [sys.stdin]
    ready = select.select(sources, [], [], CHECK_SECONDS)[0]
    if not ready:
        return ""
    if listener and listener in ready:
        listener.address = ""
        listener.handle_request()
        return listener.address
    pasted = os.read(sys.stdin.fileno(), 65536)
    return pasted.decode(errors="replace").strip() if pasted else None


def _accepts(sign_ins: SignIns, name: str, address: str) -> bool:
    try:
        return bool(address) and sign_ins.accept(address) == name
    except UserError as error:
        note(str(error))
        return False
