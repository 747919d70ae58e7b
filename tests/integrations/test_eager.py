"""`task_always_eager`, against the simulator and under the fake."""

import inspect
from contextlib import nullcontext

import pytest
from celery import chord

import aibatch_celery as aibatch
from aibatch_celery import testing
from aibatch_celery.testing.simulator import Simulator
from tests.integrations.project import MODEL, Project


@pytest.fixture(params=["simulator", "fake"])
def eager(request, tmp_path):
    sim = Simulator()
    settings = {
        "task_always_eager": True,
        "task_eager_propagates": True,
        "aibatch_store_backend": f"sqlite:///{tmp_path}/store.sqlite3",
        "aibatch_providers": sim.providers("openai", in_process=True),
        "aibatch_poll_interval": 0.001,
        "aibatch_poll_max_interval": 0.001,
    }
    with Project(**settings) as project, testing.fake() if request.param == "fake" else nullcontext():
        project.sim = sim
        yield project


def test_submit_runs_the_batch_and_its_callback_before_it_returns(eager):
    batch = eager.submit(["a"])
    assert (batch.status, eager.texts()) == ("completed", [{"0": "Answer to: a"}])
    assert [callback.state for callback in batch.callbacks if callback.event == "then"] == ["ran"]


@pytest.mark.parametrize("eager", ["simulator"], indirect=True)
def test_the_stack_is_as_deep_at_the_last_poll_as_at_the_first(eager, monkeypatch):
    depths = []

    def hold_for_a_while(request):
        if "/batches/" in request.url.path:
            depths.append(len(inspect.stack(0)))
            eager.sim.duration = 0 if len(depths) == 25 else float("inf")
        return handle(request)

    handle, eager.sim.duration = eager.sim.transport.handle_request, float("inf")
    monkeypatch.setattr(eager.sim.transport, "handle_request", hold_for_a_while)
    assert eager.submit(["a"]).status == "completed"
    assert (len(depths), len(set(depths))) == (25, 1)


def test_batches_that_callbacks_submit_run_in_turn_and_not_by_recursion(eager):
    depths = []

    @eager.task
    def again(batch_id):
        depths.append(len(inspect.stack(0)))
        if len(depths) < 6:
            aibatch.submit([f"Round {len(depths)}"], model=MODEL).then(again.s())

    aibatch.submit(["Start"], model=MODEL, then=again.s())
    assert (len(depths), len(set(depths))) == (6, 1)


def test_steps_and_canvas_callbacks_run_inside_a_task(eager):
    @eager.task
    def save_all(batch_ids):
        for batch_id in batch_ids:
            eager.save(batch_id)

    @eager.task
    def start():
        chord([aibatch.step([prompt], model=MODEL) for prompt in "ab"], save_all.s()).delay()
        aibatch.submit(["c"], model=MODEL).then(eager.save.s() | eager.save.s())

    start.delay()
    assert eager.texts() == [{"0": f"Answer to: {prompt}"} for prompt in "abcc"]


def test_a_callbacks_exception_propagates_as_celery_was_told(eager):
    @eager.task
    def broken(batch_id):
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        aibatch.submit(["a"], model=MODEL).then(broken.s())
    assert eager.submit(["b"]).status == "completed"
