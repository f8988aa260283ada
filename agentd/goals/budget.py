"""How much a goal may use."""

import re
from contextlib import suppress

from pydantic import BaseModel

from agentd.errors import UserError
from agentd.llm.spending import Spent
from agentd.storage.config import parse_duration

NUMBER = r"(\d{1,12}(?:\.\d+)?)"
DOLLARS = r"\$(\d{1,6}(?:\.\d\d?)?)(?![,.]?\w)"  # within a sentence, and not the start of $2,500 or $2k
SCALES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}
HINT = "Give dollars ($15), tokens (2M, 500k) or time (8h, 30m)."


class Budget(BaseModel, frozen=True):
    dollars: float | None = None
    tokens: int | None = None
    seconds: float | None = None
    unpriced: int | None = None  # a limit in tokens for models with no price, where dollars cannot be counted
    stated: bool = False  # the owner gave it, rather than the settings

    @classmethod
    def parse(cls, text: str, unpriced: int) -> "Budget":
        """One amount, or several kinds with commas between them, of which the first to run out counts."""
        parts = re.split(r"\s*[,;]\s*|\s+(?:and|or)\s+", re.sub(r"(?<=\d),(?=\d{3}\b)", "", text.strip().rstrip(".")))
        amounts = dict(map(_amount, parts))
        if len(amounts) < len(parts) or not all(amounts.values()):
            raise UserError(f"Give each kind of amount once, and more than zero. {HINT}")
        fallback = unpriced if "dollars" in amounts and "tokens" not in amounts else None
        return cls.model_validate({**amounts, "unpriced": fallback, "stated": True})

    @property
    def is_own(self) -> bool:
        """Whether it comes on top of the daily cap. Time alone sets no bound on money, so it does not."""
        return self.stated and bool(self.dollars or self.tokens)

    def is_used_up(self, spent: Spent, seconds: float) -> bool:
        return any(used >= limit for _, used, limit in self.meters(spent, seconds))

    def left(self, spent: Spent, seconds: float) -> str:
        return " and ".join(
            f"{format_amount(kind, max(limit - used, 0))} of {format_amount(kind, limit)}"
            for kind, used, limit in self.meters(spent, seconds)
        )

    def __str__(self) -> str:
        limits = " or ".join(format_amount(kind, limit) for kind, _, limit in self.meters(Spent(), 0))
        return (
            f"{limits} (or {format_amount('tokens', self.unpriced)}, if the model's price is unknown)"
            if self.unpriced
            else limits
        )

    def meters(self, spent: Spent, seconds: float) -> list[tuple[str, float, float]]:
        """The unit, the amount used and the limit, for each limit that is set."""
        unpriced = spent.unpriced if spent.dollars else spent.tokens
        meters = (
            ("dollars", spent.dollars, self.dollars),
            ("tokens", spent.tokens, self.tokens),
            ("seconds", seconds, self.seconds),
            ("tokens", unpriced, self.unpriced if unpriced else None),
        )
        return [(kind, used, limit) for kind, used, limit in meters if limit]


def _amount(text: str) -> tuple[str, float]:
    if found := re.fullmatch(rf"\$\s*{NUMBER}|{NUMBER}\s*(?:\$|usd|dollars?)", text, re.IGNORECASE):
        return "dollars", float(found[1] or found[2])
    # A small m by itself is minutes.
    if found := re.fullmatch(rf"{NUMBER}\s*([kKMbB]|(?i:[kmb]?\s*tokens?))", text):
        return "tokens", round(float(found[1]) * SCALES[re.sub(r"\s*tokens?", "", found[2].lower())])
    if not re.fullmatch(r"[\d.]*", text):
        with suppress(ValueError):
            return "seconds", parse_duration(text)
    raise UserError(HINT)


def format_amount(kind: str, amount: float) -> str:
    if kind == "dollars":
        return f"${amount:.2g}" if 0 < amount < 0.1 else f"${amount:,.2f}".removesuffix(".00")
    if kind == "tokens":
        return f"{amount / 1e6:.3g}M tokens" if 1e6 <= amount < 1e9 else f"{amount:,.0f} tokens"
    for unit, size in (("h", 3600), ("min", 60)):
        if amount >= size:
            return f"{round(amount / size, 1):g} {unit}"
    return f"{round(amount, 1):g} s"
