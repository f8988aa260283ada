import pytest

from agentd.mail.listener import Listener
from agentd.mail.models import INBOX, Account
from agentd.mail.service import Accounts, MailService
from tests.support.harness import unique
from tests.support.inline import Inline
from tests.support.mail_servers import PASSWORD, MailServers
from tests.support.scripted.model import call


@pytest.fixture(scope="session")
def running_servers():
    with MailServers() as servers:
        yield servers


@pytest.fixture
def servers(running_servers, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", running_servers.ca)
    monkeypatch.setattr(running_servers, "after_data", running_servers.after_data)
    return running_servers


class Owner(Inline):
    """A world with an account of its own, which is added by `add`."""

    def __init__(self, world, servers):
        super().__init__(world)
        self.servers, self.address = servers, f"{unique('me')}@example.com"
        self.mail = MailService(Accounts(self.home, self.app.secrets), self.app.engine)

    def add(self, address=None, **changes):
        address = address or self.address
        self.mail.accounts.add(Account(address=address, user=address, **self.servers.urls | changes), PASSWORD)
        return self

    def gets(self, *messages, **options):
        self.servers.deliver(self.address, *messages, **options)

    def search(self, query="", **options):
        return self.use(call("mail_search", query=query, **options))

    def use(self, step, conversation=None):
        return super().use(step, conversation).text

    def ids(self, query=""):
        return [line[4:].partition("]")[0] for line in self.search(query, limit=100).splitlines() if line[:4] == "[id="]

    def begin(self, *steps, chat="main"):
        """Start a turn, and return the question that it stops at, if any."""
        self.marker = unique("turn")
        self.model.script(self.marker, *steps, "done")
        self.command(chat, self.marker)
        self.settle()
        return next(iter(self.app.policy.approvals.pending(chat)), None)

    def answer(self, command="/approve"):
        """Returns the result of the call that waited."""
        self.command("main", command)
        self.settle()
        return self.result

    @property
    def result(self):
        return self.model.seen(self.marker)[-1].results[-1].text

    @property
    def sent(self):
        return self.servers.sent_by(self.address)

    def listener(self, goes_on=lambda: True):
        return Listener(self.mail, self.app.chats, self.mail.accounts.find(self.address), goes_on)

    def sweep(self):
        listener = self.listener()
        with self.mail.mailbox(listener.account) as mailbox:
            listener.sweep(mailbox, mailbox.open(INBOX))


@pytest.fixture
def owner(world, servers):
    return Owner(world(), servers)
