"""The end of each turn: the owner's checks, then a judge. Neither holds up the conversation."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol, TypedDict

from agentd.durable import Context, new_id
from agentd.goals.changes import GIT_TIMEOUT, changes_command
from agentd.goals.decisions import decide, is_deferred
from agentd.goals.judging import JUDGE_TOOLS, ask_judge
from agentd.goals.models import Findings, Goal, ReviewInput
from agentd.goals.progress import folder_digest
from agentd.goals.service import GoalService
from agentd.goals.steering import jobs_of, scope_of
from agentd.loop.outputs import clip
from agentd.loop.scope import Scope
from agentd.safety.access import Access
from agentd.safety.sandbox import Sandbox
from agentd.storage.home import Home

CHECK_TIMEOUT = 1800
MAX_CHECK_OUTPUT_LENGTH = 6000


class CommandResult(Protocol):
    @property
    def code(self) -> int | None: ...  # None if it ran out of time
    @property
    def output(self) -> str: ...
    @property
    def refused(self) -> Sequence[str]: ...  # hosts that it was not allowed to reach


class RunCommand(Protocol):
    """Runs a shell command in the sandbox."""

    def __call__(
        self, ctx: Context, access: Access, command: str, seconds: float, network: bool, log: Path, /, *, approved: bool
    ) -> CommandResult: ...


class CheckResult(TypedDict):
    passed: bool
    text: str


class Reviewer:
    def __init__(self, goals: GoalService, home: Home, sandbox: Sandbox, run_command: RunCommand) -> None:
        self.store = goals.store
        self.protection = goals.protection
        self.chats = goals.chats
        self.home = home
        self.sandbox = sandbox
        self.run_command = run_command

    def review(self, ctx: Context, input: ReviewInput) -> str:
        goal = input.goal
        base = Scope(chat=goal.conversation, conversation=goal.conversation, route=goal.route, exposed=goal.exposed)
        scope = scope_of(goal, base.but(role="judge", private=False, tools=JUDGE_TOOLS))
        found = input.findings.model_copy(update=ctx.step("look", self._look, goal))
        if not is_deferred(goal, found):
            self._check(ctx, goal, scope, found)
            if not found.failed:
                changes = ctx.step("changes", self._changes, ctx, scope, goal.commit) if goal.commit else ""
                ask_judge(ctx, goal, scope, self.home.workspace, found, changes)
        return str(ctx.step("rule", self._decide, ctx, goal, found))

    def _look(self, goal: Goal) -> dict[str, Any]:
        return {"files": folder_digest(self.protection.boundary(goal)), "jobs": bool(jobs_of(self.chats, goal))}

    def _check(self, ctx: Context, goal: Goal, scope: Scope, found: Findings) -> None:
        if goal.checks:
            self.sandbox.seek_approval(ctx, scope, "the goal's checks", "\n".join(goal.checks))
        before = ctx.step("protect", lambda: self._violations(goal, with_added=True))
        results: list[CheckResult] = [ctx.step("check", self._run_check, ctx, scope, each) for each in goal.checks]
        # A check runs the worker's code, which could change protected files too. Files it adds show at the next review.
        tampering = before or ctx.step("protect", lambda: self._violations(goal, with_added=False))
        found.failed = bool(tampering) or not all(each["passed"] for each in results)
        found.checks = "\n\n".join(filter(None, [tampering, *(each["text"] for each in results)]))
        found.exposed = bool(found.checks)  # the output of commands, and the names of files

    def _changes(self, ctx: Context, scope: Scope, commit: str) -> str:
        log = self.home.outputs / f"changes-{new_id()}.txt"
        result = self.run_command(ctx, scope, changes_command(commit), GIT_TIMEOUT, False, log, approved=True)
        return result.output if result.code == 0 else ""

    def _violations(self, goal: Goal, with_added: bool) -> str:
        violations = self.protection.violations(goal)
        listing = "\n".join(f"- {what}: {name}" for what, name in violations if with_added or what != "added")
        if not listing:
            return ""
        originals = self.protection.originals(goal)
        fix = f"Remove the added ones and restore the others. Copies of the originals are in {originals}"
        return f"Protected files differ from when the goal was set.\n{clip(listing, 3000)}\n{fix}"

    def _run_check(self, ctx: Context, scope: Scope, command: str) -> CheckResult:
        log = self.home.outputs / f"check-{new_id()}.txt"
        result = self.run_command(ctx, scope, command, CHECK_TIMEOUT, bool(scope.hosts), log, approved=True)
        if result.code is None:
            outcome = f"ran for more than {CHECK_TIMEOUT} s"
        else:
            outcome = f"failed with exit code {result.code}" if result.code else "passed"
        text = f"The check `{command}` {outcome}.\n{clip(result.output, MAX_CHECK_OUTPUT_LENGTH)}"
        if result.refused:
            text += f"\nIt could not reach {', '.join(result.refused)}, which the goal's `network:` does not name."
        return {"passed": result.code == 0, "text": text.strip()}

    def _decide(self, ctx: Context, goal: Goal, found: Findings) -> str:
        # The budget may have been raised during the review.
        over_budget = self.store.is_spent(self.store.get(goal.conversation) or goal)
        name, fields = decide(goal, found.model_copy(update={"at": time.time(), "over_budget": over_budget}))
        self.store.post(ctx.tx, goal, name, goal.move, **fields)
        return name
