"""What a call cost, and how large a model's window is. The table is genai-prices' offline data."""

from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING

from agentd.llm.base import Usage

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

TABLE_IDS = {"openai-chatgpt": "openai", "xai": "x-ai"}  # providers that the table knows by another name


def is_free(model: str) -> bool:
    """Whether it runs on the owner's own hardware, or on a plan with a fixed price."""
    return model.startswith(("local:", "ollama:", "openai-chatgpt:"))


def dollars(model: str, usage: Usage) -> float | None:
    """What the provider reported, or else the table's price. None if there is neither."""
    if is_free(model):
        return 0
    if usage.dollars is not None:
        return usage.dollars
    price = _price(model, usage)
    return float(price.total_price) if price else None


def estimate(usage: Usage, input_price: float) -> float:
    """From dollars for a million input tokens, with the other kinds of token at their usual ratios to that."""
    cache_write = 1.25 * (usage.cache_write - usage.cache_write_1h) + 2 * usage.cache_write_1h
    return input_price * (usage.input + 0.25 * usage.cache_read + cache_write + 5 * usage.output) / 1e6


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
    # A gateway serves other makers' models, as NAME or as MAKER/NAME.
    for provider_id in (TABLE_IDS.get(provider, provider), "openrouter" if "/" in name else None):
        with suppress(LookupError):
            return genai_prices.calc_price(counted, name, provider_id=provider_id)
    return None
