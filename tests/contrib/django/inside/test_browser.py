"""The admin in Chromium. With SCREENSHOTS=docs/images, it also redraws the pictures of the guide."""

import os

import pytest
from django.contrib.auth.models import User
from django.contrib.staticfiles.handlers import StaticFilesHandler
from django.test import Client
from django.test.testcases import LiveServerThread
from playwright.sync_api import expect, sync_playwright

from aibatch_celery.testing.simulator import Answer
from tests.support.needs import need_program
from tests.support.world import HOUR, prompts

HTML = '"><img src=x onerror=alert(1)>'
FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
FLAGS += ["--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def page():
    client = Client()
    client.force_login(User.objects.create(username="admin", is_staff=True, is_superuser=True))
    server = LiveServerThread("localhost", StaticFilesHandler)
    server.daemon = True
    server.start()
    server.is_ready.wait()
    url = f"http://localhost:{server.port}"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=need_program("chromium"), args=FLAGS)
        context = browser.new_context(base_url=url, viewport={"width": 1520, "height": 560})
        context.add_cookies([{"name": "sessionid", "value": client.cookies["sessionid"].value, "url": url}])
        yield context.new_page()
    server.terminate()


def photograph(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png", full_page=True)


def test_staff_see_progress_cost_and_failures_and_can_cancel_and_resume(page, make_world):
    price = {"input": 0.25, "output": 2, "batch_discount": 0.5}
    world = make_world("memory://", prices={"openai:gpt-5-mini": price})
    failing = {"4711": "[sim:refuse] a", "4712": "[sim:reject] b"}
    finished = world.finish(prompts(118) | failing, tags=["triage"], key="triage-monday")
    world.sim.inject("retrieve", 401, times=None)
    given_up = world.finish(prompts(12), "anthropic:claude-haiku-4-5", tags=["summaries"])
    world.sim.clear_faults()
    world.sim.duration = 4 * HOUR
    running = world.submit(prompts(200), tags=["triage"])
    world.run_for(2 * HOUR)

    page.goto("/admin/")
    page.get_by_role("link", name="Batches", exact=True).click()
    rows = [
        row.locator("th, td").all_inner_texts()[:5] for row in page.locator("#result_list tbody tr").all()
    ]
    assert [[cell.strip() for cell in row] for row in rows] == [
        [running.id, "Running", f"{running.refresh().counts.done} of 200", "0", "-"],
        [given_up.id, "Given up", "0 of 12", "0", "-"],
        [finished.id, "Completed", "120 of 120", "2", f"${finished.cost:.4f}"],
    ]
    photograph(page, "admin-list")
    page.get_by_role("link", name="Completed").click()
    expect(page.locator("#result_list tbody tr")).to_have_count(1)
    page.get_by_role("link", name=finished.id).click()
    expect(page.locator("#failures td:nth-child(-n+2)")).to_have_text(["4711", "refused", "4712", "errored"])
    photograph(page, "admin-detail")

    page.goto(f"/admin/aibatch/batch/{given_up.id}/")
    page.get_by_role("button", name="Resume").click()
    expect(page.locator(".messagelist .success")).to_contain_text("was resumed")
    page.goto(f"/admin/aibatch/batch/{running.id}/")
    page.get_by_role("link", name="Cancel batch").click()
    page.get_by_role("button", name="Yes").click()
    expect(page.locator(".batch-status")).to_have_text("Cancelling")
    world.run()
    assert (given_up.refresh().status, running.refresh().status) == ("completed", "cancelled")


def test_html_in_ids_tags_keys_and_vendors_messages_stays_text(page, make_world):
    world = make_world("memory://")
    world.sim.respond = lambda prompt: Answer(status=400, message=HTML) if prompt.text == "bad" else None
    partly_failed = world.finish({HTML: "bad", "fine": "good"}, tags=[HTML], key=HTML)
    world.sim.inject("create", 400, message=HTML)
    refused = world.finish(prompts(1))

    def assert_shown(*selectors):
        for selector in selectors:
            expect(page.locator(selector).first).to_contain_text(HTML)
        assert page.locator("img[src=x]").count() == 0

    page.goto("/admin/aibatch/batch/")
    page.get_by_role("link", name=HTML).click()
    assert_shown("#result_list", "#changelist-filter")
    page.goto(f"/admin/aibatch/batch/{partly_failed.id}/")
    assert_shown("#failures td:first-child", "#failures td:last-child", ".batch-facts")
    page.goto(f"/admin/aibatch/batch/{refused.id}/")
    assert_shown(".errornote", "#parts")
    page.goto(f"/admin/aibatch/batch/{HTML}/")
    assert_shown(".messagelist")
