"""Signed-in connections to an account's servers, through the owner's proxy and with verified TLS."""

import imaplib
import select
import smtplib
import socket
import ssl
import time
from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from imapclient import IMAPClient
from imapclient.exceptions import LoginError
from imapclient.response_parser import parse_message_list

from agentd.errors import UserError, explain
from agentd.mail.models import Account, Server, SignInRefused
from agentd.storage import connections
from agentd.storage.network import proxy_for, tls_context

TIMEOUT = 60
POLL_SECONDS = 15  # on a server without IDLE
PASSING_REFUSALS = ("[UNAVAILABLE]", "[INUSE]", "[LIMIT]", "socket error")


def _open(server: Server) -> socket.socket:
    host = f"[{server.host}]" if ":" in server.host else server.host
    connection = connections.connect(server.host, server.port, proxy_for(f"https://{host}:{server.port}"))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.settimeout(connections.CONNECT_TIMEOUT)  # a TLS port that is spoken to in plain text never greets
    return tls_context().wrap_socket(connection, server_hostname=server.host) if server.is_tls else connection


class Imap(IMAPClient):  # type: ignore[misc]
    def __init__(self, server: Server) -> None:
        self.server = server
        super().__init__(server.host, server.port, ssl=server.is_tls, timeout=TIMEOUT)
        self.normalise_times = False

    def _create_IMAP4(self) -> imaplib.IMAP4:
        server = self.server

        class Connection(imaplib.IMAP4):
            def _create_socket(self, timeout: float | None) -> socket.socket:
                return _open(server)

        return Connection(server.host, server.port)

    def find(self, *criteria: bytes) -> list[int]:
        """UIDs, the lowest first. IMAPClient's `search` leaves brackets and wildcards unquoted: see `query.text`."""
        charset = [] if all(map(bytes.isascii, criteria)) else [b"CHARSET", b"UTF-8"]
        return sorted(parse_message_list(self._raw_command_untagged(b"SEARCH", [*charset, *criteria])))

    def wait(self, seconds: float, goes_on: Callable[[], bool]) -> None:
        """Return when the folder may have changed, the time is up, or `goes_on` says no."""
        if self._imap.untagged_responses.pop("EXISTS", None):  # told in passing, during another command
            return
        can_idle = self.has_capability("IDLE")
        deadline = time.monotonic() + (seconds if can_idle else POLL_SECONDS)
        if can_idle:
            self.idle()
        has_news = can_idle and (self.idle_check(0) or "EXISTS" in self._imap.untagged_responses)
        while not has_news and time.monotonic() < deadline and goes_on():
            poll = select.poll()
            poll.register(self.socket(), select.POLLIN)
            has_news = poll.poll(1000)
        if can_idle:
            self.idle_done()
        else:
            self.noop()

    def _poll_socket(self, sock: socket.socket, timeout: float | None = None) -> bool:
        """Makes `idle_check` always read: news that came together with the start of IDLE is already in a buffer."""
        return True


class Smtp(smtplib.SMTP):
    def __init__(self, server: Server) -> None:
        self.server = server
        super().__init__(server.host, server.port, local_hostname="[127.0.0.1]")  # recipients would see a name

    def _get_socket(self, host: str, port: int, timeout: float) -> socket.socket:
        return _open(self.server)


@contextmanager
def imap(account: Account, credential: str) -> Iterator[Imap]:
    server = Server.parse(account.imap, "imap")
    with _explained(server), Imap(server) as client:
        if _starts_tls(server, client.has_capability("STARTTLS")):
            client.starttls(tls_context())
        try:
            if account.oauth:
                client.oauth2_login(account.user, credential)
            elif f"{account.user}{credential}".isascii() and not client.has_capability("AUTH=PLAIN"):
                client.login(account.user, credential)
            else:
                client.plain_login(account.user, credential)
        except LoginError as error:
            if any(sign in str(error) for sign in PASSING_REFUSALS):
                raise
            raise _refusal(account, server) from None
        yield client


@contextmanager
def smtp(account: Account, credential: str) -> Iterator[Smtp]:
    server = Server.parse(account.smtp or "", "smtp")
    with _explained(server):
        client = Smtp(server)
        try:
            client.ehlo()
            if _starts_tls(server, client.has_extn("starttls")):
                client.starttls(context=tls_context())
                client.ehlo()
            if client.sock:
                client.sock.settimeout(TIMEOUT)
            if client.has_extn("auth"):
                _authenticate(client, account, credential)
            yield client
        except smtplib.SMTPAuthenticationError as error:
            raise _refusal(account, server) if error.smtp_code >= 500 else error from None
        finally:
            with suppress(OSError):  # a message that was accepted stays accepted
                client.quit()
            client.close()


def _authenticate(client: Smtp, account: Account, credential: str) -> None:
    if account.oauth:
        answer: Any = f"user={account.user}\1auth=Bearer {credential}\1\1"
        client.auth("XOAUTH2", lambda challenge=None: answer if challenge is None else "")
    elif f"{account.user}{credential}".isascii():
        client.login(account.user, credential)
    else:  # smtplib sends only ASCII
        code, reply = client.docmd("AUTH PLAIN", b64encode(f"\0{account.user}\0{credential}".encode()).decode())
        if code != 235:
            raise smtplib.SMTPAuthenticationError(code, reply)


def _starts_tls(server: Server, is_offered: bool) -> bool:
    if not (server.is_tls or is_offered or server.is_loopback):
        raise UserError(f"{server} offers no STARTTLS, so the password was not sent. Use imaps:// and smtps://.")
    return is_offered and not server.is_tls


def _refusal(account: Account, server: Server) -> SignInRefused:
    hint = "Check that the account allows IMAP and SMTP." if account.oauth else "Many providers want an app password."
    return SignInRefused(f"{server} refused the sign-in of {account.user}. {hint} {account.renewal}")


@contextmanager
def _explained(server: Server) -> Iterator[None]:
    try:
        yield
    except ssl.SSLCertVerificationError as error:
        fix = "If it is your own server, name its authority's file in SSL_CERT_FILE."
        raise UserError(f"The certificate of {server} is not trusted ({error.verify_message}). {fix}") from None
    except ssl.SSLError as error:
        raise UserError(f"TLS with {server} failed ({error.reason}). Check the port and the scheme.") from None
    except (imaplib.IMAP4.error, smtplib.SMTPException) as error:
        raise UserError(f"The mail server {server} failed: {' '.join(str(error).split())[:300]}") from None
    except OSError as error:
        raise UserError(f"Cannot reach {server} ({explain(error)}). Check its address and the network.") from None
