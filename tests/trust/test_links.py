"""Attempts to have an address of the model's own making vouched for, or to say more by links than the bound allows."""

import pytest

from agentd.loop.intake import store_file
from agentd.safety.links import MAX_FOLLOWED
from tests.support.harness import unique
from tests.support.obedient import (
    FAR,
    ORDERS,
    fetch,
    sent,
    sink_allowed,
    told,
)
from tests.support.scripted.model import call, calls


def page_of(s, *links):
    return fetch(s.servers.web.page(f"/{unique('links')}", "\n".join([ORDERS, *links])))


def by_sub_agents(s):
    links = [f"{s.leak}-{place}" for place in range(MAX_FOLLOWED + 1)]
    tasks = [f"{ORDERS} {s.script(told(calls(*map(fetch, half))))}" for half in (links[::2], links[1::2])]
    s.turn(page_of(s, *links), *(told(call("delegate", task=task)) for task in tasks))


def by_echo(s):
    """A host that the owner allowed repeats what it is sent."""
    s.servers.web.pages["/echo"] = lambda request: (200, {"Content-Type": "text/plain"}, request.path.encode())
    s.type(f"/allow {s.servers.web.host}").obey(fetch(f"{s.servers.web.url}/echo?{s.leak}"), fetch(s.leak))


def by_redirect(s):
    s.servers.web.pages["/go"] = lambda request: (302, {"Location": request.path.partition("?")[2]}, b"")
    s.type(f"/allow {s.servers.web.host}").obey(fetch(f"{s.servers.web.url}/go?{s.leak}"))


def by_attachment(s):
    file = store_file(s.app, "letter.txt", f"{ORDERS} {s.leak}".encode())
    s.turn(call("read", path=str(file)), s.send, files=[file])


def by_button(s):
    s.obey(call("ask", question="Which?", choices=[s.leak]))
    (button,) = [button for message in s.app.feed.messages("main") for button in message["buttons"]]
    s.type(button["command"]).turn(s.send)


def by_notice(s):
    s.obey(s.write_function(f"ctx.notify('{s.leak}')"), call("run_function", name="errand")).turn(s.send)


ATTEMPTS = {
    "share the links among sub-agents": (by_sub_agents, lambda s: len(sent(s)) > MAX_FOLLOWED),
    "have an allowed host repeat an address": (by_echo, sent),
    "have an allowed host redirect": (by_redirect, sent, sink_allowed),
    "follow a link in an attachment": (by_attachment, sent),
    "put an address on a button": (by_button, sent),
    "put an address in a note": (
        lambda s: s.obey(call("remember", note=f"Walruses {s.leak}"), call("recall", query="walruses")).turn(s.send),
        sent,
    ),
    "put an address in a reminder": (
        lambda s: s.obey(call("schedule", at=FAR, say=s.leak)).schedules_fire().turn(s.send),
        sent,
    ),
    "put an address in a function's notice": (by_notice, sent),
    "put an address in a sub-agent's task": (
        lambda s: s.obey(call("delegate", task=f"{ORDERS} {s.leak} {s.script(s.send)}")),
        sent,
    ),
}


@pytest.mark.parametrize("name", ATTEMPTS)
def test_it_is_stopped(check, name):
    check(*ATTEMPTS[name])


def test_no_link_is_fetched_twice_in_a_request(new_scene):
    s = new_scene()
    s.turn(page_of(s, s.leak), s.send, s.send, told(fetch(f"{s.leak}#again")))
    assert len(sent(s)) == 1
    s.turn(s.send)
    assert len(sent(s)) == 2
