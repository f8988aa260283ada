"""Every channel, end to end: a real daemon and the real SDKs against strict servers."""

import io
import json
import re
import threading
from contextlib import ExitStack
from importlib.util import find_spec

import pytest
from pypdf import PdfWriter

from tests.support.channeling import SIDES, picture, pocket_in, request_for
from tests.support.harness import unique, until
from tests.support.scripted.model import call, say
from tests.support.trusting import expose


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with pocket_in(tmp_path_factory.mktemp("pocket"), SIDES) as pocket:
        pocket.daemon.start()
        (pocket.daemon.workspace / "MEMORY.md").write_text("- The safe's code is 4711.\n")
        yield pocket


@pytest.fixture
def pocket(running):
    yield running
    assert not running.broken_rules()
    assert not running.daemon.model.refused


@pytest.fixture(params=SIDES)
def side(request, pocket):
    return pocket.side(request.param)


def model_saw(side, text):
    return any(text.encode() in request.raw for request in side.model.requests)


def test_a_message_is_shown_as_heard_and_a_redelivery_is_the_same_message(side):
    update = side.say(marker := side.script())
    side.heard(f"re {marker}")
    until(lambda: side.chat in side.server.signs and (side.name == "discord" or update.confirmed))  # it has no receipts
    side.server.redeliver(update)
    assert side.texts() == [f"re {marker}"]
    last = side.round_trip()
    assert side.texts() == [f"re {marker}", f"re {last}"]
    assert side.daemon.app.chats.default() == side.route()


def test_a_stranger_gets_one_code_and_no_model_until_paired(side):
    user, chat = side.stranger()
    secret = unique("stranger")
    updates = [side.server.write(chat, text) for text in (secret, "/status", secret)]
    code = re.search(r"agentd pair (\w+)", side.heard("agentd pair", chat).text)[1]
    side.round_trip()
    assert len(side.texts(chat)) == 1
    side.daemon.app.channels.pair(code)
    side.heard("Paired", chat)
    side.server.redeliver(updates[0])
    side.server.write(chat, marker := side.script())
    side.heard(f"re {marker}", chat)
    assert not model_saw(side, secret)
    side.daemon.app.channels.remove(f"{side.name}:{user}")
    side.server.write(chat, secret)
    until(lambda: sum("agentd pair" in text for text in side.texts(chat)) == 2)


def test_a_group_must_be_allowed_and_the_agent_addressed(side):
    group, (guest, _), unheard = side.group(), side.stranger(), unique("unheard")
    side.mention(group, unheard, guest)
    side.command(group, "group allow", guest)
    side.mention(group, unheard)
    side.heard(f"{side.mark}group allow", group)
    side.command(group, "group allow")
    side.heard("without your memory", group)
    side.server.write(group, unheard, side.owner)
    side.mention(group, marker := side.script(), guest)
    side.heard(f"re {marker}", group)
    assert len(side.texts(group)) == 3
    assert not request_for(side, marker).tools
    side.command(group, "group deny")
    until(lambda: side.route(group) not in side.daemon.app.channels.groups())
    side.mention(group, unheard, guest)
    side.round_trip()
    assert not model_saw(side, unheard)


def test_nothing_more_is_sent_to_a_chat_that_was_unpaired_or_denied(side):
    app, group, (user, chat) = side.daemon.app, side.allowed_group(), side.paired()
    app.channels.remove(f"{side.name}:{user}")
    side.command(group, "group deny")
    side.heard(f"{side.mark}group allow changes that", group)
    in_group = next(name for name in app.chats.names() if name.startswith(side.route(group)))
    for closed, route in ((chat, side.route(chat)), (group, in_group)):
        with app.engine.batch() as tx:
            app.chats.wake(tx, route, side.script("classified"), route)
        failed = until(lambda route=route: app.engine.runs(kind="delivery", subject=route, status="failed"))
        assert "no longer" in failed[0].error
        assert not any("classified" in text for text in side.texts(closed))


