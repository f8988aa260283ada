"""Where each open question has been shown."""

from pydantic import BaseModel

from agentd.durable import Batch, Engine


class Copy(BaseModel, frozen=True):
    message: str  # the id of the chat message
    chat: str
    route: str


class CopyStore:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def of(self, question: str) -> list[Copy]:
        return [Copy.model_validate_json(each) for each in self.engine.query("LRANGE", f"shown:{question}", 0, -1)]

    def add(self, tx: Batch, question: str, copy: Copy) -> None:
        tx.redis("RPUSH", f"shown:{question}", tx.encode(copy))

    def delete(self, tx: Batch, question: str) -> None:
        tx.redis("DEL", f"shown:{question}")
