"""Chooses the model for each call, falls back when it fails, and meters what it costs."""

import hashlib
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module

from agentd.durable import Context, Engine, Retry
from agentd.llm import clients, local, ollama, prices, streaming, subscriptions
from agentd.llm.base import Blocked, Provider, Rejected, Unavailable, Usage
from agentd.llm.clients import key_for
from agentd.llm.entries import Reply, Request
from agentd.llm.refusals import UNEXPLAINED, RequestRefused, Send, explain_refusal
from agentd.llm.spending import Capped, Payer, Spending
from agentd.llm.store import ModelOutage, OutageStore
from agentd.storage import extras, network
from agentd.storage.config import Settings
from agentd.storage.home import Home
from agentd.storage.providers import provider_of

CHANGED = "models.changed"  # the event that makes waiting work try again
TRIES_BEFORE_FALLBACK = 2
LONG_WAIT = 30
COOL_DOWN = 300
BLOCKED_RETRY_INTERVAL = 900


class Models:
    def __init__(
        self,
        home: Home,
        settings: Settings,
        engine: Engine,
        secret: Callable[[str], str | None],
        on_hold: Callable[[Context, Payer, str, str], None],
        chosen_model: Callable[[str], str],
        sign_ins: subscriptions.SignIns,
    ) -> None:
        self.home = home
        self.settings = settings
        self.engine = engine
        self.secret = secret
        self.sign_ins = sign_ins
        self.spending = Spending(engine, settings)
        self.outage_store = OutageStore(engine)
        self.chosen_model = chosen_model  # for a conversation, or empty
        # Called with the reason, and a name for the incident, whenever work has to wait for a model.
        self.on_hold = on_hold

    @property
    def small(self) -> str:
        return clients.small_model(self.settings)

    def of(self, conversation: str | None) -> str:
        """The model that /model chose there, or else the default."""
        return (conversation and self.chosen_model(conversation)) or self.settings.model

    def window(self, model: str) -> int:
        """The context window to use, in tokens."""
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
        """Call it inside a step. A temporary failure raises `Retry`. `on_text(None)` withdraws the text so far.

        `on_refusal` may try other requests on a model that refuses this one, and raise to skip the fallback models.
        """
        outages = self.outages()
        cooling_down = {name for name, outage in outages.items() if outage.until > time.time()}
        blocks: list[tuple[str, float]] = []  # why a model is blocked, and since when
        failures: list[Unavailable] = []
        rejected: Rejected | None = None
        for name in sorted(self._chain(model or self.settings.model, payer), key=lambda name: name in cooling_down):
            if name in cooling_down and outages[name].held:
                blocks.append((outages[name].reason, outages[name].since))
                continue
            try:
                reply = self._attempt(ctx, name, request, payer, on_text, on_refusal)
            except Rejected as rejection:
                # The first model's failure decides what happens if no other answers.
                if not (rejected or blocks or failures):
                    rejected = rejection
            except Capped as capped:
                blocks.append((str(capped), 0))
            except Blocked as blocked:
                outage = self._record_outage(name, blocked, BLOCKED_RETRY_INTERVAL, outages.get(name))
                blocks.append((outage.reason, outage.since))
            except Unavailable as failure:
                failures.append(failure)
                if on_text:
                    on_text(None)
                if ctx.failures < TRIES_BEFORE_FALLBACK and (failure.retry_after or 0) < LONG_WAIT:
                    break
                self._record_outage(name, failure, max(failure.retry_after or 0, COOL_DOWN), None)
            else:
                if name in outages:
                    with self.engine.batch() as tx:
                        self.outage_store.clear(tx, name)
                return reply
        if rejected:
            raise rejected
        if failures:
            after = failures[-1].retry_after
            is_long = ctx.failures >= 2 * TRIES_BEFORE_FALLBACK or (after or 0) >= LONG_WAIT
            if is_long and payer.attended:
                self._tell(ctx, payer, f"{failures[0]} I am still trying.", ctx.run.id)
            raise Retry(str(failures[0]), after, wake_on=CHANGED if is_long else None)
        reason, since = blocks[0]
        self._tell(ctx, payer, f"{reason} The work is kept, and goes on by itself.", f"{since} {reason}")
        raise Retry(reason, after=BLOCKED_RETRY_INTERVAL, wake_on=CHANGED, patient=True)

    def _attempt(
        self,
        ctx: Context,
        model: str,
        request: Request,
        payer: Payer,
        on_text: Callable[[str | None], object] | None,
        on_refusal: Callable[[Send, RequestRefused], None] | None,
    ) -> Reply:
        """A refusal becomes an outage, which affects other work too, only if this request did not cause it."""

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
        """The models to try, in order. The chat's own model is a fallback for the small one."""
        substitutes = [self.settings.model, self.of(payer.conversation)] if model == self.small else []
        return dict.fromkeys([model, *substitutes, *self.settings.fallback_models])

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

        def announce(news: str) -> None:
            if ctx and payer.attended:
                self._tell(ctx, payer, news, news)

        clients.install_sdk(model, announce)
        usage, sign_in = Usage(), provider_of(model).sign_in
        if model != self.small or model == self.settings.model:
            request = replace(request, effort=self.settings.effort)

        def send(token: str = "") -> Reply:
            provider = self._provider(model, request, token)
            return streaming.stream(provider, model.partition(":")[2], request, usage, ctx, on_text)

        try:
            reply = subscriptions.call(self.sign_ins, sign_in, send) if sign_in else send()
        finally:
            if usage.total:
                self.spending.record(payer, model, usage)
        return reply.but(model=model, tokens=usage.total, at=time.time(), run=ctx.run.id if ctx else "")

    def outages(self) -> dict[str, ModelOutage]:
        """By model. An outage is over once the key that it happened with is replaced."""
        stored = self.outage_store.all()
        return {model: outage for model, outage in stored.items() if outage.key == self._key_digest(model)}

    def key(self, model: str) -> str:
        if (sign_in := provider_of(model).sign_in) and not self.sign_ins.since(sign_in):
            raise Blocked(self.sign_ins.problem(sign_in))
        if not (key := key_for(model, self.settings, self.secret)):
            raise Blocked(f"There is no key for {model} yet. Add one with `agentd setup`.")
        return key

    def _provider(self, model: str, request: Request, token: str) -> Provider:
        provider, _, name = model.partition(":")
        if provider == "local":
            return clients.connect(model, self.settings, *local.address(self.home, model))
        url = clients.base_url(provider, self.settings)
        if provider == "ollama":
            model = f"ollama:{ollama.model_for(str(url), name, self.settings.ollama_context, request)}"
        return clients.connect(model, self.settings, token or self.key(model), url)

    def _key_digest(self, model: str) -> str:
        if model.startswith("local:"):  # its outage also ends when the server reports a different error
            served = local.state(self.home)
            key = served.get("key") or served.get("problem")
        elif sign_in := provider_of(model).sign_in:
            key = str(self.sign_ins.since(sign_in))
        else:
            key = key_for(model, self.settings, self.secret)
        return hashlib.sha256((key or "").encode()).hexdigest()[:16]

    def _record_outage(self, model: str, error: Exception, seconds: float, earlier: ModelOutage | None) -> ModelOutage:
        now = time.time()
        outage = ModelOutage(
            reason=str(error),
            held=isinstance(error, Blocked),
            since=earlier.since if earlier and earlier.held else now,
            until=now + seconds,
            key=self._key_digest(model),
        )
        self.outage_store.save(model, outage)
        return outage

    def _tell(self, ctx: Context, payer: Payer, reason: str, incident: str) -> None:
        self.on_hold(ctx, payer, reason, hashlib.sha256(incident.encode()).hexdigest()[:16])


def preload(settings: Settings) -> None:
    """Do now the slow imports that the first call would wait for."""
    threading.Thread(target=network.tls_context).start()  # OpenSSL reads the certificates on another core
    if not (extra := provider_of(settings.model).extra):
        import_module("agentd.llm.anthropic")
    elif extras.is_installed(extra):  # or else the first call installs it, and tells the owner
        import_module("agentd.llm.direct")
    prices.window(settings.model)
