"""Signs in, hands out access tokens, and signs out. A sign-in has a name such as `mail:ADDRESS` or `mcp:SERVER`."""

import re
import shlex
import time
from collections.abc import Mapping
from contextlib import suppress
from secrets import token_urlsafe
from typing import Any, Protocol
from urllib.parse import parse_qsl, urlsplit

from agentd.errors import UserError
from agentd.safety.oauth import flow, presets
from agentd.safety.oauth.models import REDIRECT_PORT, Attempt, Client, SignIn, SignInNeeded, Tokens
from agentd.safety.oauth.store import SignInStore
from agentd.storage.home import Home

ATTEMPT_TIMEOUT = 30 * 60
# Phones copy an address without its scheme, and chat apps wrap it in brackets.
FINAL_ADDRESS = re.compile(rf"(?:127\.0\.0\.1|localhost):(?:{REDIRECT_PORT}|1455)[\w/-]{{0,99}}\?([^\s<>|()\[\]\"'`]+)")


class Method(Protocol):
    """Another way to get the tokens of the sign-ins whose names have one prefix."""

    def names(self) -> list[str]:
        """Those that can be signed in to."""

    def start(self, name: str) -> str:
        """The address of the sign-in page."""

    def finish(self, name: str, address: str) -> None: ...

    def revoke(self, name: str) -> bool: ...


class SignIns:
    def __init__(self, home: Home, methods: Mapping[str, Method] = {}) -> None:
        self.store = SignInStore(home)
        self.methods = methods

    def token(self, name: str, rejected: str = "") -> str:
        """A valid access token, other than one that a server has just `rejected`.

        Raises `SignInNeeded` if the owner must sign in, and `ConnectionError` if it is worth trying again later.
        """
        _, tokens = self._working(name)
        if tokens.access != rejected and not _is_past(tokens.refresh_at):
            return tokens.access
        # One refresher at a time: a server that sees a refresh token twice may revoke the whole grant.
        with self.store.token_lock(name):
            client, latest = self._working(name)
            if latest != tokens:
                return latest.access
            is_usable = tokens.access != rejected and not _is_past(tokens.expires_at)
            if not tokens.refresh:
                if is_usable:
                    return tokens.access
                raise self.end(name, "Its token expired, and the server gave no way to refresh it.")
            try:
                return self._refresh(name, client, tokens).access
            except OSError:
                if is_usable:
                    return tokens.access
                raise

    def _working(self, name: str) -> tuple[Client, Tokens]:
        entry = self.store.get(name)
        if entry.ended or not (entry.client and entry.tokens):
            raise SignInNeeded(_problem(name, entry))
        return entry.client, entry.tokens

    def _refresh(self, name: str, client: Client, old: Tokens) -> Tokens:
        with self.store.editing(name):
            pass  # a full disk must fail now, before a token that works only once is spent
        try:
            tokens = flow.refresh(client, old)
        except flow.Refused as refusal:
            raise self.end(name, str(refusal)) from None
        with self.store.editing(name) as entry:
            entry.keep(tokens)
        return tokens

    def end(self, name: str, reason: str) -> SignInNeeded:
        """Record that it no longer works, so that `status` shows it and the owner is told. Returns what to raise."""
        with self.store.editing(name) as entry:
            if entry.since and not entry.ended:
                entry.ended, entry.ended_at, entry.told = reason, time.time(), False
        return SignInNeeded(_problem(name, entry))

    def resume(self, name: str) -> None:
        """Its server has accepted it, so any refusal before was a passing fault."""
        if self.store.get(name).ended:
            with self.store.editing(name) as entry:
                entry.ended = ""

    def problem(self, name: str) -> str:
        """What to tell the owner of a sign-in that does not work."""
        return _problem(name, self.store.get(name))

    def since(self, name: str) -> float:
        """When the owner signed in, or 0 if the sign-in does not work. No server is asked."""
        entry = self.store.get(name)
        return 0 if entry.ended else entry.since

    def start(self, name: str, client: Client | None = None) -> str:
        """The address for the owner to open. `client` is needed the first time. Present tokens stay until `finish`."""
        verifier = ""
        if method := self._method(name):
            url = method.start(name)
        else:
            known = self.store.get(name)
            client = client or known.client or (known.attempt.client if known.attempt else None)
            if not (client := client or (presets.chatgpt() if name == presets.CHATGPT else None)):
                raise UserError(f"There is no account named {name}. Add it first.")
            verifier = token_urlsafe(48)
            url = flow.authorization_url(client, token_urlsafe(24), verifier)
        sent = dict(parse_qsl(urlsplit(url).query))
        with self.store.editing(name) as entry:
            entry.hide(client.client_secret if client else None)
            entry.attempt = Attempt(
                state=sent["state"],
                redirect_uri=sent["redirect_uri"],
                expires_at=time.time() + ATTEMPT_TIMEOUT,
                verifier=verifier,
                client=client,
            )
        return url

    def accept(self, text: str) -> str:
        """Store the browser's final address, which is somewhere in the text. Returns the name to `finish`."""
        if not (query := answer_in(text)):
            raise UserError("That is not the final address. Copy all of it from the browser: it has `state=` in it.")
        answer = dict(parse_qsl(query))
        for name, known in self.store.all().items():
            if known.attempt and known.attempt.state == answer["state"]:
                with self.store.editing(name) as entry:
                    if not entry.attempt or _is_past(entry.attempt.expires_at):
                        raise UserError(f"That sign-in took over {ATTEMPT_TIMEOUT // 60} minutes. {how_to(name)}")
                    entry.attempt.answer = query
                    entry.hide(answer.get("code"))
                return name
        raise UserError("No sign-in is waiting for that address. It was used already, or a newer link replaced it.")

    def finish(self, name: str) -> None:
        """Trade the accepted address for tokens. After a `ConnectionError` the same address may be tried again."""
        with self.store.token_lock(name):
            if not (attempt := self.store.get(name).attempt) or not attempt.answer:
                raise UserError(f"No sign-in to {name} is waiting. {how_to(name)}")
            client, tokens = None, None
            try:
                if error := dict(parse_qsl(attempt.answer)).get("error"):
                    raise UserError(f"The page answered {flow.error_code(error)}.")
                if method := self._method(name):
                    method.finish(name, f"{attempt.redirect_uri}?{attempt.answer}")
                else:
                    client, tokens = _exchange(attempt)
            except UserError as error:
                raise UserError(f"The sign-in to {name} failed. {error} {how_to(name)}") from None
            with self.store.editing(name) as entry:
                entry.client, entry.attempt, entry.since, entry.ended = client, None, time.time(), ""
                if tokens:
                    entry.keep(tokens)

    def sign_out(self, name: str) -> str:
        """Forget its tokens, but keep its client for the next sign-in. Returns what to tell the owner."""
        is_revoked = False
        with self.store.token_lock(name):
            entry = self.store.get(name)
            with suppress(UserError, ConnectionError):
                if method := self._method(name):
                    is_revoked = method.revoke(name)
                elif entry.client and entry.client.revoke_url and entry.tokens:
                    flow.revoke(entry.client, entry.tokens)
                    is_revoked = True
            self.store.remove(name)
            if entry.client and name != presets.CHATGPT:  # whose client belongs to one account
                with self.store.editing(name) as emptied:
                    emptied.client = entry.client
                    emptied.hide(entry.client.client_secret)
        if is_revoked or not entry.since:
            return f"Signed out of {name}."
        return f"Signed out of {name}. Its server confirmed no revocation, so remove agentd in that account too."

    def remove(self, name: str) -> None:
        """For an account that is removed: sign out, and forget the client too."""
        if name in self.store.all():
            self.sign_out(name)
            self.store.remove(name)

    def find(self, text: str) -> str:
        """The whole name, from a name in any case and with or without its prefix."""
        names, wanted = [row["name"] for row in self.rows()], text.strip().casefold()
        found = [name for name in names if name.casefold() == wanted]
        found = found or [name for name in names if name.partition(":")[2].casefold() == wanted]
        if len(found) != 1:
            raise UserError(f"Name one of these: {', '.join(found or names)}.")
        return str(found[0])

    def rows(self) -> list[dict[str, Any]]:
        """For the owner to read: every sign-in, and what else can be signed in to."""
        possible = [presets.CHATGPT, *(name for method in self.methods.values() for name in method.names())]
        return [
            {
                "name": name,
                "state": "ended" if entry.ended else "signed in" if entry.since else "signed out",
                "since": entry.since or None,
                "problem": entry.ended and _problem(name, entry),
            }
            for name, entry in sorted((dict.fromkeys(possible, SignIn()) | self.store.all()).items())
        ]

    def problems(self) -> list[str]:
        if self.store.is_damaged():
            return [f"{self.store.path} is damaged. Sign in to each account again: `agentd login` shows how."]
        return list(self.ended().values())

    def ended(self) -> dict[str, str]:
        """By name, what to tell the owner of each sign-in that no longer works."""
        return {name: _problem(name, entry) for name, entry in self.store.all().items() if entry.ended}

    def mark_told(self, name: str) -> None:
        with self.store.editing(name) as entry:
            entry.told = bool(entry.ended)

    def _method(self, name: str) -> Method | None:
        return self.methods.get(name.partition(":")[0])


