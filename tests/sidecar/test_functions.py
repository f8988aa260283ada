"""The function API, in a real sidecar."""

import json
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentd.sidecar import journal
from agentd.sidecar.guest.context import Context
from agentd.sidecar.models import FUNCTION
from tests.support.functions import Bench, new_name, source_of
from tests.support.harness import unique, until
from tests.support.inline import Inline
from tests.support.scripted.model import call


@pytest.fixture
def bench(daemon):
    bench = Bench(daemon)
    yield bench
    bench.clear()


def test_one_message_makes_a_cron_function_that_wakes_the_agent(bench, daemon, chat):
    name, marker = new_name(), unique("woken")
    body = f"""
        if not ctx.state.get("done"):
            ctx.state["done"] = ctx.input["due"]
            ctx.wake("{marker}")
    """
    bench.written.add(f"{name}.py")
    daemon.model.script(marker, "Time to stretch.")
    source = source_of(name, body, 'cron="* * * * * *", timezone="Asia/Tokyo"')
    saved = daemon.use(call("write", path=f"functions/{name}.py", content=source), chat).text
    assert f"{name} is live. Triggers: cron * * * * * *." in saved
    assert saved.count(f" {datetime.now().year}-") == 3 and "(Asia/Tokyo)" in saved
    assert not daemon.heard(chat, "Time to stretch.")["outside"]
    assert bench.functions.history(name)[0].run in [run.id for run in bench.engine.runs(conversation=chat)]


def test_run_function_returns_the_result_the_steps_and_the_output(bench, daemon):
    name = bench.define(
        """
        print("before")
        total = ctx.step("add", sum, ctx.input["numbers"])
        ctx.sleep("0.05s")
        print("after", file=sys.stderr)
        return {"total": total, "pair": ctx.step("pair", lambda: (1, 2)) + [3]}
        """
    )
    text = daemon.use(call("run_function", name=name, input={"numbers": [1, 2]})).text
    assert 'Result: {"total": 3, "pair": [1, 2, 3]}' in text
    assert text.endswith("Steps:\n- step add: 3\n- sleep\n- step pair: [1, 2]\nOutput:\nbefore\nafter\n")
    assert "<outside>" not in text
    missing = daemon.use(call("run_function", name="nobody"))
    assert missing.is_error and name in missing.text


def test_a_replay_sees_what_the_first_pass_saw(bench):
    above = """
        class Refused(KeyError):
            def __init__(self, code, why):
                self.code = code
        def refuse():
            open(log, "a").write("refused\\n")
            raise Refused(403, "no")
    """
    body = """
        global log
        log = ctx.input
        seen = [ctx.now().isoformat(), ctx.step("dice", lambda: os.urandom(4).hex()), list({"a", "b", "c", "d"})]
        try:
            ctx.step("refuse", refuse)
        except Refused as error:
            seen.append(error.code)
        open(log, "a").write(repr(seen) + "\\n")
        try:
            ctx.sleep(0.2)
        except BaseException:
            return "swallowed"
        return "slept"
    """
    log = bench.daemon.workspace / unique()
    assert bench.result(bench.define(body, above=above), log.name) == "slept"
    refused, first, replayed = log.read_text().splitlines()
    assert (refused, first) == ("refused", replayed) and first.endswith("403]")


def test_retries_repeat_a_step_or_a_run_but_no_step_that_succeeded(bench):
    above = """
        def attempt(log, what, works_on):
            open(log, "a").write(what)
            if open(log).read().count(what) < works_on:
                raise ValueError(what)
    """
    body = """
        ctx.step("a", attempt, ctx.input, "a", 2, retries=1)
        ctx.step("b", attempt, ctx.input, "b", 3)
        return open(ctx.input).read()
    """
    report = bench.run(bench.define(body, "retries=1", above), unique())
    assert report.error.startswith("ValueError: b") and 'ctx.step("b"' in report.error and "raise Val" in report.error
    bench.engine.retry(report.id)
    assert bench.ended(report.id).result == "aabbb"


def test_events_start_functions_and_end_waits(bench):
    event = unique("door")
    listener = bench.define("return ctx.input", f'on=["{event}", "other"]')
    waiter = bench.define(
        f"""
        back = ctx.wait_for("{event}", match={{"door": "back"}})
        front = ctx.wait_for("{event}", match=lambda data: data["door"].startswith("f"), timeout="1h")
        return back, front, ctx.wait_for("{event}", timeout=0.05)
        """
    )
    sender = bench.define(
        f"""
        ctx.emit("{event}", {{"door": "front"}})
        ctx.emit("{event}", {{"door": "back"}}, at=ctx.now().timestamp() + 0.2)
        try:
            ctx.emit("run.failed")
        except ValueError as error:
            return str(error)
        """
    )
    bench.asleep(waiting := bench.start(waiter))
    assert "cannot emit" in bench.result(sender)
    assert bench.ended(waiting).result == [{"door": "back"}, {"door": "front"}, None]
    assert [report.result for report in bench.completed(listener, 2)] == [{"door": "front"}, {"door": "back"}]


