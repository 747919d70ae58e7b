import json
import re
from collections import Counter

import pytest

from aibatch_celery.testing.simulator import Answer
from tests.simulator.drivers import DRIVERS, chat, drive

every_vendor = pytest.mark.parametrize("vendor", DRIVERS)
TEXTS = [f"t{n}" for n in range(10)]


def answered(results):
    return re.findall(r"Answer to: (t\d)", results)


@every_vendor
def test_every_request_is_answered_and_billed_once_out_of_order(sim, vendor):
    driver = drive(sim, vendor)
    answers = answered(driver.results(driver.create(TEXTS)))
    assert sorted(answers) == TEXTS != answers
    assert sim.billed == Counter(TEXTS)
    (batch,) = sim.batches(vendor)
    assert (batch.status, batch.custom_ids) == ("completed", [f"r{n}" for n in range(10)])


@every_vendor
def test_requests_are_billed_as_time_passes_though_nobody_polls(sim, clock, vendor):
    sim.duration = 100
    drive(sim, vendor).create(TEXTS)
    assert not sim.billed
    clock.now += 30
    assert sim.billed.total() == 3
    clock.now += 70
    assert sim.billed == Counter(TEXTS)


@every_vendor
def test_cancelling_bills_what_ran_and_keeps_it_only_where_the_vendor_does(sim, clock, vendor):
    sim.duration = 100
    driver = drive(sim, vendor)
    id = driver.create(TEXTS)
    clock.now += 40
    assert driver.cancel(id).is_success
    clock.now += 1000
    assert (sim.billed.total(), sim.batches()[0].status) == (4, "cancelled")
    kept = [] if vendor in ("groq", "mistral", "openrouter", "gemini") else sorted(sim.billed)
    assert sorted(answered(driver.results(id))) == kept


@every_vendor
def test_an_expired_batch_returns_exactly_what_it_billed(sim, vendor):
    driver = drive(sim, vendor)
    answers = answered(driver.results(driver.create(["t0", "[sim:expire]", "t1"])))
    assert sim.batches()[0].status == "expired"
    assert sorted(answers) == sorted(sim.billed)
    assert len(answers) == (0 if vendor in ("openrouter", "gemini", "xai") else 2)


@every_vendor
def test_failed_and_missing_requests_are_not_billed(sim, vendor):
    driver = drive(sim, vendor)
    results = driver.results(driver.create(["t0", "[sim:reject]", "[sim:error]", "[sim:missing]"]))
    assert "rejected this request" in results and "failed this request" in results
    assert sorted(re.findall(r'"(r\d)"', results)) == ["r0", "r1", "r2"]
    assert sim.billed == {"t0": 1}


@pytest.mark.parametrize(
    ("vendor", "naming"),
    [
        ("openai", '"line": 2'),
        ("azure", '"line": 2'),
        ("groq", '"line": 2'),
        ("anthropic", "requests.1.params"),
        ("openrouter", "custom_id 'r1'"),
        ("gateway", "Request 'r1'"),
        ("xai", "Line 2"),
        ("gemini", "Line 2"),
        ("bedrock", "Line 2"),
        ("mistral", '"FAILED"'),
    ],
)
def test_an_invalid_request_fails_its_whole_batch_unbilled(sim, vendor, naming):
    driver = drive(sim, vendor)
    reply = driver.send(["t0", "[sim:invalid]"])
    said = json.dumps(driver.retrieve(reply.json()[driver.id_field])) if reply.is_success else reply.text
    assert naming in said
    assert not sim.billed


@every_vendor
def test_a_foreign_batch_can_be_read_like_any_other(sim, vendor):
    batch = sim.foreign_batch(vendor, 3)
    assert drive(sim, vendor).retrieve(batch.id)
    assert (batch.foreign, batch.status, sim.billed.total()) == (True, "completed", 3)