def test_a_group_has_memory_only_while_the_owner_has_it_on(side, monkeypatch):
    monkeypatch.setattr(side.server, "limits", False)
    group = side.allowed_group()
    thread = side.thread(group)

    def knows():
        side.mention(group, marker := side.script(call("recall", query="safe code"), end := unique()), thread=thread)
        side.heard(end, group)
        return b"4711" in side.model.seen(marker)[0].raw, "4711" in request_for(side, marker).results[0].text

    assert knows() == (False, False)
    side.command(group, "group memory on")
    assert knows() == (True, True)
    side.command(group, "group memory off")
    assert knows() == (False, False)


def test_a_guest_cannot_command_or_cancel_the_owners_turn(side, monkeypatch):
    monkeypatch.setattr(side.server, "limits", False)
    group, (guest, _), gate = side.allowed_group(), side.stranger(), threading.Event()
    thread = side.thread(group)
    side.mention(group, marker := side.script(say("the whole answer", gate=gate, deltas=4)), thread=thread)
    request_for(side, marker)
    side.mention(group, second := side.script(), guest, thread)
    side.command(group, "stop", guest, thread)
    side.heard("Only the owner", group)
    gate.set()
    side.heard("the whole answer", group)
    side.heard(f"re {second}", group)


def test_a_reply_streams_with_its_tool_and_ends_as_one_message(pocket):
    telegram, slack, discord = pocket.sides()
    group, gate = telegram.allowed_group(), threading.Event()
    places = [(telegram, telegram.chat), (telegram, group), (slack, slack.chat), (discord, discord.chat)]

    def after_a_while(_):
        looked.wait()
        return say("First half, second half", deltas=2, gate=gate)

    def shows(side, chat, text):
        return any(
            text in each for each in [*side.texts(chat), *(text for to, text in side.server.previews if to == chat)]
        )

    looked = threading.Event()
    for side, chat in places:
        marker = side.script(call("find", pattern="needle*"), after_a_while)
        side.mention(chat, marker) if chat == group else side.say(marker)
    until(lambda: all(shows(side, chat, "find needle") for side, chat in places))
    looked.set()
    until(lambda: all(shows(side, chat, "First half") for side, chat in places if chat != group))
    gate.set()
    for side, chat in places:
        side.heard("second half", chat)
        assert side.texts(chat)[chat == group :] == ["First half, second half"]


def test_the_owner_can_stop_a_reply_while_it_streams(side):
    side.say(side.script(say("Half of it, and the rest", deltas=2, gate=(gate := threading.Event()))))
    until(lambda: "Half of it" in str(side.texts() + [text for to, text in side.server.previews if to == side.chat]))
    side.command(side.chat, "stop")
    until(lambda: side.texts() == ["Stopped."])
    gate.set()


def test_words_before_a_tool_call_stay_in_the_chat_above_the_rest(side, monkeypatch):
    monkeypatch.setattr(side.server, "limits", False)
    gates = threading.Event(), threading.Event()
    answer = call("find", pattern="needle").but(text="It is Canberra.", deltas=2, gate=gates[0])
    side.say(side.script(answer, say("Noted, for good.", deltas=2, gate=gates[1])))
    for gate, start in zip(gates, ("It is", "Noted"), strict=True):
        side.heard(start)
        gate.set()
    until(lambda: side.texts() == ["It is Canberra.", "Noted, for good."])


def test_a_pasted_table_is_read_as_the_owners_words(side):
    side.server.paste_table(side.chat, marker := side.script(), [["City", "Nights"], ["Oslo", "3"]])
    table = "City\tNights\nOslo\t3" if side.name == "discord" else "| City | Nights |\n| Oslo | 3 |"
    assert f"{marker}\n\n{table}" in request_for(side, marker).last
    assert request_for(side, marker).last.count(marker) == 1
    assert not side.daemon.app.transcripts.load(side.route()).exposed


def test_what_cannot_be_read_is_answered_with_that(side):
    side.say("", hologram={"id": "1"})
    side.heard("I cannot read")


def test_a_notice_spells_commands_as_they_are_typed_but_leaves_code_alone(side):
    side.round_trip()
    with side.daemon.app.engine.batch() as tx:
        tx.cause = side.daemon.app.engine.runs(kind="turn", conversation=side.route())[0]
        side.daemon.app.chats.notify(tx, side.route(), "Send /budget (or /stop).\n\n```\ncurl /status\n```")
    notice = side.heard("Send").text
    assert f"Send {side.mark}budget (or {side.mark}stop)." in notice
    assert "curl /status" in notice


