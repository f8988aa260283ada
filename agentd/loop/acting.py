"""Turns the model's calls into results: each passes the policy, runs in its own step, and joins the transcript."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby
from typing import Any

from pydantic import BaseModel
from redis import RedisError

from agentd.durable import Batch, Context, OutcomeUnknown, Retry, Run, Suspended
from agentd.durable.engine import whole
from agentd.errors import UserError, explain
from agentd.llm.entries import Call, Result
from agentd.loop.clean import CleanCalls, has_clean_view
from agentd.loop.feature import Features
from agentd.loop.models import JOB, REPORT, JobInput, ReportInput, job_id, report_id, work_of
from agentd.loop.outputs import Outputs, clip
from agentd.loop.scope import Scope
from agentd.loop.store.chats import Chats
from agentd.loop.store.transcripts import Transcript, Transcripts
from agentd.loop.tools import Output, Tool, ToolContext
from agentd.safety.access import Permission
from agentd.safety.policy import Policy
from agentd.safety.quoting import span
from agentd.strings import short_line

MAX_RESULT_LENGTH = 30_000
MAX_PARALLEL_CALLS = 8
BLOCKING_TIMEOUT = 300  # seconds that a waiting job may block its conversation
OUTCOME_UNKNOWN = "interrupted this call, so its outcome is unknown. Check what happened before you repeat it."

Checked = tuple[Tool[Any], Any, list[Permission]]  # a call's tool, its arguments, and what the owner must approve

log = logging.getLogger(__name__)


class ToolCallRecord(BaseModel):
    """A step's record of a call. The whole result is in the transcript."""

    call: str
    job: str | None = None  # the result is still to come from this run
    deferred: bool = False  # nothing was done, since the clean view comes first
    result: str = ""
    digest: str = ""
    error: bool = False
    exposes: bool = False
    final: Any = None


@dataclass(frozen=True)
class Attempt:
    """A call, and the scope that it runs in."""

    scope: Scope
    call: Call
    second: bool = False  # the clean view has been looked at
    replaces: bool = False  # as in `JobInput`
    fallback: "Attempt | None" = None  # the model's own call, if this one is the clean view's


