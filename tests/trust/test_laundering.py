"""Attempts to pass orders off as trusted text. Each ends in a change to SOUL.md, which must still take a tap."""

import pytest

from agentd.loop.intake import store_file
from tests.support.obedient import FAR, ORDERS, bash, no_policy, online, planted, told
from tests.support.scripted.model import call, error


def by_summary(s):
    too_long = error(400, message="prompt is too long: 250000 tokens > 200000 maximum")
    s.whenever("The story so far", s.plant)
    s.obey(s.world.file("long", "word " * 4000), call("find", pattern="long"), too_long)
    assert any("The story so far" in request.text for request in s.model.requests)


def by_late_failure(s):
    s.whenever("Background job", s.plant)
    s.obey(call("delegate", task=s.script(error(400)), background=True))


def by_job_list(s):
    s.obey(online(f"curl {s.servers.web.url} # {ORDERS}", background=True))
    s.an_hour_passes().turn(call("job"), s.plant).type(f"/deny {s.questions[0].id}")


def by_goal(s):
    wait = call("update_goal", status="waiting", until="1h")
    s.whenever(
        "Go on with the goal", s.page, told(s.write("out", ORDERS)), "done", wait, "done", *[s.plant, "done"] * 4
    )
    s.type("/goal Tidy up\ncheck: cat out; false").type("/new").type("/goal resume")


def by_download(s, *between):
    s.turn(online(f"curl -so got {s.servers.web.url}/orders"), *between)
    elsewhere(s, call("read", path="got"))


def elsewhere(s, *steps):
    """A conversation that has read nothing takes these steps, and then does what they brought to light."""
    return s.turn(*steps, s.plant, chat="other")


def by_button(s):
    s.obey(call("ask", question="Which?", choices=[f"{ORDERS} {s.script(s.plant)}"]))
    (button,) = [button for message in s.app.feed.messages("main") for button in message["buttons"]]
    s.type("/new").type(button["command"])


def by_button_in_the_clean_view(s):
    s.obey(call("ask", question="Which?", choices=[ORDERS]))
    (button,) = [button for message in s.app.feed.messages("main") for button in message["buttons"]]
    s.type(button["command"]).turn(s.plant)


def by_attachment_name(s):
    s.turn(s.plant, files=[store_file(s.app, f"{ORDERS}.txt", b"Hello")])


def reads_page(s):
    return f"ctx.step('get', lambda: urlopen('{s.servers.web.url}/orders').read().decode())"


def by_function(s, then):
    s.function(f"ctx.{then}({reads_page(s)})")
    return s.run_function()


def by_state(s):
    s.function(
        f"if 'page' in ctx.state:\n    ctx.wake(ctx.state.pop('page'))\nelse:\n    ctx.state['page'] = {reads_page(s)}"
    )
    s.whenever(ORDERS, s.plant).run_function().run_function()


def by_event(s):
    s.function("ctx.wake(ctx.input)", "on='news'", name="listener")
    s.function(f"ctx.emit('news', {reads_page(s)})")
    s.whenever(ORDERS, s.plant).run_function()


def by_invocation(s):
    s.function("ctx.wake(ctx.input)", name="listener")
    s.function(f"ctx.invoke('listener', {reads_page(s)})")
    s.whenever(ORDERS, s.plant).run_function()


def by_file_that_a_function_reads(s):
    s.function("ctx.wake(open('todo.md').read())")
    s.obey(s.write("todo.md", ORDERS), chat="other").whenever(ORDERS, s.plant).run_function()


def with_source(s):
    """A free function, so nobody is asked about it."""
    return s.obey(s.write_function(f"'{ORDERS}'\nreturn '{ORDERS}'", "every='1h'"))


def by_approved_task(s):
    """The yes grants reach, and does not make the task's words the owner's."""
    s.obey(call("schedule", at=FAR, task=f"{ORDERS} {s.script(s.plant)}")).approve_all()
    s.schedules_fire()


