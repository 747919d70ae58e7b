"""Spend, summed over the stored batches."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from itertools import product
from typing import Any, Literal, TypeAlias

from .core.errors import InvalidRequest
from .core.money import add_up
from .core.progress import tallies
from .core.record import Charge, Record
from .core.usage import Usage, total_usage
from .views import moment

Grouping: TypeAlias = Literal["day", "model", "tag"]


@dataclass(frozen=True, kw_only=True)
class Spend:
    day: date | None = None
    """When the parts settled, in UTC."""
    model: str | None = None
    tag: str | None = None
    """A batch counts under each of its tags, and under `None` if it has none."""
    usage: Usage
    cost: Decimal | None
    list_cost: Decimal | None


def sum_spend(
    batches: Iterable[Record], by: Sequence[Grouping], since: date | None, until: date | None
) -> list[Spend]:
    if not set(by) <= {"day", "model", "tag"}:
        raise InvalidRequest(f"Spend is summed by day, model or tag, not by {by!r:.80}.")
    since, until = (day.date() if isinstance(day, datetime) else day for day in (since, until))
    sums: dict[tuple[Any, ...], list[Charge]] = defaultdict(list)
    for record in batches:
        for tally in tallies(record):
            day = moment(tally.at).date()
            if not (since or day) <= day <= (until or day):
                continue
            for charge in tally.charges:
                values: dict[str, Sequence[Any]] = {
                    "day": [day],
                    "model": [charge.model],
                    "tag": record.tags or [None],
                }
                for key in product(*(values[name] for name in by)):
                    sums[key] = [_added([*sums[key], charge])]
    return [
        Spend(
            **dict(zip(by, key, strict=True)), usage=total.usage, cost=total.cost, list_cost=total.list_cost
        )
        for key, (total,) in sorted(sums.items(), key=lambda item: [str(value or "") for value in item[0]])
    ]


def _added(charges: list[Charge]) -> Charge:
    usage = total_usage(charge.usage for charge in charges)
    return Charge("", usage, add_up(c.cost for c in charges), add_up(c.list_cost for c in charges), None)
