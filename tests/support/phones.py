"""An owner's private chat over Telegram or HTTP, behind the same few verbs."""

from tests.support.harness import unique, until


class Phone:
    def __init__(self, pocket):
        self.daemon, self.model = pocket.daemon, pocket.daemon.model

    def ask(self, *steps, words=""):
        """The model answers with these steps, of which the last is text. Returns its last request."""
        self.model.script(marker := unique("say"), *steps)
        self.say(f"{marker} {words}")
        self.heard(steps[-1])
        return self.model.seen(marker)[-1]

    def use(self, step):
        """What the model is shown after this call."""
        return self.ask(step, unique("done")).last

    def hasten(self, kind, about):
        """Make the waiting run of this kind, whose input names `about`, due now."""
        engine = self.daemon.app.engine
        (run,) = until(lambda: [run for run in engine.runs(kind=kind, status="waiting") if about in str(run.input)])
        with engine.batch() as tx:
            tx.redis("ZADD", "due", 0, run.id)
            tx.redis("PUBLISH", "clock", "")


class TelegramPhone(Phone):
    name = "telegram"

    def __init__(self, pocket):
        super().__init__(pocket)
        self.side = pocket.side("telegram")
        self.say, self.texts = self.side.say, self.side.texts

    def heard(self, part):
        return self.side.heard(part).text

    def tap(self, part, label):
        self.side.server.tap(self.side.heard(part), label)


class HttpPhone(Phone):
    name = "http"

    def __init__(self, pocket):
        super().__init__(pocket)
        self.chat = unique("phone")

    def say(self, text):
        assert self.daemon.http("POST", f"/api/conversations/{self.chat}/messages", {"text": text})[0] == 202

    def texts(self):
        return self.daemon.replies(self.chat)

    def heard(self, part):
        return self.daemon.heard(self.chat, part)["text"]

    def tap(self, part, label):
        buttons = self.daemon.heard(self.chat, part)["buttons"]
        self.say(next(button["command"] for button in buttons if button["label"] == label))
