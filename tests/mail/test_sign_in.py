"""The dialogues that add Gmail, Outlook and Google Calendar. Only the providers' addresses are replaced."""

import getpass
import os
import pty
import re
import select
import sys
import termios
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from agentd.calendars import accounts as calendar_accounts
from agentd.cli import sign_in
from agentd.cli.app import execute
from agentd.mail import providers
from agentd.safety.oauth import presets
from agentd.safety.oauth.service import SignIns
from tests.support.calendars import Radicale
from tests.support.harness import WAIT_TIMEOUT, unique, until
from tests.support.mail_servers import letter
from tests.support.scripted.model import call
from tests.support.scripted.oauth import AuthorizationServer, visit

SECRET = "own-client-secret"
OUTLOOK_SCOPES = {"https://outlook.office.com/IMAP.AccessAsUser.All", "https://outlook.office.com/SMTP.Send"}
MAIL_SCOPES = {"own-client": {"https://mail.google.com/"}, "public-client": OUTLOOK_SCOPES}


@pytest.fixture
def authority(monkeypatch):
    """Google gives a refresh token only for `access_type=offline`, and Microsoft only for its scope."""
    with AuthorizationServer() as server:
        server.clients["public-client"] = {"secret": None}
        server.is_offline = lambda grant: grant.get("access_type") == "offline" or "offline_access" in grant["scope"]
        for name in ("google", "microsoft"):

            def on_loopback(*arguments, preset=getattr(presets, name)):  # noqa: B008
                return preset(*arguments).model_copy(update=server.endpoints)

            monkeypatch.setattr(presets, name, on_loopback)
        yield server


@pytest.fixture
def owner(owner, authority, monkeypatch):
    def user_of(token):
        grant = authority.access.get(token)
        return grant and MAIL_SCOPES[grant["client_id"]] <= set(grant["scope"].split()) and grant["login_hint"]

    monkeypatch.setattr(owner.servers, "user_of", user_of)
    monkeypatch.setenv("AGENTD_HOME", str(owner.home.root))
    return owner


def at(owner, domain, monkeypatch):
    monkeypatch.setattr(providers, "PROVIDERS", [replace(providers.look_up(f"me@{domain}"), **owner.servers.urls)])
    owner.address = f"{unique('me')}@{domain}"
    return owner.address


class Terminal:
    def __init__(self, keyboard):
        self.keyboard, self.shown = keyboard, ""

    def shows(self, pattern):
        while not (found := re.search(pattern, self.shown)):
            assert select.select([self.keyboard], [], [], WAIT_TIMEOUT)[0], self.shown
            self.shown += os.read(self.keyboard, 4096).decode()
        return found[0]

    def type(self, line):
        os.write(self.keyboard, f"{line}\n".encode())

    def type_hidden(self, prompt, line):
        self.shows(prompt)
        until(lambda: not termios.tcgetattr(self.keyboard)[3] & termios.ECHO)
        self.type(line)

    def final_address(self):
        return visit(self.shows(r"http://\S+/authorize\S+(?=\s)"))


@contextmanager
def command(*arguments, status=0):
    """Runs it on a terminal with no screen, where the port that the browser would come back to is taken."""
    keyboard, device = pty.openpty()
    name = os.ttyname(device)
    with (
        pytest.MonkeyPatch.context() as patch,
        os.fdopen(device) as stdin,
        Path(name).open("w", buffering=1) as stdout,
        ThreadPoolExecutor() as pool,
    ):
        for stream, file in {"stdin": stdin, "stdout": stdout, "stderr": stdout}.items():
            patch.setattr(sys, stream, file)
        # Or else getpass would ask on the terminal that runs the tests.
        patch.setattr(getpass, "os", SimpleNamespace(**vars(os) | {"open": lambda _, flags: os.open(name, flags)}))
        patch.setattr(sign_in.webbrowser, "open", lambda url: None)
        patch.setattr(sign_in, "Listener", Mock(side_effect=OSError("Address already in use")))
        done, terminal = pool.submit(execute, list(arguments)), Terminal(keyboard)
        try:
            yield terminal
            assert done.result(WAIT_TIMEOUT) == status
        finally:
            os.write(keyboard, b"\x04")
    os.close(keyboard)


def test_gmail_is_added_at_a_terminal_refreshes_and_is_renewed_in_a_chat(owner, authority, monkeypatch):
    with command("mail", "add", at(owner, "gmail.com", monkeypatch), "--client-id", "own-client") as terminal:
        terminal.type_hidden("Client secret", SECRET)
        terminal.type(terminal.final_address())
        terminal.shows("Added")
    assert SECRET not in terminal.shown
    owner.gets(letter("By token"))
    authority.access.clear()
    assert "By token" in owner.search() and authority.refreshes == 1

    authority.revoke_all()
    assert f"/login mail:{owner.address}" in owner.search()
    owner.command("main", f"/login {owner.address}")
    (url,) = re.findall("<(.*)>", owner.heard("main", "Open this link")["text"])
    owner.command("main", visit(url))
    owner.heard("main", "Signed in")
    owner.begin(call("mail_send", to="bo@example.net", subject="Hello", body=""))
    assert "Sent to" in owner.answer()


def test_outlook_is_begun_at_a_terminal_finished_in_a_chat_and_changed_with_no_new_sign_in(owner, monkeypatch):
    with command("mail", "add", address := at(owner, "outlook.com", monkeypatch), status=1) as terminal:
        terminal.shows("--client-id ID")
    with command("mail", "add", address, "--client-id", "public-client") as terminal:
        owner.command("main", terminal.final_address())
        owner.heard("main", "Signed in")
        terminal.shows("Added")
    with command("mail", "add", address, "--read-only") as terminal:
        terminal.shows("read-only")
    owner.gets(letter("By token"))
    assert "By token" in owner.search()


@pytest.mark.parametrize("fault", ["no address", "no access to IMAP"])
def test_an_account_that_was_not_added_leaves_no_sign_in_and_says_to_add_it_again(owner, monkeypatch, fault):
    monkeypatch.setattr(owner.servers, "user_of", lambda token: None)
    address = at(owner, "outlook.com", monkeypatch)
    with command("mail", "add", address, "--client-id", "public-client", status=1) as terminal:
        final = terminal.final_address()
        terminal.type("\x04" if fault == "no address" else final)
        terminal.shows("Run this command again")
    assert "login" not in terminal.shown.rpartition("paste")[2]
    assert not SignIns(owner.home).store.all() and not owner.mail.accounts.all()


def test_google_calendar_is_added_at_a_terminal(owner, authority, tmp_path, monkeypatch):
    with Radicale(tmp_path).running() as server:

        def check_token(environ):
            grant = authority.access.get(environ["HTTP_AUTHORIZATION"].removeprefix("Bearer "), {})
            is_valid = grant.get("scope") == "https://www.googleapis.com/auth/calendar"
            environ["HTTP_AUTHORIZATION"] = server.authorization if is_valid else ""

        server.before = check_token
        monkeypatch.setitem(calendar_accounts.PROVIDERS, "google", server.url)
        with command("calendar", "add", "google", "--user", "ada@gmail.com", "--client-id", "own-client") as terminal:
            terminal.type_hidden("Client secret", SECRET)
            terminal.type(terminal.final_address())
            terminal.shows("Added google: Home")
