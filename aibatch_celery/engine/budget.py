"""What requests are likely to cost, the most that they could, and holding a batch to `max_cost`."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import TypeAlias

from ..core.errors import BudgetExceeded
from ..core.failure import ErrorKind, Failure
from ..core.money import add_up
from ..core.price import EXACT
from ..core.progress import charges_of
from ..core.record import Part, Record
from ..core.rows import Slip
from ..core.tokens import highest_usage, likely_usage
from .claim import Claim
from .context import Engine
from .metering import price_for

Demand: TypeAlias = Mapping[tuple[int, int | None, int], int]
"""How many requests there are of each target, output cap and size in tokens."""


@dataclass(frozen=True, kw_only=True)
class Estimate:
    requests: int
    parts: int
    input_tokens: int
    output_tokens: int
    """A guess: 500 a request, or its `max_tokens` if that is less."""
    likely_cost: Decimal | None
    highest_cost: Decimal | None
    """If every request used all the output that it is allowed."""
    unpriced: list[str]
    """The models with no known price. If there are any, both costs are `None`."""
    warnings: list[str]


def estimate_demand(engine: Engine, record: Record, demand: Demand, parts: list[Part]) -> Estimate:
    direct = {part.provider: part.direct for part in parts}
    prices = {}
    for number in {number for number, _, _ in demand}:
        target = record.targets[number]
        prices[number] = price_for(engine, record, target, target.model, direct[target.provider])
    likely: list[Decimal | None] = []
    highest: list[Decimal | None] = []
    unpriced: dict[str, None] = {}
    output_tokens = 0
    for (number, cap, tokens), count in demand.items():
        target, price = record.targets[number], prices[number]
        usage = likely_usage(target, tokens, cap)
        output_tokens += usage.output_tokens * count
        most = price.highest(highest_usage(target, tokens, cap)) if price else None
        if price is None or most is None:
            unpriced[f"{target.provider}:{target.model}"] = None
            continue
        cost = price.cost(usage)
        likely.append(EXACT.multiply(most if cost is None else cost, count))
        highest.append(EXACT.multiply(most, count))
    return Estimate(
        requests=sum(demand.values()),
        parts=len(parts),
        input_tokens=sum(tokens * count for (_, _, tokens), count in demand.items()),
        output_tokens=output_tokens,
        likely_cost=None if unpriced else add_up(likely),
        highest_cost=None if unpriced else add_up(highest),
        unpriced=list(unpriced),
        warnings=list(record.warnings),
    )


def check_budget(estimate: Estimate, max_cost: Decimal) -> None:
    if estimate.highest_cost is None or estimate.likely_cost is None:
        raise BudgetExceeded(
            f"max_cost cannot be held, because the price of {', '.join(estimate.unpriced)} is unknown. "
            "Give it in aibatch_prices, or install the `prices` extra. Nothing was sent."
        )
    if estimate.highest_cost > max_cost:
        raise BudgetExceeded(
            f"This job could cost up to {_dollars(estimate.highest_cost)} (likely "
            f"{_dollars(estimate.likely_cost)}), and max_cost is {_dollars(max_cost)}. Set max_tokens to "
            "lower the highest estimate, or raise max_cost. Nothing was sent."
        )


def obstacle(claim: Claim, part: Part) -> Failure | None:
    """Why the part may not be sent, given what is spent and what the parts in flight could still cost."""
    record = claim.record
    max_cost = record.policy.max_cost
    if max_cost is None:
        return None
    part.ceiling = _ceiling(claim, part)
    committed = add_up(_committed(claim, other) for other in record.parts if other.state != "unsent")
    total = add_up((committed, part.ceiling))
    if total is not None and total <= max_cost:
        return None
    reason = "its price is unknown" if total is None else f"the batch could then cost {_dollars(total)}"
    message = f"Not sent: max_cost is {_dollars(max_cost)}, and {reason}."
    record.warn(f"Some requests were stopped by max_cost, with {_dollars(_spent(record))} spent.")
    return Failure(ErrorKind.CANCELLED, message, "budget_exceeded", never_ran=True)


def _ceiling(claim: Claim, part: Part) -> Decimal | None:
    slips = (Slip(*slip) for _, slip in claim.table(part.table).notes(part.start, part.count))
    demand = Counter((slip.target, slip.cap, slip.tokens) for slip in slips)
    return estimate_demand(claim.engine, claim.record, demand, [part]).highest_cost


def _committed(claim: Claim, part: Part) -> Decimal | None:
    cost = add_up(charge.cost for charge in part.tally.charges) if part.tally else None
    return (part.ceiling or _ceiling(claim, part)) if cost is None else cost


def _spent(record: Record) -> Decimal:
    return add_up(charge.cost or Decimal(0) for charge in charges_of(record)) or Decimal(0)


def _dollars(amount: Decimal) -> str:
    return f"${amount:,.2f}" if amount >= 1 or not amount else f"${Decimal(f'{amount:.3g}'):f}"
