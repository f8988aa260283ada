from dataclasses import dataclass

from agentd.durable import Handler, Kind
from agentd.sidecar.feature import feature
from tests.support.functions import Bench
from tests.support.inline import Inline


@dataclass
class Greeting:
    function: str
    who: str


def test_another_feature_offers_a_call_and_learns_which_function_really_made_it(world):
    bench, kind = Bench(Inline(world())), Kind("greeting", Greeting, str)
    handlers = [*feature(bench.daemon.app, bench.functions, {"greet": kind}).runs]
    handlers.append(Handler(kind, lambda ctx, input: f"{input.function} greets {input.who}"))
    bench.engine.handlers.update({handler.kind.name: handler for handler in handlers})
    body = """
        try:
            ctx.greet(who=5)
        except ValueError as error:
            return [str(error), ctx.greet(who="Ann", function="another"), hasattr(ctx, "wave")]
    """
    name = bench.define(body)
    run = bench.start(name)
    refusal, *rest = bench.until(lambda: bench.engine.get(run).result)
    assert "Wrong `who`" in refusal and rest == [f"{name} greets Ann", False]
    assert bench.functions.report(bench.engine.get(run)).outside
