"""Keys and tokens: stored where no tool can see them, and removed from any text that is kept or shown."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

from filelock import FileLock

from agentd.errors import UserError
from agentd.safety.addresses import PORTS, Address
from agentd.safety.oauth.store import SignInStore
from agentd.storage.home import Home
from agentd.storage.last_good import LastGood
from agentd.storage.providers import KEY_NAMES

FROM_ENVIRONMENT = (*KEY_NAMES, "BRAVE_API_KEY")
PLACEHOLDER = re.compile(r"\{secret:(\w+)\}")
MIN_HIDDEN_LENGTH = 6  # shorter values are too likely to be ordinary words


class Secrets:
    def __init__(self, home: Home, configured: Mapping[str, str | None] | None = None) -> None:
        """`configured` are further values to hide, such as the tokens in the settings."""
        self.path = home.secrets
        self.grants_path = home.secrets.with_name("secret-grants.json")
        self.file = LastGood(home, self.path, partial(_parse_secrets, self.path))
        self.grants_file = LastGood(home, self.grants_path, partial(_parse_grants, self.grants_path))
        environment = {name: os.environ.get(name) for name in FROM_ENVIRONMENT}
        self._fixed = {name: value for name, value in {**environment, **(configured or {})}.items() if value}
        self._stored: dict[str, str] | None = None
        self._hidden: list[tuple[str, str]] = []
        self._sign_ins = SignInStore(home)
        self._sign_ins_seen: tuple[int, ...] = ()

    def get(self, name: str) -> str | None:
        return self._fixed.get(name) or self.stored().get(name)

    def is_fixed(self, name: str) -> bool:
        """Whether its value comes from the environment or the settings, which win over a stored one."""
        return name in self._fixed

    def set(self, name: str, value: str) -> None:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise UserError(f"{name!r} cannot name a secret. Use letters, digits and underscores.")
        if not value.strip():
            raise UserError(f"The value for {name} is empty.")
        if "\0" in value:
            raise UserError(f"The value for {name} is not text. Encode it, for example with base64.")
        with self._editing(self.file) as values:
            values[name] = value.strip()

    def remove(self, name: str) -> None:
        if name not in self.stored():
            raise UserError(f"No secret named {name} is stored. See `agentd secrets list`.")
        for file in (self.grants_file, self.file):
            with self._editing(file) as entries:
                entries.pop(name, None)

    def grant(self, name: str, to: str) -> None:
        """`to` is `function:NAME`, `command:PROGRAM`, `mcp:SERVER`, or `host:HOST`, which binds it to that host."""
        if not self.get(name):
            raise UserError(f"There is no secret named {name}. Store it first with `agentd secrets set {name}`.")
        to = holder_named(to)
        with self._editing(self.grants_file) as grants:
            grants[name] = sorted({*grants.get(name, ()), to})

    def revoke(self, name: str, to: str) -> None:
        to = holder_named(to) if to.startswith("host:") else to
        with self._editing(self.grants_file) as grants:
            if to not in grants.get(name, ()):
                raise UserError(f"{name} is not granted to {to}. See `agentd secrets list`.")
            grants[name].remove(to)

    def grants(self) -> dict[str, list[str]]:
        """To whom each secret is granted."""
        return self.grants_file.load()

    def granted(self, to: str) -> dict[str, str]:
        return {name: value for name, holders in self.grants().items() if to in holders and (value := self.get(name))}

    def hosts(self, name: str) -> list[str]:
        """Those that the secret is bound to."""
        return [to.removeprefix("host:") for to in self.grants().get(name, ()) if to.startswith("host:")]

    def may_go_to(self, name: str, host: str) -> bool:
        """Whether it is bound to the host, as a grant spells it."""
        address = Address.parse(host)
        address = Address(address.host, address.port or PORTS["https"])
        return any(_is_bound(each, address) for each in self.hosts(name))

    def fill(self, text: str, address: Address) -> str:
        """Replace each `{secret:NAME}` in text that goes to this address. Every such secret must be bound to it."""

        def value_of(match: re.Match[str]) -> str:
            name = match[1]
            if not (value := self.get(name)):
                raise UserError(f"There is no secret named {name}. The owner can send `/secret {name}`.")
            if not any(_is_bound(host, address) for host in self.hosts(name)):
                raise UserError(_not_bound(name, self.hosts(name), address))
            return value

        return PLACEHOLDER.sub(value_of, text)

    @contextmanager
    def _editing(self, file: LastGood[Any]) -> Iterator[dict[str, Any]]:
        with FileLock(f"{self.path}.lock"):
            entries = _parse_object(file.path, file.text())
            yield entries
            file.save(json.dumps(entries, indent=2))

    def version(self) -> tuple[int, ...]:
        """Changes whenever the secrets or the sign-ins do."""
        return *self.file.stamp(), *self._sign_ins.stamp()

    def stored(self) -> dict[str, str]:
        stored, sign_ins = self.file.load(), self._sign_ins.stamp()
        if stored is not self._stored or sign_ins != self._sign_ins_seen:
            tokens = [("OAUTH", value) for entry in self._sign_ins.all().values() for value in entry.hidden]
            self._hidden = _spellings([*stored.items(), *self._fixed.items(), *tokens])
            self._stored, self._sign_ins_seen = stored, sign_ins
        return stored

    def redact(self, text: str) -> str:
        self.stored()
        for spelling, name in self._hidden:
            text = text.replace(spelling, f"[secret {name}]")
        return text


def holder_named(to: str) -> str:
    """In the spelling that is stored."""
    if not re.fullmatch(r"(function|command|mcp|host):\S.*", to):
        kinds = "a function:NAME, a command:PROGRAM, an mcp:SERVER or a host:HOST"
        raise UserError(f"A secret cannot go to {to!r}. Name {kinds}.")
    return f"host:{Address.parse(to.removeprefix('host:'))}" if to.startswith("host:") else to


def _is_bound(host: str, address: Address) -> bool:
    """A host with no port stands for the web's usual ports alone: someone else may listen on another."""
    bound = Address.parse(host)
    return bound.includes(address) and (bound.port is not None or address.port in PORTS.values())


