"""The goals, each as a ratio within one run."""

import operator
import random
import time
from functools import partial
from statistics import median

import aibatch_celery as aibatch

from . import report, waiting
from .app import make_app
from .cases import SHARED, Case, is_triaged, ticket
from .job import OURS, OURS_PRICED, PEERS, PLAIN
from .processes import Failed, Unavailable, figures_from, redis_server, scratch_folder
from .trial import run_case, sqlite_in
from .workload import MODELS

VENDORS = {"openai": "OpenAI", "anthropic": "Anthropic"}
BOUNDS = {"at most": operator.le, "at least": operator.ge, "under": operator.lt}
SMALL_BATCH = 500

TIMED_IMPORT = "import time; started = time.process_time(); {}; print(time.process_time() - started)"
THEIR_IMPORTS = "from celery import Celery; from pydantic import BaseModel; import httpx"
OUR_IMPORTS = "from celery import Celery; import aibatch_celery; aibatch_celery.setup(Celery())"


def goal(work, value, bound, limit, detail, unit="x"):
    holds = "yes" if BOUNDS[bound](value, limit) else "**no**"
    digits = 0 if unit == " MB" else 2
    report.row(work, f"{value:.{digits}f}{unit}", f"{bound} {limit:g}{unit}", holds, detail)


def ratio_goal(work, ours, theirs, limit, unit, bound="at most"):
    scale = 1000 if unit == "ms" else 1
    goal(work, ours / theirs, bound, limit, f"{ours * scale:,.2f} against {theirs * scale:,.2f} {unit}")


def of_job(job, name, vendor):
    figures = job.get((name, vendor))
    if not isinstance(figures, dict):
        raise Unavailable(f"{name} has no figures on {VENDORS[vendor]}")
    return figures


def against_plain(job, options):
    for vendor, limit in (("openai", 1.0), ("anthropic", 0.4)):
        ours, plain = (of_job(job, name, vendor)["cpu"] for name in (OURS, PLAIN))
        ratio_goal(f"The job's CPU against plain SDK code, {VENDORS[vendor]}", ours, plain, limit, "s")


def against_peers(job, options):
    for vendor in MODELS:
        theirs, name = min((of_job(job, name, vendor)["cpu"], name) for name in PEERS)
        work = f"The fastest library's CPU ({name}) against ours, {VENDORS[vendor]}"
        ratio_goal(work, theirs, of_job(job, OURS, vendor)["cpu"], 10, "s", "at least")


def memory(job, options):
    for name, suffix, limit in ((OURS, "", 120), (OURS_PRICED, ", price table loaded", 200)):
        peak = max(of_job(job, name, vendor)["peak"] for vendor in MODELS)
        goal(f"Peak memory of any process{suffix}", peak, "at most", limit, "on either vendor", " MB")


def scale(job, options):
    """Ten times the requests, and a lookup among them."""
    usual, count = of_job(job, OURS, "openai"), 10 * options.count
    with scratch_folder() as folder, scratch_folder() as other:
        (large,) = run_case("job openai", [count], keep_in=folder)
        ratio_goal(f"CPU for ten times the requests ({count:,})", large["cpu"], usual["cpu"], 11, "s")
        ratio_goal("Memory for ten times the requests", large["peak"], usual["peak"], 1.3, "MB")
        (small,) = run_case("base", [SMALL_BATCH], keep_in=other)
        seconds = in_turns([lookup_in(folder, large), lookup_in(other, small)], 300)
    ratio_goal(f"`results()[id]` among {count:,} against {SMALL_BATCH}", *seconds, 3, "ms")


def lookup_in(folder, figures):
    batch = aibatch.standalone(store_backend=sqlite_in(folder), namespace="aibatch").find(figures["batch"])
    luck = random.Random(0)

    def look_up():
        number = luck.randrange(figures["count"])
        if not is_triaged(batch.results()[str(number)], number):
            raise Failed(f"the lookup of {number} gave a wrong result")

    return look_up


def one_submit(job, options):
    with redis_server() as url, make_app({"broker_url": url}) as app:
        request = ticket(0)
        submit = partial(app.aibatch.submit, [request], model=Case.model, **SHARED)
        seconds = in_turns([submit, partial(app.tasks["nothing"].delay, request.prompt)], 500)
    ratio_goal("`submit` of one request against `task.delay()`, on Redis", *seconds, 5, "ms")


def between_polls(job, options):
    shares = waiting.share_of_core(options.waiting)
    for place, words in (("store", "in the store"), ("countdown", "in countdowns (their first 7 minutes)")):
        work, idle = f"{options.waiting:,} batches waiting {words}", f"with none, {shares['nowhere']:.2%}"
        goal(work, 100 * shares[place], "under", 1, idle, "% of a core")


def empty_poll(job, options):
    cpu = waiting.empty_polls(options.repeats)
    for store in ("Redis", "SQLite"):
        ratio_goal(
            f"An empty poll's CPU against a bare task's, {store} store", cpu[store], cpu["bare"], 2, "ms"
        )


def imports(job, options):
    programs = [TIMED_IMPORT.format(code) for code in (OUR_IMPORTS, THEIR_IMPORTS)]
    # The first round writes the bytecode.
    _, *rounds = ([figures_from("-c", program) for program in programs] for _ in range(8))
    seconds = map(median, zip(*rounds, strict=True))
    ratio_goal("Import and `setup` against importing Celery, Pydantic and httpx", *seconds, 1.5, "ms")


def in_turns(actions, times):
    """The median seconds on the clock of each action. They take turns, ten calls at a time."""
    seconds = [[] for _ in actions]
    for _ in range(times // 10):
        for action, taken in zip(actions, seconds, strict=True):
            for _ in range(10):
                started = time.perf_counter()
                action()
                taken.append(time.perf_counter() - started)
    return [median(taken) for taken in seconds]


FROM_THE_JOB = (against_plain, against_peers, memory, scale)
GOALS = (*FROM_THE_JOB, one_submit, between_polls, empty_poll, imports)


def show(chosen, job, options):
    report.table("Goals", "Work", "Measured", "Goal", "Holds", "From")
    for measure in chosen:
        if reason := report.attempt(measure, job, options):
            report.row(measure.__name__, reason, "", "", "")
