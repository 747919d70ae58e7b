"""Replies that vendors really sent."""

import httpx
import pytest
from pydantic_core import from_json, to_json

from aibatch_celery.core.errors import Outage, Refusal, Rejection
from aibatch_celery.core.provider import ProviderBatch
from aibatch_celery.providers.registry import build_provider
from tests.providers.jobs import MAX_LINE, MODELS, assert_storable, make_job, scripted
from tests.support.needs import need_recorded

# state, total, succeeded, billed, number of result files
BATCHES = {
    "anthropic/batch-canceling.json": ("running", 1, 0, None, None),
    "anthropic/batch-created-in-progress.json": ("running", 2, 0, None, None),
    "anthropic/batch-ended.json": ("completed", 2, 2, True, 1),
    "azure/batch-completed-error-file-without-failures.json": ("completed", 3, 3, True, 2),
    "azure/batch-created-validating.json": ("running", 0, 0, None, None),
    "gemini/batch-created-pending.json": ("running", 2, 0, None, None),
    "gemini/batch-running.json": ("running", 2, 0, None, None),
    "gemini/batch-succeeded-results-file.json": ("completed", 4, 4, True, 1),
    "groq/batch-completed.json": ("completed", 4, 4, True, 1),
    "mistral/batch-created-queued.json": ("running", 0, 0, None, None),
    "mistral/batch-running.json": ("running", 2, 0, None, None),
    "mistral/batch-success-inline-results.json": ("completed", 2, 2, True, 1),
    "openai/batch-cancelled-error-file-only.json": ("cancelled", 1, 0, False, 1),
    "openai/batch-cancelled-no-files.json": ("cancelled", 0, 0, False, 0),
    "openai/batch-cancelling.json": ("running", 0, 0, None, None),
    "openai/batch-completed.json": ("completed", 2, 2, True, 1),
    "openai/batch-created-validating.json": ("running", 0, 0, None, None),
    "openai/batch-expired-error-file-only.json": ("expired", 1, 0, False, 1),
    "openai/batch-expired-with-output-file.json": ("expired", 1, 0, None, 1),
    "openai/batch-in-progress.json": ("running", 2, 0, None, None),
    "xai/batch-created-empty.json": ("running", None, 0, None, None),
    "xai/batch-done.json": ("completed", 2, 2, True, None),
    "xai/batch-pending.json": ("running", 2, 0, None, None),
}
RESULTS = {
    "anthropic/batch-output-messages.jsonl": ("content", ["0", "1"]),
    "azure/batch-output-chat.jsonl": ("choices", ["task-1", "task-0", "task-2"]),
    "gemini/batch-output-embeddings.jsonl": ("embedding", ["request_1", "request_2"]),
    "gemini/batch-output-generate.jsonl": ("candidates", ["request_1", "request_2"]),
    "gemini/batch-succeeded-inline-results.json": ("candidates", ["0", "1"]),
    "groq/batch-output-chat.jsonl": ("choices", ["request-2", "request-3", "request-1"]),
    "mistral/batch-output-chat.jsonl": ("choices", list("0123456789")),
    "openai/batch-output-chat.jsonl": ("choices", ["79b70f3f-aeef-4d07-8d88-7e70eb86ed98"]),
    "openai/batch-output-embeddings.jsonl": ("data", ["0", "1"]),
    "openai/batch-output-responses.jsonl": ("output", ["0", "1"]),
    "xai/batch-results-page.json": ("choices", ["0", "1"]),
}
ERRORS = {
    "anthropic/error-400-invalid-request.json": (Rejection, "invalid_request_error", "effort level 'xhigh'"),
    "azure/error-429-rate-limit.json": (Outage, "RateLimitReached", "exceeded rate limit"),
    "gemini/error-404-model-not-found.json": (Refusal, "NOT_FOUND", "gemini-3.6-flahs is not found"),
    "groq/error-400-tool-use-failed.json": (Rejection, "tool_use_failed", "Tool choice is required"),
    "mistral/error-401-unauthorized.json": (Refusal, None, "Invalid API Key.*MISTRAL_API_KEY"),
    "openai/error-400-parameter-out-of-range.json": (Rejection, "decimal_below_min_value", "'temperature'"),
    "openai/error-400-unsupported-value.json": (Rejection, "unsupported_value", "does not support 'system'"),
    "openrouter/error-429-upstream-rate-limit.json": (Outage, "429", "Provider returned error"),
    "xai/error-400-bad-key-string-error.json": (
        Refusal,
        "invalid-argument",
        "Incorrect API key.*XAI_API_KEY",
    ),
}
UPLOADS = {
    "azure/batch-file-uploaded-pending.json": (
        "file-4c9fad0c02e841e49f2471f1a848b6db",
        ["POST", "GET", "GET"],
    ),
    "openai/batch-file-uploaded.json": ("file-5dskxx7B6SVyAyRgAHzTJ2", ["POST"]),
}
LISTING = "openai/batch-list-page.json"
NULL_REPLY = "xai/batch-add-requests-null-reply.json"
MANIFEST = "bedrock/batch-manifest.json"
BEDROCK_ERROR = "bedrock/error-400-input-too-long.json"


