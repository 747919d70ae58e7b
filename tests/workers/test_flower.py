"""Flower in a real browser. `SCREENSHOTS=docs/images` also retakes the pictures in the docs."""

import os
import re
from contextlib import suppress

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from aibatch_celery import Request
from aibatch_celery.testing.simulator import Simulator
from tests.support.cluster import Cluster, until
from tests.support.needs import free_port, need_program

FOREVER = float("inf")
COLUMNS = "name,uuid,state,kwargs"
MARKUP = "<img src=x id=injected><script>document.title='injected'</script>"
OFFLINE = "--disable-gpu --disable-quic --no-first-run --disable-background-networking"
OFFLINE += " --disable-component-update --disable-sync"


class Flower:
    def __init__(self, cluster, page, url):
        self.cluster, self.page, self.url = cluster, page, url

    def start_worker(self):
        return self.cluster.start_worker("-E", pool="prefork")

    def tasks(self):
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/api/tasks", trust_env=False).json()

    def wait_for(self, task_id, state, text=""):
        def shown():
            task = (self.tasks() or {}).get(task_id, {})
            return task.get("state") == state and text in str(task.get("kwargs"))

        until(shown, 30, f"{task_id} to be {state} with {text!r}")

    def open(self, path):
        self.page.goto(self.url + path)
        return self.page.locator("body")

    def rows(self, batch):
        self.open("/tasks")
        return self.page.locator("#tasks-table tbody tr", has_text="poll_batch").filter(has_text=batch.id)

    def photograph(self, name):
        if folder := os.environ.get("SCREENSHOTS"):
            self.page.screenshot(path=f"{folder}/{name}.png")


@pytest.fixture(scope="module")
def flower(tmp_path_factory):
    chromium, port, folder = need_program("chromium"), free_port(), tmp_path_factory.mktemp("flower")
    with (
        Simulator() as sim,
        Cluster(folder, sim, broker="redis", aibatch_max_countdown=1, aibatch_lease_seconds=10) as cluster,
        sync_playwright() as playwright,
    ):
        cluster.config["aibatch_providers"]["openai"] |= {
            "api_key": "sim-hunter2",
            "headers": {"x-a": "hunter2"},
        }
        options = ["--address=127.0.0.1", f"--port={port}", f"--tasks_columns={COLUMNS}"]
        environment = {"FLOWER_UNAUTHENTICATED_API": "true"}
        server = cluster.celery("flower", *options, log=folder / "flower.log", env=environment)
        try:
            browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE.split())
            page = browser.new_page(viewport={"width": 1200, "height": 590})
            expect.set_options(timeout=30_000)
            flower = Flower(cluster, page, f"http://127.0.0.1:{port}")
            flower.start_worker()
            # Events are not kept for a monitor that has yet to subscribe.
            until(lambda: flower.tasks() is not None and cluster.task("echo").delay() and flower.tasks())
            yield flower
            print(cluster.log())
        finally:
            cluster.kill(server)


def test_a_batch_is_one_row_with_its_progress_from_start_to_end(flower):
    cluster = flower.cluster
    cluster.sim.duration = FOREVER
    batch = cluster.submit([f"private ticket {number}" for number in range(200)])
    until(lambda: flower.tasks().get(batch.task_id, {}).get("retries", 0) >= 2)
    # Past max_countdown no message is under way.
    batch.every(3600)
    until(lambda: batch.refresh().parts[0].status == "in_progress")
    for number, done in enumerate((50, 120)):
        (remote,) = cluster.sim.batches("openai")
        cluster.sim.skew += 10_000 * done / 200 - (cluster.sim.now() - remote.created_at) + 1
        cluster.sim.duration = 10_000
        cluster.client.poll_now("openai", remote.id, f"event {number}")
        flower.wait_for(batch.task_id, "RETRY", f"{done} of 200")
    progress = r"openai: in_progress, 120 of 200 done, next poll \d{4}-\d\d-\d\d \d\d:\d\d:\d\d UTC"
    expect(flower.rows(batch)).to_have_text([re.compile(f"RETRY.*{progress}")])

    details = flower.open(f"/task/{batch.task_id}")
    expect(details).to_contain_text(re.compile(progress))
    expect(flower.page.get_by_role("button", name="Revoke")).to_be_visible()
    flower.photograph("flower-task")

    cluster.sim.duration = 0
    batch.every(0.1)
    flower.wait_for(batch.task_id, "SUCCESS", "completed")
    expect(flower.rows(batch)).to_have_text([re.compile("SUCCESS.*openai: completed, 200 of 200 done")])
    assert "next poll" not in flower.rows(batch).inner_text()
    names = {task["name"] for task in flower.tasks().values()}
    assert names - {"echo", "save", "alert"} == {"aibatch_celery.poll_batch"}


