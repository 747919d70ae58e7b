"""Cutting a run of requests into parts that a vendor accepts."""

from collections.abc import Sequence
from itertools import pairwise

from .provider import Limits


def split(sizes: Sequence[int], limits: Limits) -> list[range]:
    """The fewest parts, in order. Where the vendor has a minimum they are balanced, if they can be."""
    edges = _fill(sizes, limits.max_requests, limits.max_bytes)
    if limits.min_requests > 1 and len(edges) > 2:
        edges = _balance(sizes, edges, limits)
    return [range(start, stop) for start, stop in pairwise(edges)]


def leading_count(weights: Sequence[int], allowance: float, minimum: int) -> int:
    """How many requests to take so as to stay within `allowance`, leaving neither side under `minimum`."""
    if len(weights) < 2 * minimum or sum(weights) <= allowance:
        return len(weights)
    fitting = _fill(weights, len(weights), allowance)[1]
    return min(max(fitting, minimum), len(weights) - minimum)


def _fill(sizes: Sequence[int], max_count: int, max_size: float) -> list[int]:
    if len(sizes) <= max_count and sum(sizes) <= max_size:
        return [0, len(sizes)]
    edges, filled = [0], 0
    for index, size in enumerate(sizes):
        count = index - edges[-1]
        if count and (count == max_count or filled + size > max_size):
            edges.append(index)
            filled = 0
        filled += size
    return [*edges, len(sizes)]


def _balance(sizes: Sequence[int], edges: list[int], limits: Limits) -> list[int]:
    parts = len(edges) - 1
    even = [len(sizes) * number // parts for number in range(parts + 1)]
    topped_up = edges.copy()
    for number in range(parts - 1, 0, -1):
        topped_up[number] = min(topped_up[number], topped_up[number + 1] - limits.min_requests)
    for choice in (even, topped_up):
        if all(
            stop - start >= limits.min_requests and sum(sizes[start:stop]) <= limits.max_bytes
            for start, stop in pairwise(choice)
        ):
            return choice
    return edges