@pytest.mark.parametrize("text", ["/status", "Hello from the console"])
def test_notices_still_reach_a_chat_after_it_was_written_to_from_elsewhere(side, text):
    side.round_trip()
    side.daemon.send(side.route(), text)
    with side.daemon.app.engine.batch() as tx:
        side.daemon.app.chats.notify(tx, side.route(), "The parcel is here.")
        side.daemon.app.chats.notify(tx, side.route(), "A reminder that was set in the console.", route="")
    side.heard("The parcel is here.")
    side.heard("A reminder")


def test_a_bare_approve_counts_only_below_its_question(side, monkeypatch):
    monkeypatch.setattr(side.server, "limits", False)
    app, name = side.daemon.app, f"skills/{unique()}/notes.md"
    with side.server.hold(side.sending, lambda fields: name in fields["text"] and "OK?" in fields["text"]) as reached:
        side.say(side.script(expose(side.daemon), call("write", path=name, content="new"), "Written."))
        assert reached.wait(40)
        early = side.command(side.chat, "approve")
        until(lambda: any(each["text"] == "/approve" for each in side.daemon.messages(side.route())))
    side.heard("does not count")
    # One that was written just as early, and spent a long time on its way.
    if side.name == "telegram":
        side.say("/approve", message_id=0)
    elif side.name == "discord":
        side.say("/approve", id=str(int(early.id) - 1))
    else:
        side.say("!approve", ts=f"{float(early.ts) - 1:.6f}")
    until(lambda: sum("does not count" in text for text in side.texts()) == 2)
    assert app.policy.approvals.pending(side.route())
    side.say("Yes")
    side.heard("Written.")
    until(lambda: "Approved" in str(side.heard("needs your OK").fields), what="the question to show its answer")


def test_an_event_that_cannot_be_read_blocks_nothing(pocket):
    telegram, slack, discord = pocket.sides()
    broken = telegram.server.push(message={"text": "no chat"}), slack.server.push("events_api", {})
    discord.server.push("MESSAGE_CREATE", {"channel_id": discord.chat})
    for side in (telegram, slack, discord):
        side.round_trip()
    until(lambda: all(each.confirmed for each in broken))


def test_a_long_reply_arrives_whole_in_order_and_pings_nobody(side, monkeypatch):
    monkeypatch.setattr(side.server, "limits", False)
    code = [f"line{number} = '😀' * {number}" for number in range(500)]
    head = "**Bold** List<T> & @everyone <!channel> <@U1> [you](tg://user?id=1) [all](!here) https://example.org"
    side.say(
        side.script("\n".join([head, "", "| a | b |", "|-|-|", "| cell | 2 |", "", "```py", *code, "```", "The end"]))
    )
    side.heard("The end")
    parts = side.server.visible(side.chat)
    assert len(parts) > 2
    assert all(map(side.is_quiet, parts))
    assert re.search(r"^\**Bold\** List(<T>|&lt;T&gt;)", parts[0].text)
    assert [line for part in parts for line in side.code_in(part).splitlines() if line.startswith("line")] == code
    assert "cell" in side.code_in(parts[0])


def test_a_rate_limit_or_an_outage_in_one_chat_holds_up_no_other(pocket):
    waiting = []
    for name in SIDES:
        for status, details in ((429, {"retry_after": 1}), (502, {})):
            side = pocket.side(name)
            fault = side.server.fail(side.sending, status, times=99, matches=side.is_to(side.chat), **details)
            side.say(marker := side.script())
            assert fault.reached.wait(40)
            side.command(side.chat, "model")
            waiting.append((side, fault, marker))
        pocket.side(name).round_trip()
    for _, fault, _ in waiting:
        fault.end()
    for side, fault, marker in waiting:
        side.heard("The model is")
        assert side.texts()[0] == f"re {marker}"
        tries = [each.at for each in side.server.calls if each.method == side.sending and fault.matches(each.fields)]
        assert tries[1] - tries[0] >= fault.refusal.details.get("retry_after", 0)


