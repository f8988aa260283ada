"""What is particular to Telegram or to Slack, through a real daemon."""

import json
import re
import threading
from functools import partial

import pytest

from tests.support.channeling import picture, pocket_in, request_for
from tests.support.harness import until
from tests.support.scripted.model import call, say
from tests.support.scripted.telegram import BOT


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with pocket_in(tmp_path_factory.mktemp("quirks")) as pocket:
        pocket.daemon.start()
        yield pocket


@pytest.fixture
def pocket(running):
    yield running
    assert not running.broken_rules()
    assert not running.daemon.model.refused


@pytest.fixture
def telegram(pocket):
    return pocket.side("telegram")


@pytest.fixture
def slack(pocket):
    return pocket.side("slack")


def test_the_pair_command_confirms_a_code_and_lists_accounts(telegram):
    user, chat = telegram.stranger()
    telegram.server.write(chat, "/start")
    code = re.search(r"agentd pair (\w+)", telegram.heard("agentd pair", chat).text)[1]
    assert f"User{user}" in telegram.daemon.cli("pair", code.lower()).stdout
    listed = json.loads(telegram.daemon.cli("pair", "--json").stdout)
    assert {"id": f"telegram:{user}", "standing": "owner", "name": f"User{user}"} in listed


def test_a_reply_to_the_bots_own_words_exposes_nothing(telegram):
    telegram.say(telegram.script("Plant **basil** in May."))
    replied = {"message_id": 1, "date": 1, "chat": {"id": telegram.chat, "type": "private"}, "from": BOT}
    for text, exposes in ((telegram.heard("basil").text, False), ("Words that it never said", True)):
        telegram.say(marker := telegram.script(), reply_to_message=replied | {"text": text})
        telegram.heard(f"re {marker}")
        assert telegram.daemon.app.transcripts.load(telegram.route()).exposed == exposes


def test_a_stopped_turn_leaves_no_preview(slack):
    gate = threading.Event()
    slack.say(slack.script(say("Half of it, and the rest", deltas=2, gate=gate)))
    slack.heard("Half of it")
    slack.server.slash("D999", "stop", slack.owner)
    until(lambda: slack.texts() == ["Stopped."])
    gate.set()


def test_slack_gets_no_link_in_an_edit_where_it_might_fetch_it(slack):
    gates = threading.Event(), threading.Event()
    reply = say(text := "See https://example.org/a " * 2 + "done", deltas=2, gate=gates[1])
    slack.say(slack.script(call("find", pattern="needle"), lambda _: gates[0].wait() and reply))
    slack.heard("find needle")
    gates[0].set()
    slack.heard("See https")
    gates[1].set()
    until(lambda: slack.texts() == [text])
    assert not [each for each in slack.server.calls if each.method == "chat.update" and ".org" in each.fields["text"]]


def test_an_album_and_a_split_paste_are_one_message_each(pocket):
    album, paste = pocket.side("telegram"), pocket.side("telegram")
    markers = album.script(), paste.script()
    for caption in (markers[0], None, None):
        photo = [album.server.file(picture(), width=8, height=8)]
        album.say(None, photo=photo, media_group_id="1", **({"caption": caption} if caption else {}))
    for text in ("a" * 4096, "b" * 4096, markers[1]):
        paste.say(text)
    for side, marker in zip((album, paste), markers, strict=True):
        side.heard(f"re {marker}")
        assert len([each for each in side.daemon.messages(side.route()) if each["role"] == "user"]) == 1
    assert request_for(album, markers[0]).raw.count(b'"image"') == 3
    assert f"{'a' * 4096}\n{'b' * 4096}\n{markers[1]}" in request_for(paste, markers[1]).last


def test_in_a_group_an_album_and_a_paste_come_whole_though_only_their_first_piece_names_the_bot(telegram):
    album, paste, (guest, _) = telegram.allowed_group(), telegram.allowed_group(), telegram.stranger()
    markers, write = (telegram.script(), telegram.script()), partial(telegram.server.write, user=telegram.owner, date=1)
    for caption in ({"caption": f"@agent_bot {markers[0]}"}, {}, {}):
        write(album, photo=[telegram.server.file(picture(), width=8, height=8)], media_group_id="1", **caption)
    write(album, "unheard", date=60)
    write(paste, "@agent_bot " + "a" * 4000)
    write(paste, "unheard", user=guest)
    write(paste, markers[1])
    write(paste, "unheard")
    for group, marker in zip((album, paste), markers, strict=True):
        telegram.heard(f"re {marker}", group)
        assert "unheard" not in str(telegram.daemon.messages(telegram.route(group)))
    assert request_for(telegram, markers[0]).raw.count(b'"image"') == 3
    assert f"{'a' * 4000}\n{markers[1]}" in request_for(telegram, markers[1]).last


@pytest.mark.parametrize("name", ["telegram", "slack"])
def test_an_edit_is_answered_only_if_it_changed_the_words(pocket, name):
    side = pocket.side(name)
    update = side.say(first := side.script())
    side.heard(f"re {first}")
    side.server.edit(update, first)
    side.server.edit(update, second := side.script())
    side.heard(f"re {second}")
    said = [each["text"] for each in side.daemon.messages(side.route()) if each["role"] == "user"]
    assert said == [first, f"(Correcting an earlier message) {second}"]


