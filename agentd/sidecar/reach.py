"""What a function may reach, which depends on who saved its source."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from agentd.durable import Batch
from agentd.errors import UserError
from agentd.safety.access import Access, Job
from agentd.safety.addresses import Address
from agentd.safety.kinds import KINDS
from agentd.safety.links import Links
from agentd.safety.policy import Policy
from agentd.safety.secrets import PLACEHOLDER, Secrets
from agentd.sidecar.catalog import Catalog
from agentd.sidecar.models import Function
from agentd.sidecar.outline import outline
from agentd.sidecar.versions import Version

HOST_IN_URL = r"\b(?:https?|wss?)://(?:[^\s/\"'@]*@)?((?:[\w.-]+|\[[0-9a-f:]+\])(?::\d+)?)(?![\w.{%$-])"
NAMED_HOST = r"(?:Connection\(|(?:host|hostname|domain|server) *=)\s*[\"']([\w-]+(?:\.[\w-]+)+(?::\d+)?)[\"']"


class ToolGrants(Protocol):
    """The MCP servers that the owner granted to functions."""

    def granted_to(self, function: str) -> list[str]: ...

    def revoke(self, name: str, function: str) -> None: ...


@dataclass(frozen=True)
class Trust:
    """Of one version."""

    untrusted: bool  # an untrusted call wrote some of it
    free: bool  # nobody has read it, so its only way out is `reads`
    hosts: tuple[str, ...]  # that its text spells out and that it may connect to


def job_of(name: str) -> Job:
    return Job(kind="function", id=name, title=name)


def spelled_hosts(source: str) -> list[str]:
    """Those of its addresses, and those in the likes of `HOST = "example.com"` and `HTTPSConnection("example.com")`."""
    hosts = set()
    for host in (host for pattern in (HOST_IN_URL, NAMED_HOST) for host in re.findall(pattern, source, re.IGNORECASE)):
        with suppress(UserError):
            hosts.add(str(Address.parse(host)))
    return sorted(hosts)


def spelled_secrets(version: Version) -> set[str]:
    """Those that it asks the daemon to put into requests."""
    return {name for text in version.sources.values() for name in PLACEHOLDER.findall(text)}


class Reach:
    def __init__(self, catalog: Catalog, policy: Policy, secrets: Secrets, servers: ToolGrants) -> None:
        self.catalog = catalog
        self.store = catalog.store
        self.policy = policy
        self.links = Links(policy)
        self.secrets = secrets
        self.servers = servers

    def trust(self, version: Version) -> Trust:
        saves = [self.store.untrusted_save(text) for text in version.sources.values()]
        if any(save and save.free for save in saves):
            return Trust(untrusted=True, free=True, hosts=())
        hosts = {host for text in version.sources.values() for host in self.hosts_of(text)}
        return Trust(untrusted=any(saves), free=False, hosts=tuple(sorted(hosts)))

    def hosts_of(self, text: str) -> list[str]:
        """The hosts that one file may connect to because it spells them out."""
        save = self.store.untrusted_save(text)
        return list(save.hosts if save else spelled_hosts(text))

    def access(self, function: Function, trust: Trust, run: str = "") -> Access:
        """`exposed`, so that the policy holds it to its reach whatever it has read so far."""
        status = self.store.status(function.name)
        return Access(
            chat=status.chat or self.catalog.chats.default(),
            route=status.route,
            exposed=True,
            attended=False,
            job=job_of(function.name),
            function=function.name,
            run=run,
            hosts=(*function.hosts, *trust.hosts),
        )

    def check(self, version: Version, functions: list[Function]) -> None:
        """Code can compute its options at import. Untrusted code gets only what its text showed."""
        trust = self.trust(version)
        if not trust.untrusted:
            return
        fields = set(Function.model_fields) - {"about"} if trust.free else {"name", "reads", "hosts"}
        shown = [function.model_dump(include=fields) for function in outline(version).functions]
        if [function.model_dump(include=fields) for function in functions] != shown:
            raise UserError("Write each @function at the top level of the file, with options that are not computed.")

    def readable_secrets(self, name: str, trust: Trust) -> dict[str, str]:
        """For `ctx.secret`. One that is bound to hosts stays with the daemon, which sends it nowhere else."""
        granted = {} if trust.free else self.secrets.granted(job_of(name).holder)
        return {secret: value for secret, value in granted.items() if not self.secrets.hosts(secret)}

    def has_grants(self, name: str) -> bool:
        """Any but the reading of an address, which a free function may have."""
        return bool(self.granted(name, ignored="read"))

    def granted(self, name: str, ignored: str = "") -> list[str]:
        """What the owner gave to the function by its name, in words that complete "It will …"."""
        holder = job_of(name).holder
        grants = [grant for grant in self.policy.grants.all() if holder in (grant.holder, grant.subject)]
        return [
            *(
                KINDS[grant.kind].action.format(grant.subject)
                for grant in grants
                if grant.kind not in (ignored, "standing", "links")
            ),
            *(KINDS["secret"].action.format(secret) for secret in self.secrets.granted(holder)),
            *(f"use the MCP server {server}" for server in self.servers.granted_to(name)),
        ]

    def end_grants(self, tx: Batch, name: str) -> None:
        """Another function has taken the name of one that was removed."""
        holder = job_of(name).holder
        self.policy.grants.end(tx, holder)
        if holder in self.policy.grants.subjects("direct"):
            self.policy.grants.revoke(tx, holder)
        for secret in self.secrets.granted(holder):
            self.secrets.revoke(secret, holder)
        for server in self.servers.granted_to(name):
            self.servers.revoke(server, name)
