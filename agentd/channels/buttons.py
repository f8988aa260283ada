"""The commands of buttons that do not fit in a button's data."""

from agentd.durable import Engine

BUTTON_TTL = 90 * 86400


class ButtonStore:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def get(self, data: str) -> str:
        """Empty once it has expired."""
        return str(self.engine.query("GET", f"button:{data}") or "")

    def put(self, data: str, command: str) -> None:
        self.engine.query("SET", f"button:{data}", command, "EX", BUTTON_TTL)
