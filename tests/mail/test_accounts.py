"""Adding accounts: where the password goes, and what a mistake says."""

import io
import json
import sys

import pytest

from agentd.cli.app import execute
from agentd.errors import UserError
from agentd.mail import connections, providers
from agentd.mail.models import Server
from tests.support.mail_servers import PASSWORD, free_port
from tests.support.scripted.proxy import UpstreamProxy
from tests.support.scripted.site import Site

ME = "me@example.com"


@pytest.fixture
def mail(tmp_path, monkeypatch, capsys):
    def run(*arguments, password=PASSWORD):
        monkeypatch.setenv("AGENTD_HOME", str(tmp_path / "home"))
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(password.encode())))
        return execute(["mail", *arguments]), "".join(capsys.readouterr())

    return run


def test_add_list_and_remove(mail, servers, tmp_path):
    assert mail("add", "Me@Example.com", "--imap", servers.urls["imap"], "--smtp", servers.urls["smtp"])[0] == 0
    assert mail("add", ME, "--read-only")[0] == 0
    (row,) = json.loads(mail("list", "--json")[1])
    assert (row["address"], row["access"]) == (ME, "read-only")
    assert PASSWORD not in (tmp_path / "home/mail.json").read_text()
    assert mail("remove", ME)[0] == 0 and "No mail account" in mail()[1]
    assert PASSWORD not in (tmp_path / "home/secrets.json").read_text()


def test_a_mistake_is_explained_and_stores_nothing(mail, servers, monkeypatch):
    imap = ("--imap", servers.urls["imap"])
    assert "refused the sign-in" in mail("add", ME, *imap, password="wrøng")[1]
    assert "No password" in mail("add", ME, *imap, password="\n")[1]
    assert "Cannot reach" in mail("add", ME, *imap, "--smtp", f"smtp://127.0.0.1:{free_port()}")[1]
    assert "Check the port" in mail("add", ME, "--imap", f"imaps://127.0.0.1:{servers.imap}")[1]
    assert "hunter2" not in mail("add", ME, "--imap", "imaps://me:hunter2@127.0.0.1")[1]
    monkeypatch.delenv("SSL_CERT_FILE")
    for url in (servers.urls["imap"], f"imap://127.0.0.1:{servers.imap}"):
        assert "is not trusted" in mail("add", ME, "--imap", url)[1]
    assert "No mail account" in mail()[1]


def test_only_loopback_may_lack_tls():
    assert not connections._starts_tls(Server.parse("imap://127.0.0.1", "imap"), is_offered=False)
    with pytest.raises(UserError, match="password was not sent"):
        connections._starts_tls(Server.parse("imap://mail.example.test", "imap"), is_offered=False)


def test_both_servers_are_reached_through_the_owners_proxy(mail, servers, monkeypatch):
    with UpstreamProxy([servers.imaps, servers.smtp]) as proxy:
        monkeypatch.setenv("https_proxy", proxy.url("http"))
        host = "mail.example.test"
        code, said = mail("add", ME, f"--imap=imaps://{host}:{servers.imaps}", f"--smtp=smtp://{host}:{servers.smtp}")
        assert code == 0 and len(proxy.asked) == 2, said


def test_servers_are_looked_up(mail, servers, tmp_path, monkeypatch):
    assert providers.look_up("me@gmail.com").app_passwords
    with Site(tmp_path) as site:
        monkeypatch.setattr(providers, "LOOKUPS", [f"{site.url}/none", f"{site.url}/{{domain}}"])
        assert "--imap imaps://HOST" in mail("add", ME)[1]
        server = "<hostname>127.0.0.1</hostname><port>{}</port><socketType>{}</socketType>"
        site.page(
            "/example.com",
            f"""<clientConfig><emailProvider><incomingServer type="imap">{server.format(1, "plain")}</incomingServer>
            <incomingServer type="imap">{server.format(servers.imaps, "SSL")}<username>%EMAILLOCALPART%</username>
            </incomingServer><outgoingServer type="smtp">{server.format(servers.smtp, "STARTTLS")}</outgoingServer>
            </emailProvider></clientConfig>""",
        )
        code, said = mail("add", ME)
    assert code == 0 and f"{servers.urls['imap']} and {servers.urls['smtp']} as me." in said
