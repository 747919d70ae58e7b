"""CPU for each request and peak memory, through every interface, store and dialect, and on untuned inputs."""

import pstats

from . import report
from .cases import CASES, DIALECTS, INPUTS, INTERFACES, STORES
from .processes import scratch_folder
from .trial import run_case

GROUPS = {"Interfaces": INTERFACES, "Stores": STORES, "Dialects": DIALECTS, "Inputs": INPUTS}

METHOD = """\
The base case is the job through a standalone client in one process, on SQLite and OpenAI's Responses, without
the price table. Each other row changes one thing. A cell has the CPU for each request and the peak memory.
The bytes are those of the HTTP bodies both ways, at the largest size. Every result was checked. Imports, the
simulator, the broker and the database servers are not counted."""


def sizes_for(case, sizes):
    """A heavy case's largest size is cut down, but not below the one before."""
    *smaller, largest = sizes
    return [*smaller, max(largest // case.divisor, *smaller[-1:], 1)]


def cell(figures, size):
    scaled = "" if figures["count"] == size else f" (at {figures['count']:,})"
    return f"{1e6 * figures['cpu'] / figures['count']:,.0f} µs, {figures['peak']:,.0f} MB{scaled}"


def show_row(name, runs, sizes):
    if isinstance(runs, str):
        report.row(name, runs, *[""] * (len(sizes) + 1))
        return
    last = runs[-1]
    per_byte = ["", ""]
    if moved := last.get("bytes"):
        per_byte = [f"{moved / last['count'] / 1000:,.1f}", f"{1e9 * last['cpu'] / moved:,.1f}"]
    report.row(name, *map(cell, runs, sizes), *per_byte)


def show(sizes, only):
    columns = [*(f"{size:,} requests" for size in sizes), "KB a request", "CPU ms a MB"]
    for title, cases in GROUPS.items():
        if chosen := [name for name in cases if not only or any(word in name for word in only)]:
            report.table(title, "", *columns)
        for name in chosen:
            show_row(name, report.attempt(run_case, name, sizes_for(cases[name], sizes)), sizes)
    report.note(METHOD)


def profile(name, size):
    with scratch_folder() as folder:
        run_case(name, sizes_for(CASES[name], [size]), profile=str(folder / "profile"))
        stats = pstats.Stats(str(folder / "profile"))
    stats.sort_stats("tottime").print_stats(20)
    stats.sort_stats("cumtime").print_stats("aibatch_celery", 30)
