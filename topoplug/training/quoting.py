"""Says what a run can cost, without calling a model."""

import math
from collections.abc import Iterable, Mapping
from typing import Unpack

from ..agent import Agent
from ..errors import InputError, unknown
from ..pricing import Prices, Quote
from ..runtime.speakers import Cast
from ..task import Task
from .budget import SLACK
from .recipe import DEFAULT_METHOD, MethodOptions, Recipe
from .setup import Settings, Setup


def quote_train(
    agents: Iterable[Agent],
    tasks: Iterable[Task],
    *,
    method: str = DEFAULT_METHOD,
    options: MethodOptions | None = None,
    prices: Prices | None = None,
    **settings: Unpack[Settings],
) -> Quote:
    """A dry run of `train`: it checks the same arguments, and states the most that they can cost."""
    recipe, setup = Recipe.parse(method, options), Setup.for_training(agents, tasks, settings)
    recipe.build()
    return quote({f"training {recipe.name}": setup.budget or 0}, setup.cast, checked_prices(prices, setup.cast))


def checked_prices(given: Prices | None, cast: Cast) -> Prices | None:
    prices = None if given is None else Prices.parse(given, "prices")
    for name in prices.agents.keys() - cast.speakers.keys() if prices else ():
        raise InputError(f"prices: {unknown('agent', name, cast.speakers)}")
    return prices


def quote(budgets: Mapping[str, int], cast: Cast, prices: Prices | None, *uncut: str) -> Quote:
    parts = {what: math.floor(budget * (1 + SLACK)) for what, budget in budgets.items()}
    tokens = sum(parts.values())
    return Quote(
        parts=parts,
        tokens=tokens,
        money=prices.most_for(tokens) if prices else None,
        uncut=(*(speaker.role.name for speaker in cast.everyone if not speaker.reply_limits.can_cut), *uncut),
    )
