"""Prices and window sizes, from genai-prices' offline data."""

import pickle
import subprocess
import sys
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING

from agentd.llm.provider import Usage

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

EXTRACT = """
import pickle, sys
from genai_prices.data import providers
pickle.dump([provider for provider in providers if provider.id in ("anthropic", "openai")], sys.stdout.buffer)
"""


def load_during(work: Callable[[], object]) -> None:
    """Keep only our two providers' prices. The whole table, which is used otherwise, takes 20 MB for good."""
    with subprocess.Popen([sys.executable, "-Pc", EXTRACT], stdout=subprocess.PIPE) as child:
        work()
        from genai_prices.data_snapshot import DataSnapshot, set_custom_snapshot

        set_custom_snapshot(DataSnapshot(pickle.loads(child.communicate()[0]), from_auto_update=False))


def dollars(model: str, usage: Usage) -> float | None:
    """None for a hosted model whose price is not known."""
    if model.startswith("local:"):
        return 0
    price = _price(model, usage)
    return float(price.total_price) if price else None


@lru_cache(maxsize=64)
def window(model: str) -> int | None:
    price = _price(model, Usage())
    return price.model.context_window if price else None


def _price(model: str, usage: Usage) -> "PriceCalculation | None":
    import genai_prices

    provider, _, name = model.partition(":")
    counted = genai_prices.Usage(
        input_tokens=usage.total - usage.output,
        cache_read_tokens=usage.cache_read,
        cache_write_tokens=usage.cache_write,
        cache_write_1h_tokens=usage.cache_write_1h,
        output_tokens=usage.output,
    )
    try:
        return genai_prices.calc_price(counted, name, provider_id=provider)
    except LookupError:
        return None
