"""The chaos run's audit sees each kind of fault, so that its zeros mean something."""

import json

from tests.chaos.audit import FAULTS, audit
from tests.chaos.run import Plan, chaos


def test_a_small_run_passes_and_faults_planted_afterwards_are_counted(tmp_path):
    with chaos("redis", Plan(batches=3, kills=1, pauses=0, restarts=0, seconds=100), tmp_path) as run:
        assert audit(run).passed, str(audit(run))
        run.cluster.close()
        first, second, _ = (job.batch for job in run.jobs)

        events = [e for e in run.cluster.events() if (e["batch"], e["event"]) != (second.id, "then")]
        events = [e for e in events if (e["batch"], e["event"]) != (second.id, "batch_finished")]
        then = next(e for e in events if (e["batch"], e["event"]) == (first.id, "then"))
        then["rows"][0][2] = then["rows"][1][2]
        then["rows"][2][1] = "missing"
        events.append({**then, "task_id": "another"})
        (tmp_path / "events.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
        bought = next(batch for batch in run.sim.batches() if batch.completions and not batch.foreign)
        row = next(row for row in bought.rows if row.completion.ok)
        bought.completions.append(run.sim.run(row, batched=True))
        run.sim.cancel(run.sim.foreign_batch("openai", 1))
        run.done["kills"] -= 1

        report = audit(run)
        assert {fault: len(report.found[fault]) for fault in FAULTS} == dict.fromkeys(FAULTS, 1)
        assert report.cost < report.billed and not report.passed
