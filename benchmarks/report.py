"""Markdown tables, printed a row at a time, and measurements that may be skipped or fail."""

import sys
from statistics import median

from .processes import Failed, Unavailable

failures = []


def table(title, *columns):
    print(f"\n## {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def note(text):
    print(f"\n{text}", flush=True)


def progress(text):
    print(text, file=sys.stderr, flush=True)


def attempt(measure, *arguments, **options):
    """What it returns, or a string that says why there is nothing. A failure also fails the whole run."""
    try:
        return measure(*arguments, **options)
    except Unavailable as reason:
        return f"skipped: {reason}"
    except Failed as error:
        failures.append(error)
        return f"FAILED: {error}"


def medians(samples):
    return {name: median(sample[name] for sample in samples) for name in ("cpu", "peak")}
