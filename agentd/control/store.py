"""Whether the owner has been welcomed, and which secrets have been scrubbed."""

from agentd.durable import Batch, Engine


class ControlStore:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def is_welcomed(self) -> bool:
        return bool(self.engine.query("EXISTS", "welcomed"))

    def mark_welcomed(self, tx: Batch) -> None:
        tx.redis("SET", "welcomed", 1)

    def scrubbed(self) -> set[str]:
        return set(self.engine.query("SMEMBERS", "scrubbed-secrets"))

    def mark_scrubbed(self, tx: Batch, digest: str) -> None:
        tx.redis("SADD", "scrubbed-secrets", digest)
