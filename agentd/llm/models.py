"""Chooses the model for each call, falls back when it fails, and meters what it costs."""

import hashlib
import time
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module

from pydantic import BaseModel

from agentd.durable import Context, Engine, Retry
from agentd.llm import clients, lazy, local, ollama, prices, streaming
from agentd.llm.base import Blocked, Provider, Rejected, Unavailable, Usage
from agentd.llm.clients import key_for
from agentd.llm.entries import Reply, Request
from agentd.llm.refusals import UNEXPLAINED, RequestRefused, Send, explain_refusal
from agentd.llm.spending import Capped, Payer, Spending
from agentd.storage.config import Settings
from agentd.storage.home import Home

CHANGED = "models.changed"  # the event that makes held work try again
TRIES_BEFORE_FALLBACK = 2
LONG_WAIT = 30
COOL_DOWN = 300
HELD_RECHECK = 900


class ModelOutage(BaseModel):
    reason: str
    held: bool
    since: float
    until: float
    key: str  # a digest of the key that it happened with


class Models:
    def __init__(
        self,
        home: Home,
        settings: Settings,
        engine: Engine,
        secret: Callable[[str], str | None],
        on_hold: Callable[[Context, Payer, str, str], None],
    ) -> None:
        self.home = home
        self.settings = settings
        self.engine = engine
        self.secret = secret
        self.spending = Spending(engine, settings)
        # Called with the reason, and a name for the incident, whenever work has to wait for a model.
        self.on_hold = on_hold

    @property
    def small(self) -> str:
        return clients.small_model(self.settings)

    def of(self, conversation: str | None) -> str:
        """The model that /model chose there, or else the default."""
        return str(self.engine.query("HGET", f"chat:{conversation}", "model") or self.settings.model)

    def window(self, model: str) -> int:
        """The working window in tokens."""
        served = {"local": self.settings.local.context, "ollama": self.settings.ollama_context}
        own = served.get(model.partition(":")[0]) or prices.window(model)
        return min(self.settings.context_window, own or self.settings.context_window)

    def complete(
        self,
        ctx: Context,
        request: Request,
        payer: Payer,
        model: str | None = None,
        on_text: Callable[[str | None], object] | None = None,
        on_refusal: Callable[[Send, RequestRefused], None] | None = None,
    ) -> Reply:
        """Call it inside a step. Trouble that may pass raises `Retry`. `on_text(None)` withdraws the text so far.

        `on_refusal` may try other requests on a model that refuses this one, and raise to keep the fallbacks out.
        """
        troubles = self.outages()
        cooling = {name for name, trouble in troubles.items() if trouble.until > time.time()}
        holds: list[tuple[str, float]] = []
        outages: list[Unavailable] = []
        rejected: Rejected | None = None
        for name in sorted(self._chain(model or self.settings.model, payer), key=cooling.__contains__):
            if name in cooling and troubles[name].held:
                holds.append((troubles[name].reason, troubles[name].since))
                continue
            try:
                reply = self._attempt(ctx, name, request, payer, on_text, on_refusal)
            except Rejected as rejection:
                # The first model's failure decides what happens if no other answers.
                rejected = rejected or (None if holds or outages else rejection)
            except Capped as capped:
                holds.append((str(capped), 0))
            except Blocked as blocked:
                holds.append((str(blocked), self._note(name, blocked, HELD_RECHECK, troubles.get(name))))
            except Unavailable as outage:
                outages.append(outage)
                if on_text:
                    on_text(None)
                if ctx.failures < TRIES_BEFORE_FALLBACK and (outage.retry_after or 0) < LONG_WAIT:
                    break
                self._note(name, outage, max(outage.retry_after or 0, COOL_DOWN), None)
            else:
                if name in troubles:
                    self.engine.query("HDEL", "troubles", name)
                return reply
        if rejected:
            raise rejected
        if outages:
            after = outages[-1].retry_after
            is_long = ctx.failures >= 2 * TRIES_BEFORE_FALLBACK or (after or 0) >= LONG_WAIT
            if is_long and payer.attended:
                self._tell(ctx, payer, f"{outages[0]} I am still trying.", ctx.run.id)
            raise Retry(str(outages[0]), after, wake_on=CHANGED if is_long else None)
        reason, since = holds[0]
        self._tell(ctx, payer, f"{reason} The work is kept, and goes on by itself.", f"{since} {reason}")
        raise Retry(reason, after=HELD_RECHECK, wake_on=CHANGED, patient=True)

    def _attempt(
        self,
        ctx: Context,
        model: str,
        request: Request,
        payer: Payer,
        on_text: Callable[[str | None], object] | None,
        on_refusal: Callable[[Send, RequestRefused], None] | None,
    ) -> Reply:
        """A refusal counts against the model, and so against other work, only if the request is not its cause."""

        def send(request: Request, on_text: Callable[[str], object] | None) -> Reply:
            return self.call(model, request, payer, ctx, on_text)

        try:
            return send(request, on_text)
        except UNEXPLAINED as refusal:
            if isinstance(refusal, Unavailable) and ctx.failures < TRIES_BEFORE_FALLBACK:
                raise  # most server errors pass by themselves
            if on_text:
                on_text(None)
            cause = explain_refusal(model, send, request, refusal)
        if on_refusal and isinstance(cause, RequestRefused):
            on_refusal(send, cause)
        raise cause

    def _chain(self, model: str, payer: Payer) -> dict[str, None]:
        """The models to try, in order. Whatever answers the owner can stand in for the small one."""
        stand_ins = [self.settings.model, self.of(payer.conversation)] if model == self.small else []
        return dict.fromkeys([model, *stand_ins, *self.settings.fallback_models])

    def call(
        self,
        model: str,
        request: Request,
        payer: Payer,
        ctx: Context | None = None,
        on_text: Callable[[str], object] | None = None,
    ) -> Reply:
        """One metered attempt on one model. Raises `Blocked`, `Unavailable`, `Overflow` or `Rejected`."""
        self.spending.check(payer, model)
        provider, usage = self._provider(model, request), Usage()
        if model != self.small or model == self.settings.model:
            request = replace(request, effort=self.settings.effort)
        try:
            reply = streaming.stream(provider, model.partition(":")[2], request, usage, ctx, on_text)
        finally:
            if usage.total:
                self.spending.record(payer, model, usage)
        return reply.but(model=model, tokens=usage.total, at=time.time(), run=ctx.run.id if ctx else "")

    def outages(self) -> dict[str, ModelOutage]:
        """By model. Trouble with a key that has since been replaced is over."""
        stored = self.engine.query("HGETALL", "troubles")
        troubles = {model: ModelOutage.model_validate_json(trouble) for model, trouble in stored.items()}
        return {model: trouble for model, trouble in troubles.items() if trouble.key == self._key_digest(model)}

    def key(self, model: str) -> str:
        if not (key := key_for(model, self.settings, self.secret)):
            raise Blocked(f"There is no key for {model} yet. Add one with `agentd setup`.")
        return key

    def _provider(self, model: str, request: Request) -> Provider:
        provider, _, name = model.partition(":")
        if provider == "local":
            return clients.connect(model, self.settings, *local.address(self.home, model))
        url = clients.base_url(provider, self.settings)
        if provider == "ollama":
            model = f"ollama:{ollama.model_for(str(url), name, self.settings.ollama_context, request)}"
        return clients.connect(model, self.settings, self.key(model), url)

    def _key_digest(self, model: str) -> str:
        if model.startswith("local:"):  # its trouble is also over when the server has another to report
            served = local.state(self.home)
            key = served.get("key") or served.get("problem")
        else:
            key = key_for(model, self.settings, self.secret)
        return hashlib.sha256((key or "").encode()).hexdigest()[:16]

    def _note(self, model: str, error: Exception, seconds: float, earlier: ModelOutage | None) -> float:
        now, held = time.time(), isinstance(error, Blocked)
        since = earlier.since if earlier and earlier.held else now
        trouble = ModelOutage(
            reason=str(error), held=held, since=since, until=now + seconds, key=self._key_digest(model)
        )
        self.engine.query("HSET", "troubles", model, self.engine.encode(trouble))
        return since

    def _tell(self, ctx: Context, payer: Payer, reason: str, incident: str) -> None:
        self.on_hold(ctx, payer, reason, hashlib.sha256(incident.encode()).hexdigest()[:16])


def preload(settings: Settings) -> None:
    """Do now the slow imports that the first call would wait for."""
    lazy.defer("anthropic")
    import_module("agentd.llm.anthropic" if settings.model.startswith("anthropic:") else "agentd.llm.direct")
    prices.window(settings.model)
