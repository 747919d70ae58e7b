"""Splitting, and the round trip of rows through pages."""

from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from aibatch_celery.core.provider import Limits
from aibatch_celery.core.splitting import leading_count, split
from aibatch_celery.engine.tables import Table, TableWriter

LARGEST = 20
sizes = st.lists(st.integers(1, LARGEST), min_size=1, max_size=40)


@st.composite
def limits(draw):
    most = draw(st.integers(1, 15))
    return Limits(most, draw(st.integers(LARGEST, 200)), min_requests=draw(st.integers(1, most)))


def fewest_parts(sizes, limits, minimum):
    """By trying every way. `None` if there is none."""
    best = {0: 0}
    for stop in range(1, len(sizes) + 1):
        ways = [
            parts + 1
            for start, parts in best.items()
            if minimum <= stop - start <= limits.max_requests and sum(sizes[start:stop]) <= limits.max_bytes
        ]
        if ways:
            best[stop] = min(ways)
    return best.get(len(sizes))


@given(sizes, limits())
def test_a_split_covers_every_request_once_in_the_fewest_parts_within_the_limits(sizes, limits):
    parts = split(sizes, limits)
    assert [index for part in parts for index in part] == list(range(len(sizes)))
    assert all(0 < len(part) <= limits.max_requests for part in parts)
    assert all(sum(sizes[index] for index in part) <= limits.max_bytes for part in parts)
    assert len(parts) == fewest_parts(sizes, limits, minimum=1)


@given(sizes, limits())
def test_no_part_is_under_the_vendors_minimum_if_that_can_be_avoided(sizes, limits):
    if fewest_parts(sizes, limits, limits.min_requests) == len(parts := split(sizes, limits)):
        assert min(map(len, parts)) >= limits.min_requests


@given(sizes, st.integers(1, 400), st.integers(1, 10))
def test_a_cut_takes_all_that_fits_and_leaves_neither_side_too_small(weights, allowance, minimum):
    taken = leading_count(weights, allowance, minimum)
    left = len(weights) - taken
    assert (taken >= minimum and left >= minimum) or left == 0
    assert sum(weights[:taken]) <= allowance or taken == minimum or len(weights) < 2 * minimum
    assert left <= minimum or sum(weights[: taken + 1]) > allowance


notes = st.none() | st.text() | st.lists(st.integers() | st.text(), max_size=3)
lines = st.tuples(st.binary(max_size=30), st.sampled_from([1, 40])).map(
    lambda p: p[0].replace(b"\n", b"") * p[1]
)


@given(
    st.dictionaries(st.integers(0, 300), st.tuples(notes, lines), min_size=1),
    st.integers(1, 2_000),
    st.data(),
)
def test_any_run_of_rows_comes_back_from_its_pages_as_it_went_in(by_position, page_bytes, data):
    rows, pages = [(position, *by_position[position]) for position in sorted(by_position)], {}
    writer = TableWriter("t", pages.__setitem__, page_bytes)
    for row in rows:
        writer.add(*row)
    writer.close()
    table = Table("batch", "t", pages.get)
    edges = sorted(data.draw(st.sets(st.integers(0, len(rows)))) | {0, len(rows)})
    assert [row for start, stop in pairwise(edges) for row in table.rows(start, stop - start)] == rows
    assert [table.find(position) for position in range(301)] == [by_position.get(p) for p in range(301)]