def test_a_function_hears_built_in_events_and_its_notice_joins_the_conversation(bench, daemon, chat):
    body = f"""
        if ctx.input["conversation"] == "{chat}" and ctx.input["text"] == "news":
            ctx.notify("1. Frost 2. Rain")
            ctx.notify("")
            ctx.notify(None)
    """
    name = bench.define(body, 'on="message.received"', chat=chat)
    daemon.ask(chat, "news")
    bench.completed(name)
    assert sorted(daemon.replies(chat)) == ["1. Frost 2. Rain", "ok"]
    daemon.model.script(marker := unique("expand"), "Rain at noon.")
    daemon.ask(chat, marker)
    assert "1. Frost 2. Rain" in daemon.model.seen(marker)[0].text


def test_invoke_returns_the_result_or_raises(bench):
    half = bench.define("return 10 / ctx.input")
    body = f"""
        try:
            ctx.invoke("{half}", 0)
        except RuntimeError as error:
            return ctx.invoke("{half}", 2), str(error)
    """
    result, error = bench.result(bench.define(body))
    assert result == 5 and "ZeroDivisionError" in error


def test_state_lasts_from_run_to_run(bench):
    name = bench.define(
        """
        ctx.state["runs"] = ctx.state.get("runs", 0) + 1
        ctx.sleep(0.01)
        ctx.state.setdefault("seen", []).append(ctx.input)
        ctx.state["scratch"] = None
        del ctx.state["scratch"]
        return dict(ctx.state)
        """
    )
    bench.result(name, "a")
    assert bench.result(name, "b") == {"runs": 2, "seen": ["a", "b"]}


def test_llm_is_one_metered_call_that_fits_the_schema(bench, daemon):
    good, bad = unique("good"), unique("bad")
    daemon.model.script(good, '```json\n{"urgent": true}\n```')
    daemon.model.script(bad, '{"urgent": "very"}')
    schema = {"type": "object", "properties": {"urgent": {"type": "boolean"}}}
    name = bench.define(f"return ctx.llm(ctx.input, {schema})")
    assert bench.result(name, good) == {"urgent": True}
    assert "does not fit the schema: 'very'" in bench.run(name, bad).error
    assert daemon.app.models.spending.by("function")[name].calls == 2


def test_a_function_has_its_own_secrets_and_nothing_else_of_the_daemon(bench, daemon):
    secret, value = new_name(), unique("value")
    name = bench.define(
        f"""
        def can(path, mode):
            try:
                return bool(open(path, mode))
            except OSError:
                return False
        key = ctx.secret("{secret}")
        print(key)
        files = can("../token", "r"), can("functions/new.py", "w"), can("MEMORY.md", "a"), can("{secret}.txt", "w")
        return len(key), key, files, os.path.exists("../local/redis.sock"), [n for n in os.environ if "KEY" in n]
        """
    )
    daemon.app.secrets.set(secret, value)
    assert f"agentd secrets grant {secret}" in bench.run(name).error
    daemon.app.secrets.grant(secret, f"function:{name}")
    report = bench.run(name)
    assert report.result == [len(value), f"[secret {secret}]", [False, False, False, True], False, []]
    assert report.output == f"[secret {secret}]\n"


def test_overlapping_runs_skip_queue_or_cancel(bench):
    event = unique("go")
    statuses = {}
    for overlap in ("skip", "queue", "cancel"):
        name = bench.define(f'ctx.wait_for("{event}")', f'overlap="{overlap}", on="{event}.{overlap}"')
        bench.asleep(bench.start(name))
        bench.emit(f"{event}.{overlap}")
        statuses[overlap] = lambda name=name: [report.status for report in bench.functions.runs(name)][::-1]
    until(lambda: statuses["skip"]() == ["waiting", "cancelled"] and statuses["cancel"]() == ["cancelled", "waiting"])
    assert statuses["queue"]() == ["waiting", "queued"]
    bench.emit(event)
    until(lambda: statuses["queue"]() == ["completed", "completed"])


@pytest.mark.parametrize("options", ["", 'overlap="skip"'])
def test_slots_that_piled_up_for_want_of_a_sidecar_make_one_late_run(bench, options):
    name = bench.define("return ctx.input", options)
    with bench.engine.batch() as tx:
        for due in range(5):
            tx.spawn(FUNCTION, {"input": {"trigger": "schedule"}, "due": due}, **bench.store.get(name).run_options)
    until(lambda: all(report.finished for report in bench.functions.runs(name)))
    assert [report.result for report in bench.completed(name)] == [{"due": "1970-01-01T00:00:04+00:00"}]


def test_the_endless_runs_of_one_function_leave_threads_for_the_others(bench):
    stuck, other = bench.define("time.sleep(600)"), bench.define("return 'fine'")
    runs = [bench.start(stuck) for _ in range(bench.catalog.settings.functions.threads + 1)]
    assert bench.result(other) == "fine"
    for id in runs:
        bench.engine.cancel(id)
    until(lambda: not bench.daemon.child("sidecar").children())


