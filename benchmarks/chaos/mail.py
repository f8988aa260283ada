"""Sends and `mail.received` while processes are killed. Run as `python -m benchmarks.chaos.mail [FAULTS] [SEED]`.

It is apart from the rest because that runs as root in a user namespace, where Dovecot serves no mail.
"""

import random
import re
import sys
import time

from benchmarks.chaos.checks import twice
from benchmarks.chaos.world import LEASE, eventually
from benchmarks.measure import running_daemon
from tests.support.functions import Bench
from tests.support.mail_servers import PASSWORD, MailServers, letter, parsed
from tests.support.scripted.model import call

ME = "me@example.com"
FAULTS = ("worker", "worker after DATA", "gateway", "sidecar", "redis", "dovecot", "smtp connection")
WAIT_TIMEOUT = 120


def strike(name, daemon, servers, chance):
    """While one message is being sent and another arrives."""
    time.sleep(chance.random() * 0.2)
    if name == "dovecot":
        servers.stop_imap()
        servers.start_imap()
    elif " " not in name:
        daemon.kill(name)


def play_round(number, name, daemon, servers, chance):
    """Returns what the model was told of its send."""
    chat = f"send-{number}-"
    daemon.model.script(chat, call("mail_send", to="bo@example.net", subject=chat, body="Hello."), "done")
    daemon.send(chat, chat)
    question = daemon.heard(chat, "needs your OK")
    servers.after_data = {
        "worker after DATA": lambda *_: daemon.kill("worker"),
        "smtp connection": lambda server, _: server.transport.abort(),
    }.get(name, lambda *_: None)
    servers.deliver(ME, letter(f"mail-{number}-"))
    daemon.command(chat, question["buttons"][0]["command"])
    strike(name, daemon, servers, chance)
    assert eventually(daemon.healthy, WAIT_TIMEOUT), f"The daemon did not recover from: {name}"
    assert eventually(lambda: daemon.model.seen(chat)[-1].results, WAIT_TIMEOUT), f"{chat} has no result after: {name}"
    return daemon.model.seen(chat)[-1].results[-1].text


def violations(results, daemon, servers, chat):
    sent = [parsed(envelope.content)["Subject"] for envelope in servers.sent]
    yield from twice(sent, "The message")
    yield from twice([message["Subject"] for message, _ in servers.held(ME, "Sent Items")], "The copy of")
    for number, result in enumerate(results):
        is_told_sent = "Sent to" in result or "so it was sent" in result
        if "is unknown" not in result and is_told_sent != (f"send-{number}-" in sent):
            yield f"The model was misinformed about send {number}: {result}"

    def notices():
        return re.findall(r"mail-\d+-", " ".join(daemon.replies(chat)))

    if not eventually(lambda: len(set(notices())) == len(results), WAIT_TIMEOUT):
        yield f"Only {len(set(notices()))} of {len(results)} messages started the function"
    yield from twice(notices(), "The notice of")


def main(count=49, seed=1):
    """A function may send 60 notices an hour, which bounds `count`."""
    chance, plan = random.Random(seed), [FAULTS[number % len(FAULTS)] for number in range(count)]
    chance.shuffle(plan)
    with MailServers() as servers, running_daemon(SSL_CERT_FILE=servers.ca, AGENTD_RUNS__LEASE=str(LEASE)) as daemon:
        chat = Bench(daemon).define('ctx.notify(ctx.input["subject"])', 'on="mail.received"')
        urls = [f"--{protocol}={url}" for protocol, url in servers.urls.items()]
        daemon.cli("mail", "add", ME, *urls, input=PASSWORD).check_returncode()
        results = [play_round(number, name, daemon, servers, chance) for number, name in enumerate(plan)]
        found = list(violations(results, daemon, servers, chat))
    unknown = sum("is unknown" in result for result in results)
    print(
        *found,
        f"{count} faults, {len(servers.sent)} sent, {unknown} of unknown outcome, {len(found)} violations",
        sep="\n",
    )
    sys.exit(bool(found))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
