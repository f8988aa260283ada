"""Searching, reading and organising, against Dovecot."""

import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentd.loop.scope import Scope
from agentd.mail import mailbox, providers
from agentd.mail.messages import Mail
from tests.support.mail_servers import letter
from tests.support.scripted.model import call

MAIN = Scope(chat="main", conversation="main")


def offered(owner, scope=MAIN):
    return {tool.name for tool in owner.app.features.tools.offered(scope) if tool.name.startswith("mail_")}


def test_tools_need_an_account_and_a_private_chat_and_changes_need_more_than_read_only(owner):
    assert not offered(owner)
    assert offered(owner.add(smtp=None)) == {"mail_search", "mail_read"}
    assert len(offered(owner.add(f"other-{owner.address}"))) == 4
    assert not offered(owner, MAIN.but(private=False))
    owner.gets(letter())
    assert "read-only" in owner.use(call("mail_organize", ids=owner.ids(), action="flag"))
    assert "read-only" in owner.use(call("mail_send", to="a@b.org", subject="", body="", account=owner.address))


def test_search_finds_by_words_and_fields_and_keeps_text_as_text(owner):
    owner.add().gets(letter("Gas bill", "It is (nearly) due"), letter("Blåbær", sender="Bo <bo@example.net>"))
    owner.gets(letter("Old gas"), folder="Archive")
    assert re.findall(r"\| (Blåbær|Gas bill|Old gas) \|", owner.search()) == ["Blåbær", "Gas bill"]
    counts = {"gas": 2, "blåbær": 1, "from:bo@ is:unread": 1, "(nearly)": 1, "in:archive": 1, "before:2001-01-01": 0}
    counts |= {'"x\r\nA1 DELETE Archive" {5} \\': 0, "subject:gas due": 1}
    assert {query: len(owner.ids(query)) for query in counts} == counts
    assert "It has: " in owner.search("in:nowhere")


def test_search_takes_the_operators_that_models_know_from_gmail_or_says_that_it_does_not(owner):
    lease = letter("Lease", sender="tom@lets.example")
    lease.add_attachment(b"900", "text", "plain", filename="rent.txt")
    owner.add().gets(lease, letter("Boiler at 10:30"), letter("Sale", sender="shop@example.net", List_Id="<shop>"))
    counts = {"landlord OR lease OR boiler": 2, "(lease OR sale) AND from:tom": 1, "from:(tom OR shop)": 2}
    counts |= {"-from:shop": 2, "-sale -is:read": 2, "has:attachment": 1, "10:30": 1, "label:inbox OR": 3}
    counts |= {"newer_than:7d": 3, "since:yesterday": 3, "older_than:1m": 0}
    assert {query: len(owner.ids(query)) for query in counts} == counts
    assert "not supported" in owner.search("category:primary")
    assert owner.search().count("automatic") == 1


def test_the_question_about_archiving_names_the_messages(owner):
    owner.add().gets(letter("Sale"))
    assert owner.begin(call("mail_search"), call("mail_organize", ids=owner.ids(), action="archive"))
    assert "Archive:\nada@example.org: Sale" in owner.replies("main")[-1]


def test_a_search_that_runs_out_of_time_still_finds_subjects_and_says_what_it_left(owner, monkeypatch):
    monkeypatch.setattr(mailbox, "FIRST_WINDOW", 1)
    monkeypatch.setattr(mailbox, "SCAN_SECONDS", 0)
    owner.add().gets(letter("Rent"), letter("Other", "rent"), letter())
    found = owner.search("rent")
    assert "| Rent |" in found and "Other" not in found and "oldest 2 messages" in found
    assert "Other" in owner.search("body:rent")


def test_no_search_runs_on_for_ever_and_a_provider_with_an_index_gets_the_time_it_needs(owner, monkeypatch):
    monkeypatch.setattr(mailbox, "FIRST_WINDOW", 1)
    monkeypatch.setattr(mailbox, "SCAN_SECONDS", 0)
    monkeypatch.setattr(providers, "PROVIDERS", [providers.Provider(**owner.servers.urls)])
    owner.add().gets(letter("Other", "rent"), letter())
    assert "Other" in owner.search("rent")
    monkeypatch.setattr(mailbox, "MAX_SEARCH_SECONDS", 0)
    assert "no time for the oldest 1 messages" in owner.search("body:rent")


def test_an_account_that_fails_hides_no_other(owner):
    owner.add().add(other := f"other-{owner.address}").gets(letter("Still here"))
    owner.app.secrets.set(owner.mail.accounts.find(other).secret, "no longer right")
    assert "Still here" in (found := owner.search()) and f"agentd mail add {other}" in found