@every_vendor
def test_the_next_batch_can_be_made_to_fail_with_a_message(sim, vendor):
    sim.end_next("failed", vendor=vendor, message="Out of luck.")
    driver = drive(sim, vendor)
    assert "Out of luck." in driver.run(driver.body("t0"))
    assert "Answer to: t1" in driver.run(driver.body("t1"))
    assert sim.billed == {"t1": 1}


def test_a_broken_line_is_billed_and_spoils_no_other(sim):
    driver = drive(sim, "openai")
    lines = driver.results(driver.create(["t0", "[sim:broken]"])).splitlines()
    broken, whole = sorted(lines, key=lambda line: '"r0"' in line)
    assert json.loads(whole)["custom_id"] == "r0"
    with pytest.raises(json.JSONDecodeError):
        json.loads(broken)
    assert sim.billed.total() == 2


def test_error_once_succeeds_on_the_second_attempt(sim):
    driver = drive(sim, "openai")
    assert ["Answer to" in driver.run(chat("[sim:error-once]")) for _ in range(2)] == [False, True]


def test_an_unknown_status_shows_for_a_while(sim):
    sim.end_next("pondering")
    driver = drive(sim, "openai")
    id = driver.create(TEXTS)
    assert [driver.status(id) for _ in range(3)] == ["pondering", "pondering", "completed"]


def test_an_ending_can_come_after_some_requests(sim):
    sim.end_next("expired", done=1)
    driver = drive(sim, "openai")
    results = driver.results(driver.create(TEXTS))
    assert (len(answered(results)), results.count("batch_expired")) == (1, 9)


def test_setting_the_duration_releases_running_batches(sim):
    sim.duration = float("inf")
    driver = drive(sim, "openai")
    id = driver.create(TEXTS)
    assert driver.status(id) == "in_progress"
    sim.duration = 0
    assert driver.status(id) == "completed"


def test_progress_shows_at_openai_but_not_at_anthropic(sim, clock):
    sim.duration = lambda batch: 10 * batch.size
    openai, anthropic = drive(sim, "openai"), drive(sim, "anthropic")
    first, second = openai.create(TEXTS), anthropic.create(TEXTS)
    clock.now += 50
    assert openai.retrieve(first)["request_counts"]["completed"] == 5
    assert anthropic.retrieve(second)["request_counts"]["processing"] == 10


def test_skew_moves_the_vendors_timestamps(sim, clock):
    sim.skew = -600
    assert drive(sim, "openai").send(TEXTS).json()["created_at"] == clock.now - 600


@pytest.mark.parametrize(
    ("vendor", "status", "words"),
    [
        ("openai", 200, "token_limit_exceeded"),
        ("azure", 400, "token_limit_exceeded"),
        ("anthropic", 429, "rate_limit_error"),
        ("gemini", 429, "RESOURCE_EXHAUSTED"),
        ("openrouter", 429, "Limit: 15"),
        ("bedrock", 400, "ServiceQuotaExceededException"),
    ],
)
def test_a_quota_refuses_in_the_vendors_own_way_until_there_is_room(sim, clock, vendor, status, words):
    sim.duration = 10
    sim.quota(vendor, tokens=15)
    driver = drive(sim, vendor)
    driver.create(TEXTS)
    reply = driver.send(TEXTS)
    said = (
        json.dumps(driver.retrieve(reply.json()["id"]))
        if reply.is_success
        else f"{reply.text}{reply.headers}"
    )
    assert reply.status_code == status and words in said
    clock.now += 10
    driver.create(TEXTS)
    clock.now += 10
    assert sim.billed == Counter(TEXTS * 2)


@pytest.mark.parametrize("limit", [{"batches": 1}, {"requests": 19}])
def test_batches_and_requests_in_flight_can_be_limited(sim, limit):
    sim.duration = 10
    sim.quota("anthropic", **limit)
    assert [drive(sim, "anthropic").send(TEXTS).status_code for _ in range(2)] == [200, 429]


