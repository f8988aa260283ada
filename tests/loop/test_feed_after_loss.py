"""A conversation's messages after Redis has lost its stream."""


def test_new_messages_are_shown_and_kept_though_the_clock_was_once_ahead(world):
    app = world().app

    def say(text):
        with app.engine.batch() as tx:
            app.chats.say(tx, "main", text)

    def shown():
        return [message["text"] for message in app.feed.messages("main")]

    app.engine.query("XADD", "feed:main", "99999999999999-0", "event", '{"type": "done"}')
    say("before")
    app.feed.archive()
    app.engine.query("DEL", "feed:main")
    say("after")
    assert shown() == ["before", "after"]
    app.feed.archive()
    assert shown() == ["before", "after"]
    app.engine.query("DEL", "feed:main")
    assert shown() == ["before", "after"]