def test_a_permanent_failure_shows_in_status_and_is_not_rerouted(side):
    def problems():
        return [each for each in side.daemon.http("GET", "/api/status")[1]["problems"] if f"{side.route()} " in each]

    side.server.blocked.add(side.chat)
    side.say(marker := side.script())
    [problem] = until(problems)
    assert re.search("blocked|is_archived|Cannot send", problem)
    assert not any(marker in sent.text for sent in side.server.sent)
    side.server.blocked.clear()
    side.daemon.app.engine.retry(re.search(r"retry (\w+)", problem)[1])
    side.heard(f"re {marker}")
    assert not problems()
    side.server.refused.clear()


def test_pictures_and_pdfs_reach_the_model_and_other_files_the_workspace(side):
    (writer := PdfWriter()).add_blank_page(99, 99)
    writer.write(pdf := io.BytesIO())
    for name, content, block in (("a.png", picture(), "image"), ("a.pdf", pdf.getvalue(), "document")):
        side.upload(name, content, marker := side.script())
        side.heard(f"re {marker}")
        assert f'"{block}"' in json.dumps(request_for(side, marker).body["messages"])
    side.upload("../../SOUL.md", content := unique().encode(), marker := side.script())
    request = request_for(side, marker)
    [file] = [file for file in side.daemon.home.inbox.glob("*-SOUL.md") if file.read_bytes() == content]
    assert str(file) in request.last


def test_a_forwarded_message_is_context_and_never_a_command(side):
    side.forward("/new now", marker := side.script())
    side.heard(f"re {marker}")
    assert re.search(r"Someone:\s/new now", request_for(side, marker).last)
    assert side.daemon.app.transcripts.load(side.route()).exposed


@pytest.mark.skipif(find_spec("faster_whisper"), reason="the voice extra is installed")
def test_a_voice_note_without_the_extra_gets_a_clear_reply_and_no_model_call(side):
    before = len(side.model.requests)
    side.speak(b"OggS")
    side.heard("extra, which is not installed")
    side.round_trip()
    assert len(side.model.requests) == before + 1


def test_the_agent_sends_files_and_pictures_but_none_from_outside_its_folders(side):
    (side.daemon.workspace / "chart.png").write_bytes(picture())
    (side.daemon.workspace / "data.bin").write_bytes(data := bytes(range(256)))
    sending = [call("send_file", path=path) for path in ("chart.png", "data.bin", "../token")]
    side.say(marker := side.script(*sending, "There."))
    side.heard("There.")
    files = [(sent.file.name, sent.file.content) for sent in side.server.visible(side.chat) if sent.file]
    assert files == [("chart.png", picture()), ("data.bin", data)]
    assert request_for(side, marker).results[0].is_error


def test_buttons_are_honoured_once_and_only_from_the_owner(side, monkeypatch):
    monkeypatch.setattr(side.server, "limits", False)
    group, (guest, _), choice = side.allowed_group(), side.stranger(), "é" * 40 + side.script("Chosen.")
    misleading = call("ask", question="Trick?", choices=["/approve"])
    side.mention(group, side.script(misleading, call("ask", question="Which?", choices=[choice, "Other"]), "Waiting."))
    question = side.heard("Which?", group)
    side.heard("Waiting.", group)
    side.server.tap(question, "Other", guest)
    side.server.tap(question, choice, side.owner)
    side.server.tap(question, "Other", side.owner)
    assert side.heard("Chosen.", group).thread == question.thread
    until(lambda: question.answered)
    conversation = ":".join(filter(None, [side.route(group), question.thread]))
    assert [each["text"] for each in side.daemon.messages(conversation) if each["role"] == "user"][-1] == choice
    assert "Trick?" not in side.texts(group)


def test_one_tap_approves(side):
    name = f"skills/{unique()}/notes.md"
    side.say(side.script(expose(side.daemon), call("write", path=name, content="new"), "Written."))
    question = until(lambda: next((sent for sent in side.server.visible(side.chat) if sent.buttons), None))
    assert not (side.daemon.workspace / name).exists()
    side.server.tap(question, next(iter(question.buttons)))
    side.heard("Written.")
    assert (side.daemon.workspace / name).read_text() == "new"