def answer_in(text: str) -> str:
    """The query of a sign-in's final address, if the text holds one."""
    queries = (query.replace("&amp;", "&").rstrip(".,") for query in FINAL_ADDRESS.findall(text))
    # The longest, since a chat app may put a shortened label beside a link.
    return max((query for query in queries if "state" in dict(parse_qsl(query))), key=len, default="")


def how_to(name: str) -> str:
    prefix, _, rest = name.partition(":")
    command = f"mcp login {shlex.quote(rest)}" if prefix == "mcp" else f"login {shlex.quote(name)}"
    return f"Run `agentd {command}`, or send `/login {name}` in a private chat."


def _problem(name: str, entry: SignIn) -> str:
    what = f"The sign-in to {name} has ended. {entry.ended}" if entry.ended else f"{name} needs a sign-in."
    return f"{what} {how_to(name)}"


def _exchange(attempt: Attempt) -> tuple[Client, Tokens]:
    answer, client = dict(parse_qsl(attempt.answer)), attempt.client
    if not client or "code" not in answer or (client.registration and "client_id" not in answer):
        raise UserError("A part of the address is missing.")
    if client.registration:
        client = client.model_copy(update={"client_id": answer["client_id"], "registration": {}})
    return client, flow.exchange(client, attempt, answer["code"])


def _is_past(moment: float | None) -> bool:
    return moment is not None and time.time() >= moment
