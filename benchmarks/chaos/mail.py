"""The mail servers, with their faults. They get a process outside the user namespace, in which Dovecot cannot run."""

import ctypes
import logging
import threading
import time
from contextlib import contextmanager
from multiprocessing.managers import BaseManager
from pathlib import Path

from agentd.safety.sandbox.reaper import PR_SET_CHILD_SUBREAPER
from tests.support.mail_servers import MailServers, letter, parsed

ME = "me@example.com"
CONFIRMING_SECONDS = 0.5  # long enough for a fault to come between a send and its confirmation


class Mail:
    def __init__(self):
        # So that the processes of a killed Dovecot do not pass for the daemon's orphans.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
        logging.getLogger("mail.log").disabled = True  # it logs a traceback for each client that is killed
        self.servers = MailServers().__enter__()
        self.servers.after_data = self._confirm
        self.sending, self.imap = threading.Event(), threading.Lock()
        self.cuts = 0

    def close(self):
        self.servers.__exit__()

    def account(self):
        """The servers' addresses, and the certificate that vouches for them."""
        return self.servers.urls, Path(self.servers.ca).read_text()

    def deliver(self, subject):
        with self.imap:
            self.servers.deliver(ME, letter(subject))

    def sent(self):
        return " ".join(parsed(envelope.content)["Subject"] for envelope in self.servers.sent)

    def filed(self):
        with self.imap:
            return " ".join(message["Subject"] for message, _ in self.servers.held(ME, "Sent Items"))

    def restart_imap(self):
        with self.imap:
            self.servers.stop_imap()
            self.servers.start_imap()

    def cut_next_send(self):
        self.cuts += 1

    def is_sending(self):
        return self.sending.is_set()

    def _confirm(self, server, envelope):
        self.sending.set()
        time.sleep(CONFIRMING_SECONDS)
        self.sending.clear()
        if self.cuts:
            self.cuts -= 1
            server.transport.abort()


@contextmanager
def outside_mail():
    """A proxy for `Mail`. It starts no thread in this process."""
    BaseManager.register("Mail", Mail)
    with BaseManager() as manager:
        mail = manager.Mail()
        try:
            yield mail
        finally:
            mail.close()