@given(st.lists(st.sampled_from(["a", "a #2", "a #3", "a #2 #2", "b"]), max_size=30))
def test_no_two_steps_share_a_record_whatever_their_names(names):
    ctx = Context(None, {"input": None})
    assert len({ctx._key(name) for name in names}) == len(names)


def test_a_function_may_not_call_an_mcp_tool_that_nobody_granted(bench):
    report = bench.run(bench.define("ctx.mcp('nowhere', 'echo', {})"))
    assert "ctx.mcp failed" in report.error and "nowhere" in report.error


MISBEHAVIOUR = {
    "while True: pass": "timeout of",
    "hog = bytearray(4 * 2**30)": "ran out of memory",
    "while True: print('x' * 100_000)": "printed more than 10 MB",
    "return {1, 2}": "result is not JSON: Object of type set",
    "return ctx.step('a', float, 'nan')": "result of `step a` is not JSON",
    "return ctx.step('a', lambda: 'x' * 5_000_000)": "larger than 4 MB",
    "ctx.step('outer', lambda: ctx.step('inner', int))": "`step inner` was called inside `step outer`",
    "ctx.step('a', time.time())": "needs a function, not its result",
    "ctx.sleep_until(None)": "Wrong `when`",
    "ctx.invoke('nobody')": "No function is named 'nobody'",
    "ctx.state['big'] = 'x' * 1_100_000": "can hold 1 MB",
    "sys.exit(1)": "called exit",
    "os._exit(3)": "exited with code 3",
}


def test_a_run_that_misbehaves_fails_with_the_cause_and_harms_no_other(bench):
    names = {code: new_name() for code in [*MISBEHAVIOUR, "return 'fine'"]}
    sources = [source_of(name, code, "timeout=1" * code.endswith("pass")) for code, name in names.items()]
    assert not bench.save(f"{new_name()}.py", "\n".join(sources)).error
    runs = {code: bench.start(name) for code, name in names.items()}
    assert bench.ended(runs["return 'fine'"]).result == "fine"
    for code, cause in MISBEHAVIOUR.items():
        assert cause in bench.ended(runs[code]).error


def test_a_finished_run_keeps_only_the_start_of_a_large_step(bench):
    report = bench.run(
        bench.define("page = ctx.step('fetch', lambda: 'x' * 900_000); ctx.sleep(0.01); return len(page)")
    )
    assert report.result == 900_000
    assert len(json.dumps([step.value for step in bench.engine.steps(report.id)])) < 5000


def test_a_chain_of_runs_stops_at_its_depth_and_the_owner_hears_once(bench, daemon):
    event = unique("again")
    name = bench.define(f'ctx.emit("{event}")', f'on="{event}"')
    bench.start(name)
    daemon.heard(name, "limit of 10 runs in a chain")
    until(lambda: "depth limit" in (bench.functions.runs(name)[0].error or ""))
    assert len(bench.completed(name, 10)) == 10 and len(daemon.replies(name)) == 1


def test_a_loop_that_fans_out_stops_at_its_rate(bench, daemon):
    event = unique("again")
    name = bench.define(f'ctx.emit("{event}"); ctx.emit("{event}")', f'on="{event}"')
    bench.engine.query("SET", f"function-rate:{name}:runs that it caused itself", 58)
    bench.start(name)
    daemon.heard(name, "limit of 60 runs that it caused itself")
    until(lambda: [bool(report.finished) for report in bench.functions.runs(name)] == [True] * 7)
    assert len(bench.completed(name)) == 3


def test_a_flood_of_notifications_is_cut_off_and_the_owner_hears_once(bench, daemon):
    name = bench.define("for number in range(70): ctx.notify(number)")
    bench.result(name)
    *notices, last = daemon.replies(name)
    assert notices == [str(number) for number in range(60)] and "limit of 60 notifications" in last


def test_wakes_past_their_rate_start_no_turn_and_the_owner_hears(bench, daemon):
    name = bench.define("ctx.wake('Up!')")
    bench.engine.query("SET", f"function-rate:{name}:turns of the agent", 30)
    assert bench.functions.steps(bench.run(name).id) == ["wake: 'Dropped at the rate limit: Up!'"]
    assert "limit of 30 turns" in daemon.replies(name)[0] and not bench.engine.runs(kind="turn", conversation=name)


def test_a_function_hears_of_deployments_and_failures_but_not_of_its_own_runs(world, monkeypatch):
    monkeypatch.setattr(journal, "MAX_STEPS", 5)
    bench = Bench(Inline(world()))
    bench.define("return ctx.input", 'on=["function.deployed", "run.failed", "run.completed"]', name="listener")
    assert "more than 5 steps" in bench.run(bench.define("while True: ctx.now()", name="endless")).error
    reports = bench.functions.runs("listener")[::-1]
    *_, deployed, failed = [report for report in reports if report.status == "completed"]
    assert (deployed.result["function"], failed.result["subject"], failed.outside) == ("endless", "endless", True)
    assert {report.error for report in reports} == {None, "A function does not hear of its own runs."}
