"""`ctx.fetch`: GET requests that the daemon makes for a function."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from agentd.durable import Engine
from agentd.errors import UserError
from agentd.safety.access import Permission
from agentd.safety.fetching import Page, address_of, download, secret_parts, secrets_in
from agentd.safety.links import read_permission
from agentd.sidecar.guest import MAX_MESSAGE_BYTES
from agentd.sidecar.journal import Journal
from agentd.sidecar.models import Error, Failed, Function, Trigger
from agentd.sidecar.reach import Reach, spelled_secrets
from agentd.sidecar.versions import Version

READ_STEP = "read "  # before the address


def copies_read(engine: Engine, run: str) -> list[str]:
    """The addresses that the run did not fetch, because there was a recent copy."""
    steps = (step for step in engine.steps(run) if step.done and step.name.startswith(READ_STEP))
    return [step.name.removeprefix(READ_STEP) for step in steps if step.value.get("is_copy")]


class Fetcher:
    def __init__(self, journal: Journal, reach: Reach, function: Function, version: Version) -> None:
        self.journal = journal
        self.store, self.policy, self.secrets = reach.store, reach.policy, reach.secrets
        self.function = function
        self.version = version
        self.links = reach.links
        self.trust = reach.trust(version)
        self.is_free = self.trust.free
        self.access = reach.access(function, self.trust, journal.ctx.run.id)
        self.refused: list[str] = []  # hosts

    def fetch_reads(self, trigger: Trigger) -> None:
        """Fetch all that a free function reads before its code starts, so that no request depends on the code."""
        for url in self.function.reads:
            read = self._read_anew if trigger in ("schedule", "owner") else self._read_copy
            self.journal.step(f"{READ_STEP}{url}", partial(read, url))

    def fetch(self, url: str, headers: Mapping[str, str]) -> dict[str, Any]:
        if self.is_free:
            if headers or url not in self.function.reads:
                message = "This function can fetch only the addresses in its `reads`, exactly so and with no headers."
                raise Failed(Error(type="PermissionError", message=message))
            outcome = self.journal.done[self.journal.ctx.engine.redact(f"{READ_STEP}{url}")]["started"]
        elif self._allows(url, headers):
            self._check_secrets(url, headers)
            outcome = self._outcome(url, headers)
        else:
            raise self._refusal(url, headers)
        self.journal.mark_outside(outside=True)
        if "error" in outcome:
            raise Failed(Error(type="ConnectionError", message=outcome["error"], blame="network"))
        return dict(outcome)

    def _read_anew(self, url: str) -> dict[str, Any]:
        """A later test must not see an older page than this run, whose state and repair it builds on."""
        outcome = self._outcome(url)
        self.store.refresh_copy(url, outcome)
        return {"started": outcome}

    def _read_copy(self, url: str) -> dict[str, Any]:
        """A test reuses the copy of an earlier test, also of a failure, or the number of tests could spell data."""
        if outcome := self.store.copy(url):
            return {"started": outcome, "is_copy": True}
        outcome = self._outcome(url)
        self.store.put_copy(url, outcome)
        return {"started": outcome}

    def _check_secrets(self, url: str, headers: Mapping[str, str]) -> None:
        """The function may send those that it was granted, and those that whoever saved or approved it saw."""
        allowed = {*self.secrets.granted(f"function:{self.function.name}"), *spelled_secrets(self.version)}
        if others := secrets_in(headers) - allowed:
            raise UserError(f"Write {{secret:{min(others)}}} out in the function's source.")
        # An address often holds outside text, which must not choose where in the request a secret goes.
        source = "\n".join(self.version.sources.values()).replace("{{", "{").replace("}}", "}")  # as in an f-string
        if unseen := [part for part in secret_parts(url) if part not in source]:
            raise UserError(f"Write {unseen[0][:200]} out in the function's source, in one piece.")

    def _is_listed(self, url: str, headers: Mapping[str, str]) -> bool:
        """Headers are composed data, so they need the host's permission."""
        return not headers and (
            url in self.function.reads or not self.policy.unmet(self.access, [read_permission(url)])
        )

    def _allows(self, url: str, headers: Mapping[str, str]) -> bool:
        host = Permission(kind="host", subject=str(address_of(url)), detail="")
        return self._is_listed(url, headers) or not self.policy.unmet(self.access, [host])

    def _may_follow(self, first: str, url: str) -> bool:
        """Only the server chose where a fixed address leads. A composed one could carry its data along."""
        if self._is_listed(first, {}) or self.links.may_redirect(self.access, first, url):
            return True
        self.refused.append(str(address_of(url)))
        return False

    def _refusal(self, url: str, headers: Mapping[str, str]) -> Failed:
        self.refused.append(str(address_of(url)))
        message = f"{url} is not in this function's `reads`, nor its host in `hosts`."
        if headers:
            message = f"A request with headers needs `hosts=[{str(address_of(url))!r}]`: `reads` is not enough."
        return Failed(Error(type="PermissionError", message=message, blame="permission"))

    def _outcome(self, url: str, headers: Mapping[str, str] = {}) -> dict[str, Any]:
        may_follow, secrets = partial(self._may_follow, url), None if self.is_free else self.secrets
        try:
            page = download(self.journal.ctx, self.policy.network, url, may_follow, headers, secrets)
        except UserError as error:
            return {"error": str(error)}
        if len(page.body) > MAX_MESSAGE_BYTES:
            return {"error": f"The page is larger than {MAX_MESSAGE_BYTES // 10**6} MB."}
        text = _text(page)
        if self._is_listed(url, headers):
            self.links.record_page(self.access, url, page.url, text)
        return {"url": page.url, "status": page.status, "text": text}


def _text(page: Page) -> str:
    try:
        return page.body.decode(page.charset or "utf-8", errors="replace").removeprefix("\ufeff")
    except LookupError:  # the server named a charset that does not exist
        return page.body.decode(errors="replace")
