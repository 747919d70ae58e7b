"""The callback of a batched agent. Only workers import it."""

import aibatch_celery as aibatch
from aibatch_celery.contrib.pydantic_ai import output
from tests.integrations.agents import triage_agent
from tests.integrations.canvas_tasks import note
from tests.support.app import app


@app.task(name="read_outputs", bind=True, shared=False)
def read_outputs(task, batch_id, model):
    note("outputs", task, outputs=[output(triage_agent(model), r) for r in aibatch.find(batch_id).results()])