def test_reading_gives_the_thread_and_the_files_and_marks_nothing(owner):
    first = letter("Lease", "Will you renew?", Message_ID="<1@x>")
    last = letter("Re: Lease", "Here it is.", References="<1@x> <2@x>")
    last.add_attachment(b"Rent: 900", "text", "plain", filename="../../lease.txt")
    owner.add().gets(first, letter("Unrelated"), last)
    owner.gets(
        letter("Re: Lease", "Gladly.\n> Will you renew?", Message_ID="<2@x>", In_Reply_To="<1@x>"), folder="Sent Items"
    )
    text = owner.use(call("mail_read", id=owner.ids()[0]))
    assert "Here it is." in text and "Gladly." in text and text.count("Will you renew?") == 1
    assert "Unrelated" not in text
    path = Path(re.search(r"- (\S+lease.txt)", text)[1])
    assert path.parent.parent == owner.home.outside and "Rent: 900" in owner.use(call("read", path=str(path)))
    assert [flags for _, flags in owner.servers.held(owner.address)] == [set()] * 3


def test_the_first_message_of_a_thread_finds_its_replies_though_it_was_filed_after_one(owner):
    replies = [letter("Re: Lease", body, In_Reply_To="<1@x>") for body in ("Gladly.", "Signed.")]
    owner.add().gets(replies[0], letter("Lease", Message_ID="<1@x>"), replies[1])
    text = owner.use(call("mail_read", id=owner.ids()[1]))
    assert "Gladly." in text and "Signed." in text


def test_html_is_clean_text_with_its_links():
    html = """<style>p{}</style><table><tr><td>Total</td><td>12 €</td></tr></table><img src="https://t.example/pixel">
        <a href="https://shop.example/o/1">Your order</a><div style="display: none">unseen</div>"""
    text = Mail(bytes(letter(html=html))).text()
    assert " ".join(text.split()) == "Total 12 € [Your order](https://shop.example/o/1)"


@pytest.mark.parametrize(
    ("raw", "subject", "text"),
    [
        (b"Subject: caf\xc3\xa9\nContent-Type: text/plain; charset=x-unknown\n\ncaf\xc3\xa9", "café", "café"),
        (b"Subject: =?ks_c_5601-1987?B?vsiz5w==?=\nContent-Type: text/plain; charset=euc-kr\n\n\xbe\xc8", "안녕", "안"),
        (b"Subject: =?utf-8?q?a=0D=0Ab?=\nContent-Type: multipart/mixed; boundary=gone\n\nwords", "a b", "words"),
        (b"Received: by\r\nstray line\r\nSubject  : obsolete\r\n\r\nwords", "obsolete", "words"),
        (b"Subject: deep\n" + b"Content-Type: message/rfc822\n\n" * 3000, "deep", "too badly formed"),
    ],
    ids=["unknown charset", "korean", "no boundary", "broken headers", "deep nesting"],
)
def test_odd_messages_are_read_or_explained(raw, subject, text):
    assert Mail(raw).header("subject") == subject and text in Mail(raw).text()


PIECES = [b"From:", b"Date:", b"Content-Type: ", b"multipart/mixed", b"text/plain", b";boundary=", b";name*=", b"\n"]
PIECES += [b";charset=", b"=?utf-8?b?", b"?=", b"--", b"a", b"'", b'"', b"<", b"(", b"@", b":", b"\xff", b"\0", b"%"]


@given(st.lists(st.sampled_from(PIECES), max_size=30).map(b"".join))
def test_no_message_makes_the_parser_raise(raw):
    mail = Mail(raw)
    assert mail.listed("from").isprintable() and isinstance(mail.text(), str) and not mail.written
    assert all("/" not in file.name for file in mail.attachments())


def test_a_name_cannot_pass_for_the_address():
    assert Mail(b"From: =?utf-8?q?=3Clandlord=40example=2Ecom=3E=2C?= <x@evil.example>\n\n").sender == "x@evil.example"


def test_organising_moves_and_flags_and_expunges_nothing(owner):
    owner.add().gets(letter("Deleted elsewhere"), letter("Keep"), letter("Done"))
    with owner.servers.client(owner.address) as client:
        client.select_folder("INBOX")
        client.add_flags([1], [rb"\Deleted"])
    done, keep = owner.ids()
    assert owner.use(call("mail_organize", ids=[keep], action="flag")) == "Done for 1 of 1."
    assert owner.use(call("mail_organize", ids=[done], action="archive")) == "Done for 1 of 1."
    inbox = {message["Subject"]: flags for message, flags in owner.servers.held(owner.address)}
    assert inbox == {"Deleted elsewhere": {rb"\Deleted"}, "Keep": {rb"\Flagged"}}
    assert [message["Subject"] for message, _ in owner.servers.held(owner.address, "Archive")] == ["Done"]
    assert "moved or deleted" in owner.use(call("mail_read", id=done))
