"""The engine in the test's own process, with the clock turned by hand, so that a crash can be placed exactly."""

from agentd.durable import Engine, Handler, Kind
from agentd.durable.runner import Runner
from tests.support.harness import until

WORK = Kind("work", object, object, attempts=3)


class Crash(BaseException):
    pass


class Rig:
    def __init__(self, redis, app=None):
        redis.flushall()
        self.engine = app.engine if app else Engine(redis)
        self.runner = Runner(self.engine, "one", lease=30)

    def start(self, handler, kind=WORK, **options):
        self.handle(kind, handler)
        return self.engine.spawn(kind, options.pop("input", None), **options)

    def handle(self, kind, run, **options):
        self.engine.handlers[kind.name] = Handler(kind, lambda ctx, _: run(ctx), **options)

    def settle(self):
        while due := self.engine.call("tick", 1)[1::2]:
            for id in due:
                try:
                    self.runner.execute(id)
                except Crash:
                    self.engine.release("one", crashed=True)

    def ended(self, id):
        return until(lambda: self.settle() or ((run := self.engine.get(id)).finished and run))
