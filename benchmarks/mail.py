"""Search and reading in an inbox of 100,000 messages, and how soon a new one starts a function.

The server is Dovecot with no full-text index, which is the slowest case. It builds its cache of headers during the
first searches, so those are reported apart.
"""

import os
import random
import sys
import time

from agentd.mail.models import Account
from agentd.mail.reading import Reader
from agentd.mail.service import Accounts, MailService
from benchmarks.measure import report_ms, running_daemon, timed
from tests.support.functions import Bench
from tests.support.mail_servers import PASSWORD, MailServers, letter

ME = "me@example.com"
QUERIES = {
    "the newest": "",
    "a common word": "word7",
    "unread": "is:unread",
    "recent": "since:2d",
    "with attachments": "has:attachment",
    "an old sender": "from:landlord",
    "an old subject": "lease",
    "a word that is nowhere": "zebra",
    "every body": "body:boiler",
}


def fill(servers, count):
    chance, began = random.Random(1), int(time.time()) - count * 600
    (folder := servers.root / "mail" / ME / "cur").mkdir(parents=True)
    for number in range(count):
        words = " ".join(f"word{chance.randrange(5000)}" for _ in range(200))
        sender, subject = f"person{number % 900}", f"Topic {number}"
        if number == 10:
            sender, subject, words = "landlord", "The lease", "The boiler is mended."
        head = f"From: {sender}@example.org\nTo: {ME}\nSubject: {subject}\nMessage-ID: <{number}@example.org>"
        (file := folder / f"{began + number * 600}.{number}.bench:2,S").write_text(f"{head}\n\n{words}\n")
        os.utime(file, (began + number * 600,) * 2)
    servers.hand_over(servers.root / "mail")


def add_account(daemon, servers):
    """As the owner does. A daemon that is started afterwards trusts the servers."""
    daemon.env["SSL_CERT_FILE"] = servers.ca
    done = daemon.cli("mail", "add", ME, "--imap", servers.urls["imap"], "--smtp", servers.urls["smtp"], input=PASSWORD)
    assert not done.returncode, done.stderr


def main(count):
    with MailServers() as servers, running_daemon(SSL_CERT_FILE=servers.ca) as daemon:
        os.environ["SSL_CERT_FILE"] = servers.ca
        fill(servers, count)
        mail = MailService(Accounts(daemon.home, daemon.app.secrets), daemon.app.engine)
        mail.accounts.add(Account(address=ME, user=ME, **servers.urls), PASSWORD)
        reader = Reader(mail, daemon.app.settings.zone, daemon.home.outside)
        for name, query in QUERIES.items():
            first, *later = timed(lambda query=query: reader.search(query, 15), 4)
            report_ms(f"{count:,} messages, {name}: first", [first])
            report_ms(f"{count:,} messages, {name}: later", later)
        assert "The lease" in reader.search("lease", 15)
        id = reader.search("", 1)[4:].partition("]")[0]
        report_ms("Reading a message with its thread", timed(lambda: reader.read(id), 3))

        chat = Bench(daemon).define('ctx.notify(ctx.input["subject"])', 'on="mail.received"')
        times = []
        for number in range(20):
            with servers.client(ME) as client:
                client.append("INBOX", bytes(letter(subject := f"new-{number}.")))
                times += timed(lambda subject=subject: daemon.heard(chat, subject))
        report_ms("From a message's arrival to a function's notice", times, at_most=2000)
        report_ms("The slowest of those", [max(times)], at_most=2000)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100_000)