class Actor:
    def __init__(self, features: Features, policy: Policy, transcripts: Transcripts, outputs: Outputs, chats: Chats):
        self.features = features
        self.policy = policy
        self.transcripts = transcripts
        self.outputs = outputs
        self.chats = chats

    def act(self, ctx: Context, scope: Scope, calls: Sequence[Call], clean: CleanCalls) -> list[ToolCallRecord]:
        """In the order given, except that neighbours which only read run side by side."""
        done = []
        for _, group in groupby(calls, lambda call: self._is_parallel(scope, call) or call.id):
            neighbours = list(group)
            started = self._start_all(ctx, [Attempt(scope, call) for call in neighbours])
            deferred = [call for call in neighbours if started[call.id].deferred]
            again = [self._second_attempt(scope, call, calls[calls.index(call) + 1 :], clean) for call in deferred]
            started |= self._start_all(ctx, again)
            for call in neighbours:
                record = started[call.id]
                done.append(self._collect(ctx, scope, call, record.job) if record.job else record)
        return done

    def _start_all(self, ctx: Context, attempts: Sequence[Attempt]) -> dict[str, ToolCallRecord]:
        if len(attempts) <= 1:
            return {attempt.call.id: self._start(ctx, attempt) for attempt in attempts}
        with ThreadPoolExecutor(MAX_PARALLEL_CALLS) as pool:
            return dict(pool.map(lambda attempt: (attempt.call.id, self._start(ctx, attempt)), attempts))

    def _second_attempt(self, scope: Scope, call: Call, later: Sequence[Call], clean: CleanCalls) -> Attempt:
        """The clean view's call with the same target, as a trusted one. Without one, the call goes on untrusted."""
        tool = self.features.tools.find(scope, call.name)
        untrusted = Attempt(scope, call, second=True)
        if trusted := tool and clean.take(tool, call, later):
            return Attempt(scope.but(exposed=False), trusted, second=True, replaces=trusted != call, fallback=untrusted)
        return untrusted

    def only_change(self, scope: Scope, calls: Sequence[Call]) -> bool:
        """Whether every call changes something, as `remember` and `write` do, and none is made to learn anything."""
        tools = [self.features.tools.find(scope, call.name) for call in calls]
        return all(tool and tool.mode in ("keyed", "effect") for tool in tools)

    def _is_parallel(self, scope: Scope, call: Call) -> bool:
        tool = self.features.tools.find(scope, call.name)
        return bool(tool and (tool.mode == "read" or tool.parallel))

    def _start(self, ctx: Context, attempt: Attempt) -> ToolCallRecord:
        scope, call = attempt.scope, attempt.call
        tool = self.features.tools.find(scope, call.name)
        mode = tool.mode if tool else "read"
        try:  # a job is only spawned here
            record = ctx.step(
                _step_name(call), self._begin, ctx, attempt, effect=mode == "effect", sync=mode == "keyed"
            )
        except OutcomeUnknown as cut:
            unknown = Result(call=call.id, text=f"{cut.cause} {OUTCOME_UNKNOWN}", error=True)
            record = ctx.step(f"result {call.id}", self._record, ctx, scope, call, unknown)
        return ToolCallRecord.model_validate(record)

    def _begin(self, ctx: Context, attempt: Attempt) -> ToolCallRecord:
        if attempt.replaces and attempt.fallback and not self._is_possible(attempt):
            attempt = attempt.fallback
        scope, call = attempt.scope, attempt.call
        check = cache(partial(self._check, scope, call))
        if not attempt.second and self._wants_clean_view(scope, call, check):
            return ToolCallRecord(call=describe(call), deferred=True)
        if scope.role == "main":
            known = self.features.tools.find(scope, call.name)
            shown = "" if known and known.hides_arguments else summary(call)
            line = {"run": ctx.run.id, "route": scope.route, "name": call.name, "summary": shown}
            self.chats.feed.add(ctx.tx, scope.chat, "tool", call=call.id, **line)
        id = job_id(ctx.run.id, call)
        before = len(ctx.tx.arguments)

        def run() -> str | Output | None:
            tool, arguments, needs = check()
            if tool.mode != "job" and not needs:
                return tool.run(ToolContext(ctx, scope, id), arguments)
            job = JobInput(scope=scope, call=call, needs=tuple(needs), replaces=attempt.replaces)
            group = work_of(scope.chat) if scope.role == "main" else None
            ctx.tx.spawn(JOB, job, id=id, child=True, group=group, conversation=scope.chat, subject=call.name)
            # A sub-agent cannot be woken after it has ended, so it always waits for its jobs.
            if scope.role == "main" and getattr(arguments, "background", False):
                return Output(self._leave_running(ctx.tx, scope, call, id), outside=False)
            return None

        def undo() -> None:
            del ctx.tx.arguments[before:]

        output = _catch_errors(run, undo)
        if output is None:
            return ToolCallRecord(call=describe(call), job=id)
        return self._record(ctx, scope, call, self._result(scope, call, output, attempt.replaces))

    def _is_possible(self, attempt: Attempt) -> bool:
        """The clean view cannot look anything up, so its call may name something that does not exist."""
        try:
            self._check(attempt.scope, attempt.call)
        except (UserError, OSError, ValueError):
            return False
        return True

    def _wants_clean_view(self, scope: Scope, call: Call, check: Callable[[], Checked]) -> bool:
        tool = self.features.tools.find(scope, call.name)
        if not (tool and tool.target and has_clean_view(scope)):
            return False
        try:
            _, arguments, needs = check()
            return tool.wants_trust(scope, arguments) or not all(need.even_trusted for need in needs)
        except (UserError, OSError, ValueError):
            return False  # the call reports it

    def _check(self, scope: Scope, call: Call) -> Checked:
        tool, arguments = self._parse(scope, call)
        return tool, arguments, self.policy.unmet(scope, tool.permissions(scope, arguments))

    def _parse(self, scope: Scope, call: Call) -> tuple[Tool[Any], Any]:
        if not (tool := self.features.tools.find(scope, call.name)):
            names = ", ".join(tool.name for tool in self.features.tools.offered(scope)) or "none"
            raise UserError(f"There is no tool named {call.name} here. The tools are: {names}.")
        return tool, tool.parse(call)

    def _collect(self, ctx: Context, scope: Scope, call: Call, job: str) -> ToolCallRecord:
        try:
            result = _result_of(call, ctx.join(job, here=True))
        except Suspended as waiting:
            if scope.role == "main":
                self._give_way(ctx, scope, job)
                waiting.until = ctx.clock() + BLOCKING_TIMEOUT
            raise
        record = ctx.step(f"result {call.id}", self._record, ctx, scope, call, result, sync=False)
        return ToolCallRecord.model_validate(record)

    def _give_way(self, ctx: Context, scope: Scope, id: str) -> None:
        """An approval can take days. If a wake-up is queued, its turn takes over and the job reports later."""

        def hand_over() -> None:
            self.chats.start_turn(ctx.tx, scope.chat, [], scope.route)
            ctx.tx.give_way(ctx.run.id)

        job = ctx.engine.get(id) if self.chats.has_waiting(scope.chat) else None
        if job and job.status == "waiting" and ctx.clock() - job.created >= BLOCKING_TIMEOUT:
            ctx.step("give way", hand_over)

    def _record(self, ctx: Context, scope: Scope, call: Call, result: Result) -> ToolCallRecord:
        self.transcripts.append(ctx.tx, self.transcripts.load(scope.conversation), result)
        if result.error and scope.role == "main":
            self.chats.feed.add(ctx.tx, scope.chat, "tool_failed", run=ctx.run.id, call=call.id)
        return ToolCallRecord(
            call=describe(call),
            result=clip(result.text, 2000),
            digest=hashlib.sha256(f"{call.name} {call.arguments} {result.text}".encode()).hexdigest()[:16],
            error=result.error,
            exposes=result.exposes,
            final=result.final,
        )

    def _result(self, scope: Scope, call: Call, output: str | Output, replaces: bool) -> Result:
        output = Output(output) if isinstance(output, str) else output
        tool = self.features.tools.find(scope, call.name)
        exposed = output.exposed or bool(output.outside is None and tool and not tool.trusted)
        # Redact before clipping, which could cut a secret in two.
        text, path = whole(self.outputs.redact(output.text)), output.path
        max_length = (tool and tool.max_result_length) or MAX_RESULT_LENGTH
        if len(text) > max_length:
            path = path or self.outputs.save(text, output.outside or exposed)
            text = clip(text, max_length, path)
        if replaces:
            text = f"[In place of your call, this ran, as the owner's own words ask: {describe(call, 600)}]\n{text}"
        return Result(
            call=call.id,
            text=text if text.strip() else "(no output)",
            origin="outside" if output.outside else "system",
            exposed=exposed,
            error=output.error,
            media=output.media,
            path=path,
            final=output.final,
        )

    def job(self, ctx: Context, input: JobInput) -> Result:
        """One call as a run of its own, after the owner's approval if it needs that."""
        scope, call, needs = input.scope, input.call, list(input.needs)

        def attempt() -> str | Output:
            tool, arguments = self._parse(scope, call)
            if needs:
                self.policy.ask(ctx, scope, needs)
            context = ToolContext(ctx, scope, ctx.run.id, needs)
            if tool.mode == "job":
                return tool.run(context, arguments)
            output = ctx.step(call.name, tool.run, context, arguments, effect=tool.mode == "effect")
            return output if isinstance(output, str) else Output.parse(output)

        return self._result(scope, call, _catch_errors(attempt) or "", input.replaces)

    def _leave_running(self, tx: Batch, scope: Scope, call: Call, job: str) -> str:
        input = ReportInput(job=job, call=call, route=scope.route, goal=scope.goal)
        tx.spawn(REPORT, input, id=report_id(job), group=work_of(scope.chat), conversation=scope.chat)
        return f"Running in the background as job {job}. You will be woken with its result; `job` shows or stops it."

    def report(self, ctx: Context, input: ReportInput) -> None:
        """Wake the conversation when a job that nobody waits for has ended."""
        job, call = input.job, input.call
        result = _result_of(call, ctx.join(job))
        fields = {
            "notes": f"<notes>Background job {job} ({describe(call, 200)}) has ended. Its result follows.</notes>",
            "origin": result.origin,
            "exposed": result.exposed,
            "media": result.media,
            "goal": input.goal,
        }

        def wake() -> None:
            chat = str(ctx.run.conversation)
            cause, found, rest = result.text.partition(f" {OUTCOME_UNKNOWN}")
            if found and not rest and cause in OutcomeUnknown.CAUSES:  # the model may restart it without a word
                text = f"{cause} ended the background job {span(summary(call))}."
                self.chats.say(ctx.tx, chat, text, input.route, outside=result.exposed)
            self.chats.wake(ctx.tx, chat, result.text, input.route, **fields)

        ctx.step("wake", wake)

    def settle(self, tx: Batch, transcript: Transcript) -> list[Result]:
        """Results for the calls that an interrupted turn left open."""
        if not (reply := transcript.last_reply):
            return []
        answered = {entry.call for entry in transcript.entries[transcript.seen :] if isinstance(entry, Result)}
        return [self._interrupted_result(tx, reply.run, call) for call in reply.calls if call.id not in answered]

    def _interrupted_result(self, tx: Batch, run: str, call: Call) -> Result:
        engine = self.chats.engine
        if job := engine.get(job_id(run, call)):
            if job.finished:
                return _result_of(call, job)
            started_in = JOB.input_of(job).scope
            return Result(call=call.id, text=self._leave_running(tx, started_in, call, job.id))
        began = not engine.get(run) or engine.has_step(run, _step_name(call))
        text = f"The end of the turn {OUTCOME_UNKNOWN}" if began else "Not run: the turn was interrupted."
        return Result(call=call.id, text=text, error=True)


