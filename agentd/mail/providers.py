"""Finds the servers of an address."""

from dataclasses import dataclass
from xml.etree import ElementTree

from agentd.errors import UserError
from agentd.storage.network import client_options

LOOKUP_TIMEOUT = 8
# Mozilla's autoconfig format: first from the domain itself, then from Thunderbird's list. Only the domain is sent.
LOOKUPS = (
    "https://autoconfig.{domain}/mail/config-v1.1.xml",
    "https://{domain}/.well-known/autoconfig/mail/config-v1.1.xml",
    "https://autoconfig.thunderbird.net/v1.1/{domain}",
)
SCHEME_ENDINGS = {"SSL": "s", "STARTTLS": ""}


@dataclass(frozen=True)
class Provider:
    imap: str
    smtp: str | None
    domains: str = ""
    app_passwords: str = ""  # where one is made
    oauth: str | None = None
    files_sent: bool = False  # its SMTP server puts a copy in Sent
    user: str = "%EMAILADDRESS%"

    def user_for(self, address: str) -> str:
        return self.user.replace("%EMAILADDRESS%", address).replace("%EMAILLOCALPART%", address.partition("@")[0])


PROVIDERS = (
    Provider(
        "imaps://imap.gmail.com",
        "smtps://smtp.gmail.com",
        "gmail.com googlemail.com",
        "https://myaccount.google.com/apppasswords",
        oauth="google",
        files_sent=True,
    ),
    Provider(
        "imaps://outlook.office365.com",
        "smtp://smtp-mail.outlook.com",
        "outlook.com hotmail.com live.com msn.com",
        oauth="microsoft",
        files_sent=True,
    ),
    Provider("imaps://outlook.office365.com", "smtp://smtp.office365.com", oauth="microsoft", files_sent=True),
    Provider(
        "imaps://imap.mail.me.com",
        "smtp://smtp.mail.me.com",
        "icloud.com me.com mac.com",
        "https://account.apple.com, under Sign-In and Security",
    ),
    Provider(
        "imaps://imap.fastmail.com",
        "smtps://smtp.fastmail.com",
        "fastmail.com fastmail.fm",
        "https://app.fastmail.com/settings/security",
    ),
    Provider(
        "imaps://imap.mail.yahoo.com",
        "smtps://smtp.mail.yahoo.com",
        "yahoo.com ymail.com",
        "https://login.yahoo.com/account/security",
    ),
)


def by_server(url: str | None) -> Provider | None:
    """The known provider that runs this server, whatever the address's domain."""
    return next((each for each in PROVIDERS if _host(url) in (_host(each.imap), _host(each.smtp))), None)


def _host(url: str | None) -> str:
    return (url or "").lower().partition("://")[2].strip("/").partition(":")[0]


def look_up(address: str) -> Provider:
    import httpx

    domain = address.partition("@")[2]
    if known := next((each for each in PROVIDERS if domain in each.domains.split()), None):
        return known
    for url in (pattern.format(domain=domain) for pattern in LOOKUPS):
        try:
            # No redirect is followed: one to plain HTTP would let anyone name the server that gets the password.
            if found := _parse(httpx.get(url, timeout=LOOKUP_TIMEOUT, **client_options(url)).content, domain):
                return found
        except (httpx.HTTPError, ElementTree.ParseError):
            continue
    options = "--imap imaps://HOST --smtp smtps://HOST"
    raise UserError(f"Found no mail servers for {domain}. Name them: `agentd mail add {address} {options}`.")


def _parse(document: bytes, domain: str) -> Provider | None:
    urls: dict[str, str] = {}
    user = ""
    for server in ElementTree.fromstring(document).iterfind(".//*[hostname]"):
        protocol, ending = server.get("type", ""), SCHEME_ENDINGS.get(server.findtext("socketType", ""))
        if protocol in ("imap", "smtp") and ending is not None:
            host = server.findtext("hostname", "").replace("%EMAILDOMAIN%", domain)
            urls.setdefault(protocol, f"{protocol}{ending}://{host}:{server.findtext('port', '')}")
            user = user or server.findtext("username", "")
    return Provider(urls["imap"], urls.get("smtp"), user=user or Provider.user) if "imap" in urls else None