def test_xai_charges_what_it_charged_for_a_recorded_row(sim):
    sim.respond = lambda _: Answer(
        input_tokens=204, cache_read_tokens=192, output_tokens=83, reasoning_tokens=82
    )
    said = drive(sim, "xai").run(chat("t0"))
    assert '"cost_in_usd_ticks":2087200' in said and '"completion_tokens":1,' in said
    assert sim.billed_usage == [("xai", "m", True, 204, 83, 192, 0, 82)]


def test_openrouter_charges_its_catalogs_batch_price(sim):
    sim.respond = lambda _: Answer(input_tokens=1000, output_tokens=100)
    driver = drive(sim, "openrouter")
    prices = {row["id"]: row["pricing"] for row in driver.http.get("models").json()["data"]}[
        "openai/gpt-5-mini:batch"
    ]
    expected = 1000 * float(prices["prompt"]) + 100 * float(prices["completion"])
    assert driver.retrieve(driver.create(["t0"]))["usage"]["cost"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("vendor", "path", "items", "parameter", "token"),
    [
        ("openai", "batches", "data", "after", lambda page: page["has_more"] and page["last_id"]),
        ("groq", "batches", "data", "cursor", lambda page: page.get("paging", {}).get("next_cursor")),
        ("xai", "batches", "batches", "pagination_token", lambda page: page["pagination_token"]),
        ("gemini", "batches", "operations", "pageToken", lambda page: page.get("nextPageToken")),
        (
            "bedrock",
            "model-invocation-jobs",
            "invocationJobSummaries",
            "nextToken",
            lambda p: p.get("nextToken"),
        ),
    ],
)
def test_listings_come_in_pages_newest_first(sim, vendor, path, items, parameter, token):
    sim.page_size = 2
    driver = drive(sim, vendor)
    ids = [driver.create(["t0"]) for _ in range(5)]
    pages = [driver.http.get(path).json()]
    while token(pages[-1]):
        pages.append(driver.http.get(path, params={parameter: token(pages[-1])}).json())
    assert [batch[driver.id_field] for page in pages for batch in page[items]] == ids[::-1]
    assert len(pages) == 3


@pytest.mark.parametrize("vendor", ["xai", "openrouter"])
def test_generated_images_are_links_that_need_no_key(sim, vendor):
    driver = drive(sim, vendor)
    said = driver.run({"model": "m", "prompt": "a cat"}, endpoint="/v1/images/generations")
    driver.http.headers.clear()
    assert driver.http.get(re.search(r"http://[^\"]+\.png", said)[0]).content.startswith(b"\x89PNG")


def test_xai_takes_requests_added_to_an_empty_batch(sim):
    driver = drive(sim, "xai")
    id = driver.http.post("batches", json={"name": "n"}).json()["batch_id"]
    request = {"batch_request_id": "a", "batch_request": {"responses": {"model": "m", "input": "t0"}}}
    assert driver.http.post(f"batches/{id}/requests", json={"batch_requests": [request]}).json() is None
    assert "chat_get_completion" in driver.results(id) and answered(driver.results(id)) == ["t0"]


@pytest.mark.parametrize(
    ("vendor", "path", "body"),
    [
        ("ollama", "/v1/chat/completions", chat("t0")),
        ("deepseek", "/chat/completions", chat("t0")),
        ("xai", "/v1/responses", {"model": "m", "input": "t0"}),
        (
            "gateway",
            "/v4/ai/language-model",
            {"prompt": [{"role": "user", "content": [{"type": "text", "text": "t0"}]}]},
        ),
        ("bedrock", "/model/meta.llama3/invoke", {"prompt": "t0"}),
        ("bedrock", "/model/amazon.titan-text-lite/invoke", {"inputText": "t0"}),
    ],
)
def test_ordinary_calls_are_answered_and_billed_at_once(sim, vendor, path, body):
    http = drive(sim, "openai").http
    reply = http.post(f"{sim.url}/{vendor}{path}", json=body, headers={"ai-language-model-id": "acme/m"})
    assert answered(reply.text) == ["t0"]
    assert [(charge.vendor, charge.batch) for charge in sim.billed_usage] == [(vendor, False)]
