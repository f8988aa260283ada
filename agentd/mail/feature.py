"""The mail tools, and a listener for each account."""

from functools import partial
from threading import Thread

from agentd.durable.presence import Presence, process_name
from agentd.loop.core import Core
from agentd.loop.feature import Feature, PeriodicTask
from agentd.mail.models import Account
from agentd.mail.service import MailService
from agentd.mail.tools import MailTools

CHECK_SECONDS = 2  # how soon an account that was just added is listened to


class Listeners:
    """Of several gateways, the first by name listens. If two do for a moment, the store still emits each event once."""

    def __init__(self, core: Core, mail: MailService) -> None:
        self.core = core
        self.mail = mail
        self.threads: dict[Account, Thread] = {}

    def start_missing(self) -> None:
        self.threads = {account: thread for account, thread in self.threads.items() if thread.is_alive()}
        for account in self.mail.accounts.all():
            if account not in self.threads and self._is_ours(account):
                from agentd.mail.listener import Listener

                listener = Listener(self.mail, self.core.chats, account, partial(self._is_ours, account))
                self.threads[account] = listener.start()

    def _is_ours(self, account: Account) -> bool:
        own = process_name()
        return account in self.mail.accounts.all() and min([own, *Presence(self.core.engine).alive("gateway")]) == own


def feature(core: Core, mail: MailService) -> Feature:
    def details() -> dict[str, str]:
        return {"mail": ", ".join(account.address for account in mail.accounts.all())}

    return Feature(
        tools=MailTools(core, mail).tools(),
        periodic_tasks=[PeriodicTask(CHECK_SECONDS, Listeners(core, mail).start_missing)],
        problems=mail.problems,
        details=details,
    )