def _not_bound(name: str, hosts: list[str], address: Address) -> str:
    text = f"{name} is not bound to {address}."
    if hosts:
        text += f" It goes only to {', '.join(hosts)}."
    if any(Address.parse(host).host == address.host for host in hosts):
        text += " The port differs, and someone else may listen on this one."
    grant = f"agentd secrets grant {name} host:{address}"
    return f"{text} If this address is right, the owner can send `/bind {name} {address}`, or run `{grant}`."


def _parse_object(path: Path, text: str) -> dict[str, Any]:
    try:
        entries = json.loads(text.rstrip() or "{}")
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not a valid JSON object: {error}.") from None
    if not isinstance(entries, dict):
        raise UserError(f'{path} is not a valid JSON object: it must have the shape {{"NAME": …}}.')
    return entries


def _parse_secrets(path: Path, text: str) -> dict[str, str]:
    secrets = _parse_object(path, text)
    for name, value in secrets.items():
        if not isinstance(value, str):
            raise UserError(f"The value of {name} in {path} must be text in double quotes.")
    return {name.strip(): value.strip() for name, value in secrets.items()}


def _parse_grants(path: Path, text: str) -> dict[str, list[str]]:
    grants = _parse_object(path, text)
    for name, holders in grants.items():
        if not isinstance(holders, list) or not all(isinstance(holder, str) for holder in holders):
            raise UserError(f'The grants of {name} in {path} must be a list such as ["command:gh"].')
    return grants


def _spellings(secrets: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Each value as it is, and as JSON and a URL write it, the longest first."""
    spellings = {
        spelling: name
        for name, value in secrets
        for spelling in (value, json.dumps(value, ensure_ascii=False)[1:-1], quote(value, safe="", errors="replace"))
        if len(value) >= MIN_HIDDEN_LENGTH
    }
    return sorted(spellings.items(), key=lambda pair: -len(pair[0]))