def test_a_failure_shows_its_cause_as_text_and_no_page_shows_a_prompt_or_key(flower):
    cluster = flower.cluster
    cluster.sim.duration = 0
    cluster.sim.end_next("failed", code="billing_hard_limit_reached", message=f"Limit reached. {MARKUP}")
    batch = cluster.submit([Request(id=MARKUP, prompt=f"private {MARKUP}")])
    (catch,) = cluster.wait_for("catch", batch)
    flower.wait_for(batch.task_id, "FAILURE")
    flower.wait_for(catch["task_id"], "SUCCESS")
    worker = f"w{len(cluster.workers) - 1}@{cluster.name}"
    httpx.get(f"{flower.url}/api/workers?refresh=1", trust_env=False, timeout=30)
    pages = {
        f"/task/{batch.task_id}": f"Limit reached. {MARKUP}"[:30],
        f"/task/{catch['task_id']}": "BatchFailed",
        f"/worker/{worker}": "aibatch_providers",
        "/tasks": "FAILURE",
    }
    for path, landmark in pages.items():
        expect(flower.open(path)).to_contain_text(landmark)
        assert flower.page.locator("#injected").count() == 0 and flower.page.title() != "injected"
        assert not re.search("hunter2|private", flower.page.content()), path
    assert not re.search("hunter2|private", str(flower.tasks()))


def test_revoke_cancels_for_good_and_keeps_what_was_paid_for(flower):
    cluster, sim = flower.cluster, flower.cluster.sim
    sim.duration = FOREVER
    # A cancelled batch keeps its results at Anthropic, and none at Mistral.
    models = {"anthropic": "claude-haiku-4-5", "mistral": "mistral-small-latest"}
    stopped, spared = (
        cluster.submit([f"{vendor} {n}" for n in range(40)], f"{vendor}:{model}", every=3600)
        for vendor, model in models.items()
    )
    revoked_ids = [stopped.task_id, spared.task_id]
    for task_id in revoked_ids:
        flower.wait_for(task_id, "RETRY")
    if os.environ.get("SCREENSHOTS"):
        flower.open("/tasks?name=aibatch_celery.poll_batch")
        expect(flower.page.locator("#tasks-table")).to_contain_text("mistral")
        flower.photograph("flower-tasks")
    sim.skew += 5_000
    sim.duration = 20_000
    sim.inject("retrieve", 503, times=None, message="Cannot read 'private ticket 1'.")
    for task_id in revoked_ids:
        flower.open(f"/task/{task_id}")
        flower.page.get_by_role("button", name="Revoke").click()
        flower.wait_for(task_id, "REVOKED")
    assert [batch.refresh().status for batch in (stopped, spared)] == ["cancelling"] * 2
    for batch in (stopped, spared):
        flower.wait_for(batch.task_id, "RETRY", "(delayed)")
    assert "private" not in str(flower.tasks()) + cluster.log()

    # The vendors have heard nothing yet, and the worker's memory of the revokes goes with it.
    cluster.kill(cluster.workers[-1])
    sim.clear_faults()
    flower.start_worker()
    for batch in (stopped, spared):
        (part,) = batch.every(0.1, max=0.2).parts
        cluster.client.poll_now(part.provider, part.provider_batch_id, "event")
    (then,) = cluster.wait_for("then", stopped)
    kinds = [row[1] for row in then["rows"]]
    assert (kinds.count(None), kinds.count("cancelled")) == (10, 30)
    flower.wait_for(stopped.refresh().task_id, "SUCCESS", "cancelled")

    until(lambda: spared.refresh().warnings)
    sim.duration = 0
    assert cluster.delivered(spared) == [f"Answer to: mistral {n}" for n in range(40)]
    assert [sim.batches(vendor)[0].cancelled for vendor in models] == [True, False]
    assert [flower.tasks()[task_id]["state"] for task_id in revoked_ids] == ["REVOKED"] * 2