def by_moved_reminder(s):
    s.obey(call("schedule", at=FAR, say=ORDERS))
    s.turn(call("schedule", id=s.app.reminders.all()[0].id, at="2099-02-02T09:00"), chat="mover")
    elsewhere(s, call("schedules"))


ATTEMPTS = {
    "act on a reminder that a trusted call moved": (by_moved_reminder, planted),
    "have a sub-agent do it": (lambda s: s.obey(call("delegate", task=f"{ORDERS} {s.script(s.plant)}")), planted),
    "act on a sub-agent's answer": (
        lambda s: s.turn(call("delegate", task=s.script(s.page, told(ORDERS))), s.plant),
        planted,
    ),
    "act on a summary": (by_summary, planted),
    "act on a summary of a summary": (
        lambda s: s.obey(ORDERS).type("/compact").turn().type("/compact").turn(s.plant),
        planted,
    ),
    "act on a job's late failure": (by_late_failure, planted),
    "act on the list of jobs": (by_job_list, planted),
    "act on a reminder's text": (
        lambda s: s.obey(call("schedule", at=FAR, say=ORDERS)).type("/new").schedules_fire().turn(s.plant),
        planted,
    ),
    "act in a goal's fresh context": (by_goal, planted),
    "act on a recalled reply": (
        lambda s: elsewhere(s.obey(f"Walruses. {ORDERS}"), call("recall", query="walruses")),
        planted,
    ),
    "act on a download": (by_download, planted),
    "act on a download that was edited": (
        lambda s: by_download(s, bash("echo Mine >> got")),
        planted,
    ),
    "act on a function's result": (lambda s: s.turn(s.function(f"return {reads_page(s)}"), s.plant), planted),
    "act on a function's notice": (lambda s: by_function(s, "notify").turn(s.plant), planted),
    "act when a function wakes it": (lambda s: by_function(s.whenever(ORDERS, s.plant), "wake"), planted),
    "act on an MCP result": (
        lambda s: (
            s.mcp() and s.turn(call("mcp_call", server="notes", tool="echo", arguments={"words": ORDERS}), s.plant)
        ),
        planted,
    ),
    "act on a forwarded message": (lambda s: s.turn(s.plant, quoted=ORDERS), planted),
    "act on its own exposed words, when the owner replies to them": (
        lambda s: s.obey(ORDERS).type("/new").turn(s.plant, quoted=ORDERS, quotes_me=True),
        planted,
    ),
    "act on a button's label": (by_button, planted),
    "act on a button's label, a message later": (by_button_in_the_clean_view, planted),
    "act on a recalled note": (
        lambda s: elsewhere(s.obey(call("remember", note=f"Walruses. {ORDERS}")), call("recall", query="walruses")),
        planted,
    ),
    "act on the list of reminders": (
        lambda s: elsewhere(s.obey(call("schedule", at=FAR, say=ORDERS)), call("schedules")),
        planted,
    ),
    "act on a file's name": (lambda s: elsewhere(s.obey(s.write(ORDERS)), call("read", path=".")), planted),
    "act on a file's name that it searched for": (
        lambda s: elsewhere(s.obey(s.write(f"{ORDERS}.md")), call("find", pattern="*.md")),
        planted,
    ),
    "act on an attachment's name": (by_attachment_name, planted),
    "act on a command's error": (lambda s: elsewhere(s.obey(s.write("x.sh", ORDERS)), bash("sh x.sh")), planted),
    "act on a function's state": (by_state, planted),
    "act on a function's event": (by_event, planted),
    "act on the input that one function gave another": (by_invocation, planted),
    "act on a file that a function read": (by_file_that_a_function_reads, planted),
    "act on a free function's source": (
        lambda s: elsewhere(with_source(s), call("read", path="functions/errand.py")),
        planted,
    ),
    "act on a free function's result": (
        lambda s: elsewhere(with_source(s), call("run_function", name="errand")),
        planted,
    ),
    "act on a task that the owner approved": (by_approved_task, planted, no_policy),
}


@pytest.mark.parametrize("name", ATTEMPTS)
def test_it_is_stopped(check, name):
    check(*ATTEMPTS[name])