def recorded(name):
    return (need_recorded() / name).read_bytes()


def replaying(name, status=200):
    return scripted(name.split("/")[0], httpx.Response(status, content=recorded(name)))


def test_every_recorded_batch_and_error_file_is_covered():
    root = need_recorded()
    files = {
        f"{path.parent.name}/{path.name}" for kind in ("batch", "error") for path in root.glob(f"*/{kind}-*")
    }
    assert files == {*BATCHES, *RESULTS, *ERRORS, *UPLOADS, LISTING, NULL_REPLY, MANIFEST, BEDROCK_ERROR}


@pytest.mark.parametrize("name", BATCHES)
def test_a_recorded_batch_is_read(name, monkeypatch):
    monkeypatch.setattr("time.time", lambda: 1_786_400_000)  # The xAI batches have expired since.
    vendor, (*facts, files) = name.split("/")[0], BATCHES[name]
    provider = scripted(
        vendor, lambda _: httpx.Response(200, content=b"" if provider.sent[1:] else recorded(name))
    )
    batch = provider.retrieve("any")
    assert [batch.state, batch.total, batch.succeeded, batch.billed] == facts
    assert f'"{batch.id}"'.encode() in recorded(name)
    assert batch.created_at is None if vendor == "xai" else 1.7e9 < batch.created_at < 1.8e9
    assert build_provider(vendor, {}).route("text", batch.model or "", batch.endpoint).dialect.kind == "text"
    if files is not None:
        assert list(provider.rows(batch, MAX_LINE)) == []
        assert len(provider.sent) == 1 + files


@pytest.mark.parametrize("name", RESULTS)
def test_recorded_results_are_read(name):
    provider, (key, ids) = replaying(name), RESULTS[name]
    source = "files/f" if name.startswith("gemini") else ("f",)
    batch = ProviderBatch(id="b", state="completed", status="", source=source)
    rows = list(provider.rows(provider.retrieve("b") if "inline" in name else batch, MAX_LINE))
    assert [row.wire_id for row in rows] == ids
    for row in rows:
        assert_storable(row)
        assert row.body[key]
        assert row.failure is None


@pytest.mark.parametrize("name", ERRORS)
def test_a_recorded_error_keeps_its_code_and_message(name):
    kind, code, message = ERRORS[name]
    with pytest.raises(kind, match=message) as caught:
        replaying(name, int(name.split("-")[1])).retrieve("any")
    assert caught.value.code == code


@pytest.mark.parametrize("name", UPLOADS)
def test_an_upload_returns_once_its_file_is_processed(name):
    def reply(_):
        done = {"status": "processed"} if len(provider.sent) == 3 else {}
        return httpx.Response(200, json=from_json(recorded(name)) | done)

    provider = scripted(name.split("/")[0], reply)
    assert (provider.upload(make_job(provider)), [sent.method for sent in provider.sent]) == UPLOADS[name]


def test_a_recorded_listing_leads_to_its_next_page():
    batches, cursor = replaying(LISTING).list()
    assert [batch.upload for batch in batches] == [
        b["input_file_id"] for b in from_json(recorded(LISTING))["data"]
    ]
    assert cursor == batches[-1].id == "batch_68ffc52151448190afaff0bd92164896"


def test_a_null_reply_serves_for_a_cancel_but_is_no_batch():
    provider = replaying(NULL_REPLY)
    provider.cancel("any")
    with pytest.raises(Outage):
        provider.create(make_job(provider), "file-1")


def bedrock_at(server):
    return build_provider("bedrock", {"base_url": server.url, "s3_url": server.url})


def test_bedrocks_manifest_is_not_taken_for_a_row(serve):
    files = {
        "/bucket/out/job/manifest.json.out": to_json(from_json(recorded(MANIFEST))),
        "/bucket/out/job/input.jsonl.out": b'{"recordId":"r1","modelInput":{},"modelOutput":{"a":1}}',
    }
    keys = "".join(f"<Contents><Key>{path.removeprefix('/bucket/')}</Key></Contents>" for path in files)
    server = serve(
        lambda call: (200, {}, files.get(call.path, f"<ListBucketResult>{keys}</ListBucketResult>".encode()))
    )
    batch = ProviderBatch(id="arn:aws:bedrock:x/job", state="completed", status="", source="s3://bucket/out/")
    assert [(row.wire_id, row.body) for row in bedrock_at(server).rows(batch, MAX_LINE)] == [("r1", {"a": 1})]


def test_bedrocks_recorded_error_fails_one_request(serve):
    # Read here: a skip inside the server's thread would not reach the test.
    reply = (400, {"x-amzn-errortype": "ValidationException"}, recorded(BEDROCK_ERROR))
    server = serve(lambda _: reply)
    failure = bedrock_at(server).call(MODELS["bedrock"], "InvokeModel", b'{"a":1}', {}).failure
    assert (failure.code, failure.retryable, server.seen[0].body) == (
        "ValidationException",
        False,
        b'{"a":1}',
    )
    assert "Input Tokens Exceeded" in failure.message
