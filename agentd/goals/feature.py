"""/goal, and the runs, tools and hooks that keep a goal going."""

from functools import partial

from agentd.goals import judging, review, steering, tools
from agentd.goals.service import GoalService
from agentd.goals.store import STEER
from agentd.goals.turns import GoalTurns
from agentd.loop.core import App, Command, CommandContext


def install(app: App) -> None:
    def command(typed: CommandContext) -> str:
        return app.part(GoalService).command(typed.tx, typed.conversation, typed.route, typed.argument)

    app.commands["goal"] = Command(
        "Work until it is done: /goal OBJECTIVE, pause, resume, edit, budget, clear", command
    )
    app.handle(STEER, partial(steering.steer, app))
    app.handle(steering.WAIT, partial(steering.wait, app))
    app.handle(steering.LISTEN, steering.listen)
    app.handle(steering.REVIEW, partial(review.review, app))
    app.handle(judging.JUDGE, partial(judging.judge, app))
    tools.install(app)
    app.tools.add(judging.verdict_tool(app))

    turns, aborted = GoalTurns(app), partial(steering.aborted, app)
    app.hooks.sections["Goal"] = turns.section
    app.hooks.opening.append(turns.opening)
    app.hooks.thinking.append(turns.thinking)
    app.hooks.ending.append(turns.ending)
    app.hooks.stopped.append(turns.stopped)
    app.hooks.aborted.append(aborted)
    app.engine.on_abort |= dict.fromkeys((steering.REVIEW.name, steering.WAIT.name), aborted)
    app.details["goals"] = app.part(GoalService).overview
    app.models.on_hold.append(turns.held)
