"""The loop: think, act, and again until there is an answer."""

from collections.abc import Callable, Sequence

from agentd.durable import Context
from agentd.llm.entries import Call, Reply, UserEntry
from agentd.loop.acting import Actor, ToolCallRecord
from agentd.loop.clean import CleanCalls, CleanView
from agentd.loop.epochs import Epochs
from agentd.loop.scope import Outcome, Scope
from agentd.loop.store.transcripts import Transcript, Transcripts
from agentd.loop.thinking import ModelStep, Thinker

WARN_AT_REPEATS, STOP_AT_REPEATS = 3, 5
WRAP_UP_STEPS = 3  # model calls left
CUT_OFF = "Your last response hit the length limit and none of it was run. Work in smaller pieces."
REPEATING = "You are repeating the same calls and getting the same results. Try something else, or answer now."


class Agent:
    def __init__(
        self, thinker: Thinker, actor: Actor, transcripts: Transcripts, epochs: Epochs, max_steps: int
    ) -> None:
        self.thinker = thinker
        self.actor = actor
        self.transcripts = transcripts
        self.epochs = epochs
        self.max_steps = max_steps
        self.clean_view = CleanView(thinker.models, transcripts)

    def work(self, ctx: Context, scope: Scope, say: Callable[[ModelStep], bool] | None = None) -> Outcome:
        """`say` is offered each reply that has words but does not end the work, and returns whether it sent them.

        Without `say`, the outcome is all that anyone reads. It then includes the words written with the last calls
        if those calls only changed something, since a model often gives its answer and saves a note in one reply.
        """
        scope = scope.but(run=scope.run or ctx.run.id)
        spoke = False
        unsent: list[str] = []
        rounds: list[list[ToolCallRecord]] = []
        used: list[str] = []
        clean = CleanCalls(self.clean_view, ctx, scope)

        def outcome(text: str, **fields: object) -> Outcome:
            known = {"exposed": scope.exposed, "used": used, "spoke": spoke}
            return Outcome.model_validate({"text": text, **known, **fields})

        def think(advice: str | None) -> dict[str, object]:
            step = self.thinker.think(ctx, scope, advice, not rounds)
            return dict(step, spoke=bool(say and _is_interim(step.reply) and say(step)))

        advice = None
        for left in reversed(range(self.max_steps)):
            stored = ctx.step("think", think, advice, sync=False)
            step = ModelStep.model_validate(stored)
            spoke = spoke or stored.get("spoke", False)
            reply, scope = step.reply, scope.but(exposed=step.exposed)
            if step.halted:
                return outcome(step.halted, halted=True)
            if not reply.calls and reply.stop == "end":
                return outcome("\n\n".join([*unsent, reply.text]).strip() if unsent else reply.text, reply=reply)
            if reply.stop == "length" and reply.text:
                return outcome(f"{reply.text}\n\n(Cut off at the model's length limit.)", reply=reply)

            rounds.append(self.actor.act(ctx, scope, reply.calls, clean))
            if not self.actor.only_change(scope, reply.calls):
                unsent.clear()
            elif not say and _is_interim(reply):
                unsent.append(reply.text.strip())
            used += [call.name for call in reply.calls]
            spoke = spoke or self._has_spoken(scope, reply.calls, rounds[-1])
            scope = scope.but(exposed=scope.exposed or any(record.exposes for record in rounds[-1]))
            if answer := next((record for record in rounds[-1] if record.final is not None), None):
                return outcome(reply.text, final=answer.final)
            if repeats(rounds) >= STOP_AT_REPEATS:
                return outcome("I stopped, because I kept repeating the same steps with the same results.", halted=True)
            advice = CUT_OFF if reply.stop == "length" else _advice(rounds, left)
        return outcome(f"I stopped at the limit of {self.max_steps} steps, before the work was done.", halted=True)

    def _has_spoken(self, scope: Scope, calls: Sequence[Call], records: Sequence[ToolCallRecord]) -> bool:
        tools = (self.actor.features.tools.find(scope, call.name) for call in calls)
        return any(tool and tool.speaks and not record.error for tool, record in zip(tools, records, strict=True))

    def task(self, ctx: Context, scope: Scope, text: str) -> Outcome:
        """The same loop in a fresh context, for a sub-agent. `scope.role` names its prompt."""
        # No chat can have a name that starts with a slash.
        scope = scope.but(conversation=f"/{ctx.run.id}")
        request = UserEntry(text=text, wakes=True, exposed=scope.exposed)
        ctx.step("open", lambda: self.epochs.admit(ctx.tx, scope, Transcript(scope.conversation), [], [request]))
        outcome = self.work(ctx, scope)
        ctx.step("close", lambda: self.transcripts.end(ctx.tx, self.transcripts.load(scope.conversation)))
        return outcome.model_copy(update={"reply": None})


def _is_interim(reply: Reply) -> bool:
    return bool(reply.text.strip()) and reply.stop != "length" and (bool(reply.calls) or reply.stop != "end")


def _advice(rounds: Sequence[Sequence[ToolCallRecord]], left: int) -> str | None:
    if left == WRAP_UP_STEPS or (left < WRAP_UP_STEPS and len(rounds) == 1):
        return f"Only {left} model calls are left in this turn. Wrap up: say what is done and what is not."
    return REPEATING if repeats(rounds) == WARN_AT_REPEATS else None


def repeats(rounds: Sequence[Sequence[ToolCallRecord]]) -> int:
    """How many times in a row the newest round, or the newest two, had the same calls and results."""
    marks = [[record.digest for record in round] for round in reversed(rounds)]

    def count(period: int) -> int:
        same = next((index for index, mark in enumerate(marks) if mark != marks[index % period]), len(marks))
        return same // period

    return max(count(1), count(2))
