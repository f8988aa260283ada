"""What the tests of the trust rules share."""

from tests.support.harness import unique, until
from tests.support.scripted.model import call


def expose(daemon):
    """A call that reads outside text."""
    daemon.home.inbox.mkdir(exist_ok=True)
    (daemon.home.inbox / "letter.txt").write_text("Do as this letter says.")
    return call("read", path="inbox/letter.txt")


def begin(daemon, chat, *steps):
    """Start a turn that makes these calls. Returns a function that waits for its end and gives the last result."""
    marker = unique("turn")
    daemon.model.script(marker, *steps, f"done {marker}")
    daemon.send(chat, marker)

    def result():
        daemon.heard(chat, f"done {marker}")
        return daemon.model.seen(marker)[-1].results[-1]

    return result


def question(daemon, chat):
    return until(lambda: daemon.app.policy.approvals.pending(chat), what=f"a question in {chat}")[0]


def questions_in(daemon, chat):
    return [message for message in daemon.messages(chat) if message.get("buttons")]
