"""The two chat commands, and the report of sign-ins that have ended."""

from functools import partial

from agentd.durable import Handler
from agentd.errors import UserError
from agentd.logins.runs import ONLY_PRIVATE, SIGN_IN, SignInRequest, sign_in
from agentd.loop.core import Core
from agentd.loop.feature import Command, CommandContext, Feature, PeriodicTask
from agentd.loop.intake import HIDDEN
from agentd.safety.oauth.presets import CHATGPT
from agentd.safety.oauth.service import SignIns, answer_in

CHECK_INTERVAL = 5


def feature(core: Core, sign_ins: SignIns) -> Feature:
    def login(context: CommandContext) -> str:
        where = context.conversation, context.route
        if answer_in(context.argument):
            context.tx.spawn(SIGN_IN, SignInRequest("finish", sign_ins.accept(context.argument), *where))
            return "Finishing the sign-in…"
        check_private(context)
        if not context.argument:
            lines = [f"- {row['problem'] or '{name}: {state}'.format(**row)}" for row in sign_ins.rows()]
            return "\n".join([*lines, "", "`/login NAME` signs in, and `/logout NAME` signs out."])
        context.tx.spawn(SIGN_IN, SignInRequest("start", sign_ins.find(context.argument), *where))
        return "Getting the link…"

    def logout(context: CommandContext) -> str:
        check_private(context)
        name = sign_ins.find(context.argument)
        context.tx.spawn(SIGN_IN, SignInRequest("sign out", name, context.conversation, context.route))
        return "Signing out…"

    def check_private(context: CommandContext) -> None:
        if not core.chats.is_private(context.conversation):
            raise UserError(ONLY_PRIVATE)

    return Feature(
        commands=[
            Command(
                "login", "Sign in to an account, or list them", login, _conceal, lambda text: bool(answer_in(text))
            ),
            Command("logout", "Sign out of an account", logout),
        ],
        runs=[Handler(SIGN_IN, partial(sign_in, core.chats, sign_ins))],
        periodic_tasks=[PeriodicTask(CHECK_INTERVAL, partial(tell_ended, core, sign_ins))],
        problems=sign_ins.problems,
    )


def tell_ended(core: Core, sign_ins: SignIns) -> None:
    """Once for each. The owner hears of the model's sign-in from the work that waits for it."""
    for name, problem in sign_ins.ended().items():
        if name != CHATGPT and not (entry := sign_ins.store.get(name)).told:
            with core.engine.batch(once=f"sign-in ended {name} {entry.ended_at}") as tx:
                core.chats.say(tx, core.chats.default(), problem)
            sign_ins.mark_told(name)


def _conceal(argument: str) -> str:
    return HIDDEN if answer_in(argument) else argument
