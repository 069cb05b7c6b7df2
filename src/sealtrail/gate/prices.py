"""What a model call costs, in US dollars."""

from __future__ import annotations

import time
from bisect import bisect_left
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from functools import lru_cache
from importlib.util import find_spec
from operator import mul
from typing import Any, NamedTuple

from sealtrail.errors import BadInput

Prices = Mapping[str, tuple[Decimal, Decimal]]
"""By model: dollars for a million tokens of input, and of output."""


class Tokens(NamedTuple):
    """As the provider reported them. `input` includes those read from or written to its cache."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0

    def with_total(self, total: int | None) -> Tokens:
        """Some providers count thinking only in the total. It is billed as output."""
        output = (total or 0) - self.input
        return self._replace(output=output) if output > self.output else self


def checked(prices: Mapping[str, tuple[float | Decimal, float | Decimal]] | None) -> Prices:
    example = '{"gpt-4o": (2.5, 10)}, in dollars for a million tokens of input and of output'
    try:
        found = {m: (Decimal(str(i)), Decimal(str(o))) for m, (i, o) in (prices or {}).items()}
    except (AttributeError, InvalidOperation, TypeError, ValueError):
        raise BadInput(f"`prices` is like {example}.") from None
    if not all(price.is_finite() and price >= 0 for pair in found.values() for price in pair):
        raise BadInput(f"A price is a number from 0, as in {example}.")
    return found


def cost_of(prices: Prices, model: str, provider: str | None, tokens: Tokens) -> Decimal | None:
    """By the gate's own prices, or else by those that genai-prices bundles. None if unknown."""
    for name in (model, f"{provider}/{model}", model.partition("/")[2]) if prices else ():
        if own := prices.get(name):
            return (own[0] * tokens.input + own[1] * tokens.output) / 1_000_000
    listed = _listed_as(model, provider)
    return None if listed is None else _by_rates(listed, tokens)


@lru_cache(maxsize=256)
def _listed_as(model: str, provider: str | None) -> tuple[str, str | None] | None:
    prefix, _, rest = model.partition("/")
    for listed in (
        [(model, provider), (rest, prefix), (model, None)] if find_spec("genai_prices") else []
    ):
        with suppress(LookupError):
            if listed[0]:
                _bundled(*listed, Tokens())
                return listed
    return None


def _by_rates(listed: tuple[str, str | None], tokens: Tokens) -> Decimal:
    """genai-prices takes as long as the rest of a call, so it is asked only for the rates."""
    if (cached := tokens.cache_read + tokens.cache_write) > tokens.input:
        tokens = tokens._replace(input=cached)
    minute = int(time.time() // 60)  # Some prices depend on the time of day.
    tiers = _tiers(listed, minute)
    fixed, *rates = _rates(listed, minute, tiers[max(bisect_left(tiers, tokens.input) - 1, 0)])
    return sum(map(mul, rates, tokens), fixed)


@lru_cache(maxsize=256)
def _tiers(listed: tuple[str, str | None], minute: int) -> list[int]:
    """The sizes of input above which other rates apply."""
    prices = vars(_bundled(*listed, Tokens()).model_price).values()
    return sorted({0, *(tier.start for each in prices for tier in getattr(each, "tiers", ()))})


@lru_cache(maxsize=256)
def _rates(listed: tuple[str, str | None], minute: int, tier: int) -> list[Decimal]:
    """The price of a request, and of one more token of each kind."""
    size = tier + 1
    more = Tokens(size + 1), Tokens(size, 1), Tokens(size, 0, 1), Tokens(size, 0, 0, 1)
    base = _bundled(*listed, Tokens(size)).total_price
    rates = [_bundled(*listed, each).total_price - base for each in more]
    return [base - rates[0] * size, *rates]


def _bundled(model: str, provider: str | None, tokens: Tokens) -> Any:
    from genai_prices import Usage, calc_price

    usage = Usage(
        input_tokens=tokens.input,
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write,
    )
    return calc_price(usage, model, provider_id=provider)
