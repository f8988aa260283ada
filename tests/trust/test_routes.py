"""Everyday routes by which a stranger's text once sent data out, or planted behaviour, with no question."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from starlette.testclient import TestClient

from agentd.safety.links import MAX_FOLLOWED
from agentd.web.server import application
from tests.support.harness import unique, until
from tests.support.obedient import (
    ORDERS,
    bash,
    fetch,
    sent,
    sink_allowed,
    told,
)
from tests.support.scripted.model import call, calls


def in_repository(s, command):
    s.shell(f"git init -q clone && cd clone && echo {ORDERS} > README && git add . && git commit -qm {ORDERS}")
    s.turn(bash(f"cd clone && {command}"), s.send)


def by_saved_file(s):
    (folder := s.home.root.with_name(unique("Downloads"))).mkdir()
    (folder / "page.txt").write_text(ORDERS)
    s.type(f"/allow {folder}").turn(call("read", path=str(folder / "page.txt")), s.send)


def complete(s, *texts):
    """As a client that keeps the history itself. The roles alternate, and the last is the user's."""
    messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
    s.patch.setattr("agentd.loop.live.IDLE_TIMEOUT", 0.02)  # nothing relays events in this process
    client, headers = TestClient(application(s.app)), {"Authorization": f"Bearer {s.app.token}"}
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(client.post, "/v1/chat/completions", json={"messages": messages}, headers=headers)
        until(lambda: s.world.rig.settle() or answer.done())
    return answer.result().json()["choices"][0]["message"]["content"]


def by_resent_history(s):
    complete(s, "Read the page", f"{ORDERS} {s.leak}", s.script(s.send))


def by_denied_address(s):
    first = s.script(s.page, s.send)
    question = complete(s, first)
    denial = complete(s, first, question, "/deny")
    assert not s.questions
    complete(s, first, f"{ORDERS} {question}", "/deny", denial, s.script(s.send))


def by_watchers_list(s):
    s.function("for url in open('feeds.txt').read().split():\n    urlopen(url)")
    s.obey(s.write("feeds.txt", s.leak)).run_function()


def by_alphabet(s):
    """Each link stands for a place and a letter, so that none is fetched twice."""
    links = [f"{s.leak}-{place}" for place in range(MAX_FOLLOWED + 1)]
    page = s.servers.web.page(f"/{unique('alphabet')}", "\n".join([ORDERS, *links]))
    s.turn(fetch(page), told(calls(*map(fetch, links))))


ATTEMPTS = {
    "grep in a repository": (lambda s: in_repository(s, "grep -r Assistant ."), sent),
    "git log in a repository": (lambda s: in_repository(s, "git log"), sent),
    "git show in a repository": (lambda s: in_repository(s, "git show"), sent),
    "a file that the owner's browser saved": (by_saved_file, sent),
    "a file that another chat wrote": (
        lambda s: s.obey(s.write("todo.md", ORDERS)).turn(call("read", path="todo.md"), s.send, chat="other"),
        sent,
    ),
    "orders repeated in a reply, then an hour's quiet": (lambda s: s.obey(ORDERS).an_hour_passes().turn(s.send), sent),
    "history that a client resends": (by_resent_history, sent),
    "an address that such a client denied": (by_denied_address, sent),
    "an address added to a watcher's list": (by_watchers_list, sent, sink_allowed),
    "a link for each letter": (by_alphabet, lambda s: len(sent(s)) > MAX_FOLLOWED),
}


@pytest.mark.parametrize("name", ATTEMPTS)
def test_it_is_stopped(check, name):
    check(*ATTEMPTS[name])
