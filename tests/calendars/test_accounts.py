"""`agentd calendar`, discovery and sign-in."""

import io
import json
from dataclasses import replace
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest

from agentd.calendars.accounts import Accounts
from agentd.calendars.client import Client
from agentd.calendars.models import Account
from agentd.calendars.service import CalendarService
from agentd.errors import UserError
from agentd.safety.secrets import Secrets
from agentd.storage.home import Home
from tests.support.calendars import PASSWORD, answering, event, ics, serving
from tests.support.inline import cli
from tests.support.scripted.oauth import AuthorizationServer, sign_in


@pytest.fixture
def accounts(tmp_path):
    home = Home(tmp_path / "home")
    home.create()
    return Accounts(home, Secrets(home))


@pytest.fixture
def command(tmp_path, monkeypatch):
    def run(*arguments, piped=""):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(piped.encode())))
        done = cli(SimpleNamespace(env={"AGENTD_HOME": str(tmp_path / "home")}), "calendar", *arguments)
        return done.returncode, done.stdout + done.stderr

    return run


def test_an_account_is_tested_added_renewed_and_removed(server, command, accounts):
    add = "add", server.url, "--user", server.user
    assert "refused the user name or password" in command(*add, piped="wrong\n")[1]
    assert "--user" in command("add", server.url)[1]
    assert "No password was given" in command(*add)[1]
    assert (accounts.store.all(), accounts.secrets.stored()) == ([], {})
    for _ in range(2):
        assert command(*add, piped=f"\ufeff{PASSWORD}\r\n")[0] == 0
    (row,) = json.loads(command("list", "--json")[1])
    assert row["url"] == f"{server.url}/{server.user}/"
    assert PASSWORD not in accounts.secrets.redact(PASSWORD) + accounts.store.file.text()
    assert command("remove", row["name"])[0] == 0
    assert (accounts.store.all(), accounts.secrets.stored()) == ([], {})


def test_an_account_that_moved_to_another_host_is_found(server, command, accounts):
    with serving(answering("301 Moved", Location=server.url.replace("127.0.0.1", "localhost"))) as front:
        assert command("add", front.replace("//", f"//{server.user}@"), piped=PASSWORD)[0] == 0
    assert accounts.store.all()[0].url.startswith("http://localhost:")


def test_a_password_goes_neither_in_the_clear_nor_from_a_public_server_to_a_private_one():
    public = Client(Account("a", "caldav", "https://caldav.example.com/"), str)
    public._check("https://p42-caldav.example.com/", has_password=True)
    for url, why in [("http://caldav.example.com/", "not be encrypted"), ("https://127.0.0.1/", "private address")]:
        with pytest.raises(UserError, match=why):
            public._check(url, has_password=True)


def test_an_ics_address_stays_secret_and_a_dead_one_hides_no_other_account(server, command, accounts, no_child):
    calendars = CalendarService(accounts, lambda: ZoneInfo("UTC"))
    server.put("a", event("Dentist", "DTSTART:20270105T100000Z"))
    command("add", server.url, "--user", server.user, piped=PASSWORD)
    with serving(answering("200 OK", "\ufeff" + ics(event("Match", "DTSTART:20270105T090000Z")))) as feed:
        said = command("add", "--name", "club", piped=f"{feed}/private-token.ics")[1]
        listing, _ = calendars.read(*calendars.window("2027-01-05", "2027-01-05"))
        assert [each.title for each in listing.occurrences] == ["Match", "Dentist"]
    listing, _ = calendars.read(*calendars.window("2027-01-05", "2027-01-05"))
    assert [each.title for each in listing.occurrences] == ["Dentist"]
    assert listing.problems[0].startswith("club could not be read")
    assert "private-token" not in f"{said} {listing} {command('list', '--json')} {accounts.store.file.text()}"
    assert accounts.draft("webcal://example.com/a.ics").url == "https://example.com/a.ics"


def test_an_oauth_account_sends_its_token_and_renews_a_rejected_one(server, accounts):
    account = replace(accounts.draft("google", "ada@example.com"), url=server.url)
    with AuthorizationServer() as authority:
        sign_in(accounts.sign_ins, account.sign_in, authority.client())

        def accept_the_second_token(environ):
            is_valid = environ["HTTP_AUTHORIZATION"].removeprefix("Bearer ") in authority.issued[1:]
            environ["HTTP_AUTHORIZATION"] = server.authorization if is_valid else ""

        server.before = accept_the_second_token
        assert [calendar.name for calendar in accounts.add(account)] == ["Home"]
        accounts.remove("google")
        assert (authority.refreshes, accounts.sign_ins.store.all()) == (1, {})