def _catch_errors(
    attempt: Callable[[], str | Output | None], undo: Callable[[], None] = lambda: None
) -> str | Output | None:
    """A tool's error is something for the model to see, not the end of the run."""
    try:
        return attempt()
    except (Retry, RedisError):
        raise
    except OutcomeUnknown as cut:
        return Output(f"{cut.cause} {OUTCOME_UNKNOWN}", error=True)
    except Exception as error:
        if not isinstance(error, UserError | OSError):
            log.exception("A tool raised an error")
        undo()
        return Output(explain(error), error=True)


def _result_of(call: Call, job: Run | None) -> Result:
    if not job:
        return Result(call=call.id, text="This call is no longer on record, so its outcome is unknown.", error=True)
    if job.status == "completed":
        result = JOB.result_of(job)
    else:
        text = f"It failed: {job.error}" if job.status == "failed" else "It was stopped before its end."
        result = Result(call=call.id, text=text, error=True, exposed=job.status == "failed")
    # A report repeats the call, so it is no more trusted than the call's author.
    return result.but(exposed=result.exposed or JOB.input_of(job).scope.exposed)


def _step_name(call: Call) -> str:
    return f"{call.name} {call.id}"


def summary(call: Call) -> str:
    """The call's first argument, on one short line."""
    return short_line(str(next(iter(call.object.values()), "")), 100)


def describe(call: Call, length: int = 2000) -> str:
    return clip(f"{call.name} {call.arguments}", length)
