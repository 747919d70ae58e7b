"""Comparing what the callbacks and signals saw with what the simulator billed."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from decimal import Decimal

from tests.chaos.jobs import DIRECT_MODEL, RATES

FAULTS = (
    "lost",
    "bought twice",
    "mismatched",
    "never called back",
    "called back under another task id",
    "signals missing",
    "foreign batches touched",
    "blows not dealt in time",
)
ALLOWED = (
    "called back twice, same task id",
    "signals repeated",
    "ordinary calls repeated",
    "ordinary calls whose answer was lost",
)


@dataclass
class Report:
    summary: str
    cost: Decimal | None
    billed: Decimal
    found: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    @property
    def passed(self):
        return self.cost == self.billed and not any(self.found[fault] for fault in FAULTS)

    def __str__(self):
        def line(name):
            examples = "; ".join(self.found[name][:5]) if name in FAULTS else ""
            return f"  {name:<38}{len(self.found[name]):>4}  {examples}".rstrip()

        cost = self.cost and self.cost.normalize()
        verdict = "exact" if self.cost == self.billed else "NOT EXACT"
        return "\n".join(
            [
                self.summary,
                *map(line, FAULTS),
                f"  cost ${cost}, billed ${self.billed.normalize()}: {verdict}",
                "Allowed after a crash:",
                *map(line, ALLOWED),
                "PASSED" if self.passed else "FAILED",
            ]
        )


def audit(run):
    seen = defaultdict(list)
    for event in run.cluster.events():
        seen[event["batch"], event["event"]].append(event)
    billed = run.sim.billed
    for job in run.jobs:
        job.batch.refresh()
    # An ordinary call in flight at a kill is billed unseen, so those jobs are left out of both totals.
    costs = [job.batch.cost for job in run.jobs if job.flavour != "direct" and job.batch.has_results]
    requests = sum(len(job.prompts) for job in run.jobs)
    summary = f"  {len(run.jobs)} batches of {requests} requests in all, in {run.seconds:.0f} s\n"
    summary += "\n".join(f"  {name:<38}{count:>4}" for name, count in sorted(run.done.items()))
    report = Report(f"{summary}\nMust be 0:", None if None in costs else sum(costs), _bill(run.sim))
    found = report.found
    for job in run.jobs:
        _check_results(job, billed, seen, found)
        _check_callbacks(job, seen, found)
        _check_signals(job, seen, found)
    found["foreign batches touched"] = [
        batch.id for batch in run.sim.batches() if batch.foreign and (batch.cancelled or batch.deleted)
    ]
    found["blows not dealt in time"] = ["kill"] * (run.plan.kills - run.done["kills"])
    return report


def _bill(sim):
    total = Decimal(0)
    for batch in sim.batches():
        if not batch.foreign and batch.model != DIRECT_MODEL:
            for usage in (done.usage for done in batch.completions if done.ok):
                rate_in, rate_out = RATES[batch.vendor]
                total += usage[0] * rate_in + usage[1] * rate_out
    return total / 1_000_000


def _check_results(job, billed, seen, found):
    """Every reading counts: each run of `then`, and one made now."""
    batch = job.batch
    readings = [event["rows"] for event in seen[batch.id, "then"]]
    if batch.is_finished and batch.status != "given_up":
        readings.append([[r.id, r.error and r.error.kind, r.text] for r in batch.results()])
        unanswered = {r.id for r in batch.results().failed() if r.error.code == "answer_lost"}
    else:
        found["lost"] += [f"{prompt} ({batch!r} {batch.error})" for prompt in job.prompts.values()]
        readings, unanswered = [], set()
    if any([row[0] for row in rows] != list(job.prompts) for rows in readings):
        found["mismatched"].append(f"the ids of {batch.id}")
        return
    for position, (request_id, prompt) in enumerate(job.prompts.items()):
        outcomes = {tuple(rows[position][1:3]) for rows in readings}
        failures = {kind for kind, _ in outcomes if kind}
        if billed[prompt] > 1:
            found["ordinary calls repeated" if job.flavour == "direct" else "bought twice"].append(prompt)
        if request_id in unanswered and job.flavour == "direct":
            found["ordinary calls whose answer was lost"].append(prompt)
        elif failures and (billed[prompt] or failures - job.may_fail(request_id)):
            found["lost"].append(f"{prompt} ({batch.id}: {', '.join(failures)})")
        if any(text != f"Answer to: {prompt}" for kind, text in outcomes if not kind):
            found["mismatched"].append(prompt)


def _check_callbacks(job, seen, found):
    batch = job.batch
    endings = Counter(event["task_id"] for name in ("then", "catch") for event in seen[batch.id, name])
    chunks = Counter(event["task_id"] for event in seen[batch.id, "each"])
    by_task = {event["task_id"]: event["ids"] for event in seen[batch.id, "each"]}
    handled = Counter(request_id for ids in by_task.values() for request_id in ids)
    wants_chunks = any(callback.event == "each" for callback in batch.callbacks)
    if not endings or (wants_chunks and handled.keys() != job.prompts.keys()):
        states = [(callback.id, callback.state) for callback in batch.callbacks]
        found["never called back"].append(f"{batch.id} {states}")
    if len(endings) > 1 or max(handled.values(), default=0) > 1:
        found["called back under another task id"].append(batch.id)
    found["called back twice, same task id"] += [name for name, n in (endings + chunks).items() if n > 1]


def _check_signals(job, seen, found):
    batch = job.batch
    names = ("request_completed", "request_errored", "batch_finished")
    signalled = Counter(event["id"] for name in names for event in seen[batch.id, name])
    # `batch_finished` is the one with no request id.
    found["signals missing"] += [f"{batch.id} {key}" for key in (*job.prompts, None) if not signalled[key]]
    found["signals repeated"] += [key for key, times in signalled.items() for _ in range(times - 1)]
