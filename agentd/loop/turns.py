"""A turn: take what has arrived in a conversation, run the loop, and deliver the answer."""

from functools import partial

from agentd.durable import Batch, Context, Run
from agentd.llm.entries import owner_messages
from agentd.loop.agent import Agent
from agentd.loop.continuing import continued_request, only_continues
from agentd.loop.epochs import Epochs
from agentd.loop.feature import Features
from agentd.loop.models import TURN, Button, TurnInput, work_of
from agentd.loop.outputs import clip
from agentd.loop.scope import Ending, Opening, Outcome, Scope
from agentd.loop.store.chats import Chats
from agentd.loop.store.transcripts import Transcripts
from agentd.loop.thinking import ModelStep
from agentd.safety.access import MAX_TITLE_LENGTH, Job


class Turns:
    def __init__(self, agent: Agent, transcripts: Transcripts, epochs: Epochs, features: Features, chats: Chats):
        self.agent = agent
        self.transcripts = transcripts
        self.epochs = epochs
        self.features = features
        self.chats = chats

    def turn(self, ctx: Context, input: TurnInput) -> str | None:
        if not (opened := ctx.step("open", self._open, ctx, input, sync=False)):
            return None
        scope = Scope.model_validate(opened)
        outcome = self.agent.work(ctx, scope, partial(self._say, ctx, scope))
        ctx.step("close", self._close, ctx, scope, outcome, sync=bool(scope.goal))  # a goal has files
        return clip(outcome.text, 2000)

    def scope_of(self, run: Run, route: str | None) -> Scope:
        name = str(run.conversation)
        chat = self.chats.get(name)
        return Scope(chat=name, conversation=name, route=chat.route if route is None else route, private=chat.private)

    def _open(self, ctx: Context, input: TurnInput) -> Scope | None:
        scope = self.scope_of(ctx.run, input.route)
        entries = self.chats.drain(ctx.tx, scope.chat)
        senders = {entry.sender for entry in entries if entry.wakes}
        sender = next((sender for sender in ("owner", "guest") if sender in senders), "system")
        words = " ".join(entry.text for entry in entries if entry.sender == "owner")
        if only_continues(words):
            words = continued_request(words, owner_messages(self.transcripts.load(scope.conversation).entries)) or words
        job = Job(kind="request", id=ctx.run.id, title=words[:MAX_TITLE_LENGTH])
        opening = Opening(scope.but(sender=sender, job=job), entries, input.tag)
        for hooks in self.features.hooks:
            hooks.on_open(ctx, opening)
        scope = opening.scope
        if opening.entries:
            transcript = self.transcripts.load(scope.conversation)
            results = self.agent.actor.settle(ctx.tx, transcript)
            self.epochs.admit(ctx.tx, scope, transcript, results, opening.entries)
        return scope if any(entry.wakes for entry in opening.entries) else None

    def _say(self, ctx: Context, scope: Scope, step: ModelStep) -> bool:
        """Send the words written before a tool call, unless they are a goal's claims that are yet to be checked."""
        reply = step.reply
        if scope.goal and (scope.sender != "owner" or any(call.name == "update_goal" for call in reply.calls)):
            return False
        text = reply.text.strip()
        self.chats.say(ctx.tx, scope.chat, text, scope.route, notice=False, outside=step.exposed, interim=True)
        return True

    def _close(self, ctx: Context, scope: Scope, outcome: Outcome) -> None:
        if outcome.reply:
            self.transcripts.append(ctx.tx, self.transcripts.load(scope.conversation), outcome.reply)
        elif outcome.halted:
            self.chats.mention(ctx.tx, scope.chat, f"The daemon ended your last turn: {outcome.text}")
        ending = Ending(scope, outcome)
        for hooks in self.features.hooks:
            hooks.on_close(ctx, ending)
        text = ending.outcome.text.strip() if ending.deliver else ""
        if ending.deliver and not text and not outcome.spoke and scope.sender != "system":
            text = "(The model ended its turn without a word.)"
        if text:
            self.chats.say(ctx.tx, scope.chat, text, scope.route, notice=False, outside=outcome.exposed)
            ctx.tx.emit("reply.sent", {"conversation": scope.chat, "text": text, "outside": outcome.exposed})
        for each in ending.follow_ups:
            button = Button(label=each.label, command=each.command)
            self.chats.say(ctx.tx, scope.chat, each.text, scope.route, outside=outcome.exposed, buttons=[button])
        self._done(ctx.tx, ctx.run, scope.route, "completed", text)

    def _done(self, tx: Batch, run: Run, route: str | None, status: str, text: str) -> None:
        self.chats.feed.add(tx, str(run.conversation), "done", run=run.id, route=route, status=status, text=text)

    def on_abort(self, run: Run, reason: str | None, tx: Batch) -> None:
        scope = self.scope_of(run, TURN.input_of(run).route)
        text = self.report_abort(tx, scope, reason)
        self._done(tx, run, scope.route, "failed" if reason else "cancelled", text)
        for hooks in self.features.hooks:
            hooks.on_abort(run, reason, tx)

    def report_abort(self, tx: Batch, scope: Scope, reason: str | None) -> str:
        """Tell the chat that its work failed or was cancelled. Returns what was said."""
        text = f"I could not finish: {reason}" if reason else "Stopped."
        self.chats.notify(tx, scope.chat, text, scope.route)
        return text

    def stop(self, tx: Batch, conversation: str, mention: bool = True) -> bool:
        """End the turn, its children and its commands. Returns whether anything was running."""
        running = self.chats.runs(conversation)
        tx.cancel(work_of(conversation))
        if turns := [run for run in running if run.kind == TURN.name]:
            scope = self.scope_of(turns[0], TURN.input_of(turns[0]).route)
            self._done(tx, turns[0], scope.route, "cancelled", "Stopped.")
        if running and mention:
            self.chats.mention(tx, conversation, "The owner stopped the work above. Leave it unless they ask again.")
        for hooks in self.features.hooks:
            hooks.on_stop(conversation, tx)
        return bool(running)
