"""The stored requests of one batch, as the entries of another."""

import heapq
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from hashlib import sha256
from operator import itemgetter
from typing import Any

from ..core.record import Record
from ..core.rows import FALLBACK, IDS
from .context import Engine
from .intake import FIRST_TABLES, Entry, Intake
from .outputs import Outputs
from .submitting import Source
from .tables import Table


def source_of(engine: Engine, source: Record, only: Collection[int] | None = None) -> Source:
    """`only` holds the positions to take. By default it takes them all."""
    return partial(_entries, engine, source, only)


def _entries(engine: Engine, source: Record, only: Collection[int] | None, intake: Intake) -> Iterator[Entry]:
    chosen = f"{source.id} {only and sorted(only)}"
    # A keyed step that is built anew from the same requests must find its batch again.
    is_whole = only is None and source.fingerprint
    intake.record.fingerprint = source.fingerprint if is_whole else sha256(chosen.encode()).hexdigest()
    intake.record.targets += source.targets
    outputs = Outputs(engine, source.id)
    ids, fallbacks = (Table.stored(engine, source.id, name) for name in (IDS, FALLBACK))
    has_fallbacks = source.policy.fallback_model is not None

    def renumbered(slip: Sequence[Any]) -> Sequence[Any]:
        return slip if slip[1] is None else (slip[0], intake.outputs.number(outputs[slip[1]])[0], *slip[2:])

    counts: Counter[str] = Counter()
    for part in source.parts:
        if part.table.startswith(FIRST_TABLES):
            counts[part.table] += part.count
    tables = [Table.stored(engine, source.id, name).rows(0, count) for name, count in counts.items()]
    for position, slip, body in heapq.merge(*tables, key=itemgetter(0)):
        if only is None or position in only:
            second, second_body = fallbacks[position] if has_fallbacks else (None, b"")
            yield *ids[position], renumbered(slip), body, second and (renumbered(second), second_body)