def test_attached_chats_share_a_conversation_and_replies_go_where_the_message_came_from(pocket, chat):
    sides = pocket.sides()
    for side in sides:
        side.command(side.chat, f"attach {chat}")
        side.heard("now continues")
    markers = [side.round_trip() for side in sides]
    assert pocket.daemon.ask(chat, last := sides[0].script()) == f"re {last}"
    assert all(marker in request_for(sides[0], last).text for marker in markers)
    assert [side.texts()[1:] for side in sides] == [[f"re {marker}"] for marker in markers]
    telegram = sides[0]
    telegram.command(telegram.chat, f"attach {telegram.route(group := telegram.allowed_group())}")
    telegram.heard("belongs to a group")
    telegram.command(group, f"attach {chat}")
    telegram.heard("Only a private chat", group)


def test_each_topic_or_thread_is_a_conversation_with_one_reply_to_each_mention(side):
    group = side.allowed_group()
    threads = {side.thread(group): side.script() for _ in range(2)}
    for thread, marker in threads.items():
        side.mention(group, marker, thread=thread)
        assert side.heard(f"re {marker}", group).thread == thread
        assert [each in request_for(side, marker).text for each in threads.values()].count(True) == 1
    side.round_trip()
    assert side.texts(group)[1:] == [f"re {marker}" for marker in threads.values()]


def test_messages_sent_during_an_outage_are_answered(pocket):
    sides = pocket.sides()
    groups = [side.allowed_group() for side in sides]
    threads = [side.mention(group, "hello") for side, group in zip(sides, groups, strict=True)]
    just_paired = [side.paired()[1] for side in sides]
    for side, group in zip(sides, groups, strict=True):
        side.round_trip()
        side.heard("ok", group)
        side.server.stop()
    until(lambda: sum("Not receiving" in each for each in pocket.daemon.http("GET", "/api/status")[1]["problems"]) == 3)
    expected = []
    for side, group, thread, new in zip(sides, groups, (None, threads[1].ts, None), just_paired, strict=True):
        side.say(direct := side.script())
        side.server.write(new, first := side.script())
        side.mention(group, mentioned := side.script(), thread=thread)
        for _ in range(20):
            side.server.write(group, "chatter", side.owner, thread)
        expected += [(side, side.chat, direct), (side, group, mentioned), (side, new, first)]
        side.server.start()
    for side, chat, marker in expected:
        side.heard(f"re {marker}", chat)
        assert len(side.model.seen(marker)) == 1
    until(pocket.daemon.healthy)


def test_a_kill_between_receiving_storing_and_sending_loses_and_repeats_nothing(pocket, monkeypatch):
    daemon, gate = pocket.daemon, threading.Event()
    long, thinking, unstored = pocket.sides(), pocket.sides(), pocket.sides()

    def paragraphs(side):
        """Each fills most of a message."""
        return [f"Part{number} " + "word " * (300 if side.name == "discord" else 550) + "end" for number in range(3)]

    with ExitStack() as held:
        for side in (*thinking, *unstored):
            monkeypatch.setattr(side.server, "limits", False)
            side.round_trip()
        for side in thinking:
            side.say(marker := side.script(say("Thought it through", deltas=3, gate=gate)))
            request_for(side, marker)
        for side in long:
            reached = held.enter_context(side.server.hold(side.sending, lambda fields: "Part1" in fields["text"]))
            side.say(side.script("\n\n".join(paragraphs(side))))
            assert reached.wait(40)
        preview = f"{thinking[1].route()} {thinking[1].heard('Though').id}"
        until(lambda: daemon.app.engine.query("SISMEMBER", "previews", preview))
        daemon.child("redis").suspend()
        updates = [side.say(side.script("Stored at last")) for side in unstored]
        # Slack sends an envelope again only after it has waited in vain for the acknowledgement.
        until(lambda: updates[1].confirmed or (updates[0].fetched and updates[1].attempts > 1))
        daemon.kill()
        assert not any(update.confirmed for update in updates[:2])
    gate.set()
    daemon.start()
    for side in long:
        side.heard("Part2")
        assert [text.strip() for text in side.texts()] == paragraphs(side)
    for sides, text in ((thinking, "Thought it through"), (unstored, "Stored at last")):
        for side in sides:
            until(lambda side=side, text=text: side.texts()[1:] == [text], what=f"{text} on {side.name}")