def test_a_rich_message_comes_with_its_lists_links_and_pictures(telegram):
    link = {"type": "url", "text": {"type": "bold", "text": "oat milk"}, "url": "https://example.org/oat"}
    item = {"label": "1.", "has_checkbox": True, "blocks": [{"type": "paragraph", "text": ["Buy ", link]}]}
    telegram.server.write_rich(
        telegram.chat,
        {"type": "heading", "size": 2, "text": (marker := telegram.script())},
        {"type": "list", "items": [item]},
        {"type": "photo", "photo": [telegram.server.file(picture(), width=8, height=8)], "caption": {"text": "This"}},
        {"type": "invented_later", "text": "Still read"},
    )
    request = request_for(telegram, marker)
    assert f"## {marker}\n\n1. [ ] Buy oat milk (https://example.org/oat)\n\nThis\n\nStill read" in request.last
    assert b'"image"' in request.raw


def test_telegram_reads_what_a_message_replies_to(telegram):
    chat, file = {"id": telegram.chat, "type": "private"}, telegram.server.file(b"x", file_name="lease.txt")
    rich = {"blocks": [{"type": "paragraph", "text": "Rich words"}]}
    origin = {"type": "hidden_user", "date": 1, "sender_user_name": "Someone"}
    for fields, expected in (
        ({"reply_to_message": {"message_id": 1, "date": 1, "chat": chat, "rich_message": rich}}, "Rich words"),
        ({"external_reply": {"origin": origin, "document": file}}, "lease.txt"),
        ({"external_reply": {"origin": origin, "dice": {"emoji": "🎲", "value": 6}}}, '"value": 6'),
    ):
        telegram.say(marker := telegram.script(), **fields)
        telegram.heard(f"re {marker}")
        assert expected in request_for(telegram, marker).last


def test_telegram_names_what_it_cannot_read_and_ignores_its_own_service_messages(telegram):
    telegram.say(None, message_auto_delete_timer_changed={"message_auto_delete_time": 60})
    telegram.say(None, story={"chat": {"id": 5, "type": "private"}, "id": 1})
    telegram.say(marker := telegram.script(), poll={"question": "The library refuses this poll"})
    telegram.heard(f"re {marker}")
    assert [re.findall(r"\((.*)\)", text) for text in telegram.texts()] == [["story"], ["a type that is new to me"], []]


def test_a_shared_slack_message_comes_with_its_files_and_a_links_preview_is_left_out(slack):
    shared = {"is_share": True, "text": "Sign it", "files": [slack.server.file(b"x", name="lease.txt")]}
    slack.say(marker := slack.script(), attachments=[shared, {"from_url": "https://example.org", "text": "A preview"}])
    last = request_for(slack, marker).last
    assert ("Sign it" in last, "lease.txt" in last, "A preview" in last) == (True, True, False)


def test_telegram_has_the_menu_and_takes_a_reply_to_the_bot_but_not_another_bots_command(telegram):
    assert {"stop", "new", "attach"} <= {each["command"] for each in telegram.server.commands}
    group = telegram.allowed_group()
    telegram.server.write(group, "/help@other_bot", telegram.owner)
    replied = telegram.server.as_message(telegram.server.visible(group)[0])
    telegram.server.write(group, marker := telegram.script(), telegram.owner, reply_to_message=replied)
    telegram.heard(f"re {marker}", group)
    assert len(telegram.texts(group)) == 2
    assert "without your memory" in request_for(telegram, marker).last


@pytest.mark.parametrize("announced", [True, False])
def test_a_migrated_group_stays_allowed_and_keeps_its_conversation(telegram, announced):
    old, new, app = telegram.allowed_group(), telegram.group(), telegram.daemon.app
    telegram.mention(old, first := telegram.script())
    telegram.heard(f"re {first}", old)
    telegram.server.migrate(old, new, announced)
    if not announced:
        with app.engine.batch() as tx:
            app.chats.say(tx, telegram.route(old), "A reminder")
        telegram.heard("A reminder", new)
    telegram.mention(new, second := telegram.script())
    telegram.heard(f"re {second}", new)
    assert first in request_for(telegram, second).text
    telegram.server.refused.clear()


def test_refused_formatting_goes_as_plain_text_and_a_huge_file_gets_its_reason(telegram):
    telegram.say(telegram.script("**See** [this](http://nodots)"))
    assert telegram.heard("See this").text == "See this\nhttp://nodots"
    telegram.upload("film.mkv", bytes(21 * 2**20), None)
    telegram.heard("too big")
    telegram.server.refused.clear()


def test_slack_quotes_a_thread_that_it_joins_and_keeps_its_token_from_other_hosts(slack):
    group = slack.allowed_group()
    slack.mention(group, marker := slack.script(), thread=slack.thread(group))
    assert "A thread starts here." in request_for(slack, marker).last
    elsewhere = slack.server.file(b"x", name="doc")
    slack.say("", files=[elsewhere | {"url_private": elsewhere["url_private"].replace("127.0.0.1", "localhost")}])
    slack.heard("not stored at Slack")
    slack.say("", files=[{"name": "a.txt", "url_private": f"{slack.server.url}/files/unreadable"}])
    slack.heard("files:read")


def test_a_conflict_turns_health_bad_until_it_passes_and_a_webhook_is_removed(telegram):
    fault = telegram.server.fail("getUpdates", 409, "Conflict: terminated by other getUpdates request", times=99)
    telegram.round_trip()
    until(lambda: not telegram.daemon.healthy())
    assert "Another program" in str(telegram.daemon.http("GET", "/api/status")[1]["problems"])
    telegram.server.webhook = "https://example.org/hook"
    telegram.server.restart_ids(5)
    fault.end()
    telegram.round_trip()
    until(telegram.daemon.healthy)
