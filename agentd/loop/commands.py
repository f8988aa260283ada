"""The chat commands that steer a conversation. None needs a model call."""

import re
from functools import partial

from agentd.errors import UserError
from agentd.llm.models import CHANGED
from agentd.llm.spending import Spent, sum_spent
from agentd.loop.core import Core
from agentd.loop.feature import Command, CommandContext
from agentd.loop.maintenance import spawn_between_turns
from agentd.loop.models import COMPACTION, JOB, RENEWAL, TURN
from agentd.storage.config import check_model

AMOUNT = re.compile(r"\$?\s*(\d{1,9}(?:\.\d+)?)\s*(?:\$|([km])(?:\s*tokens)?)?")  # $50, 50$, 40m, 500k tokens


def commands(core: Core) -> list[Command]:
    table = (
        ("new", "Start this conversation afresh", new),
        ("stop", "End the turn, its sub-agents and its commands", stop),
        ("status", "What is running, and what is wrong", status),
        ("usage", "What the models have cost", usage),
        ("model", "Show the model, or switch: /model NAME, /model default", model),
        ("budget", "Show today's cap, or change it: /budget $50", budget),
        ("compact", "Summarise the conversation so far", compact),
        ("help", "List the commands", list_commands),
    )
    return [Command(name, help, partial(run, core)) for name, help, run in table]


def new(core: Core, context: CommandContext) -> str:
    had_jobs = core.chats.jobs(context.conversation)
    ended = " That also ended what was running in the background, such as a server." if had_jobs else ""
    core.turns.stop(context.tx, context.conversation, mention=False)
    spawn_between_turns(context.tx, RENEWAL, context.conversation, context.route)
    return f"Started afresh. What was said before can still be recalled.{ended}"


def stop(core: Core, context: CommandContext) -> str:
    if (draft := core.live.draft(context.conversation)).text:
        core.feed.add(context.tx, context.conversation, "unfinished", run=draft.run, text=draft.text)
    return "Stopped." if core.turns.stop(context.tx, context.conversation) else "Nothing was running."


def compact(core: Core, context: CommandContext) -> str:
    spawn_between_turns(context.tx, COMPACTION, context.conversation, context.route)
    return "Compacting…"


def status(core: Core, context: CommandContext) -> str:
    name = core.models.of(context.conversation)
    transcript = core.transcripts.load(context.conversation)
    lines = [f"Model: {name}", f"Context: {core.epochs.size(transcript):,} of {core.models.window(name):,} tokens"]
    if transcript.exposed:
        lines.append("I have read text here that you did not write, so a few actions ask first. /new ends that.")
    shown = TURN.name, JOB.name, COMPACTION.name
    work = [run for run in core.chats.runs(context.conversation) if run.kind in shown]
    lines += [f"{run.subject or run.kind.title()} {run.id}: {run.error or run.status}" for run in work]
    if not work:
        lines.append("Nothing is running.")
    lines += [line for hooks in core.features.hooks for line in hooks.status(context.conversation)]
    lines += [f"Problem: {problem}" for problem in (*core.features.faults(), *core.features.problems())]
    return _bullets(lines)


def usage(core: Core, context: CommandContext) -> str:
    spending = core.models.spending
    days = spending.by("day", 30)
    here = spending.by("conversation").get(context.conversation, Spent())
    today = days[str(spending.today())]
    uncapped = today.dollars - spending.against_cap()[0]
    return _bullets(
        [
            f"This conversation today: {_figures(here)}",
            f"Everything today: {_figures(today)}",
            f"The last 30 days: {sum_spent(days.values()).cost(2)}",
            _cap(core) + (f". Goals spent ${uncapped:.2f} more from budgets of their own" if uncapped >= 0.01 else ""),
        ]
    )


def _figures(spent: Spent) -> str:
    return f"{spent.cost()}, {spent.calls} calls, {spent.tokens:,} tokens ({spent.cache_hit_rate:.0%} cached)"


def _cap(core: Core) -> str:
    dollars, dollar_cap, tokens, token_cap = core.models.spending.against_cap()
    unpriced = f", and {tokens:,.0f} of {token_cap:,.0f} unpriced tokens" if tokens else ""
    return f"Today's cap: ${dollars:.2f} of ${dollar_cap:g} used{unpriced}"


def budget(core: Core, context: CommandContext) -> str:
    if not context.argument:
        return _cap(core)
    amount = AMOUNT.fullmatch(context.argument.lower())
    if not amount:
        raise UserError("Give dollars, as in /budget $50, or tokens for unpriced models, as in /budget 40M.")
    figure, scale = {"k": ("unpriced", 1e3), "m": ("unpriced", 1e6), None: ("dollars", 1)}[amount[2]]
    cap = float(amount[1]) * scale
    core.models.spending.set_cap(context.tx, figure, cap)
    context.tx.emit(CHANGED)
    shown = f"${cap:g}" if figure == "dollars" else f"{cap:,.0f} tokens"
    setting = "budget.daily_dollars" if figure == "dollars" else "budget.daily_tokens"
    return f"Today's cap is now {shown}. For every day, send `/set {setting} {cap:.15g}`."


def model(core: Core, context: CommandContext) -> str:
    if not context.argument:
        return f"The model is {core.models.of(context.conversation)}."
    try:
        chosen = "" if context.argument.lower() == "default" else check_model(context.argument)
    except ValueError as error:
        raise UserError(f"{error}.") from None
    core.chats.update(context.tx, context.conversation, model=chosen)
    core.models.outage_store.clear(context.tx, chosen or core.settings.model)
    context.tx.emit(CHANGED)
    return f"The model is now {chosen or core.settings.model}."


def list_commands(core: Core, _: CommandContext) -> str:
    return _bullets([f"/{name}: {command.help}" for name, command in core.features.commands.items()])


def _bullets(lines: list[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)
