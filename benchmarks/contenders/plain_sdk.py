"""Plain SDK code in the manner of the vendors' guides. It stores nothing and survives nothing."""

import json
import sys
import time

from benchmarks import workload
from benchmarks.meter import contend
from benchmarks.workload import MAX_TOKENS, MODELS, POLL_SECONDS, SYSTEM, Checker, Triage

if sys.argv[1] == "openai":
    import openai
    from openai.lib._pydantic import to_strict_json_schema
else:
    import anthropic


def on_openai(count, checker):
    client = openai.OpenAI()
    form = {"type": "json_schema", "name": "Triage", "schema": to_strict_json_schema(Triage), "strict": True}
    shared = {"model": MODELS["openai"], "instructions": SYSTEM, "max_output_tokens": MAX_TOKENS}
    lines = [
        json.dumps(
            {
                "custom_id": str(number),
                "method": "POST",
                "url": "/v1/responses",
                "body": {**shared, "input": workload.prompt(number), "text": {"format": form}},
            }
        )
        for number in range(count)
    ]
    file = client.files.create(file=("batch.jsonl", "\n".join(lines).encode()), purpose="batch")
    del lines
    batch = client.batches.create(input_file_id=file.id, endpoint="/v1/responses", completion_window="24h")
    while (batch := client.batches.retrieve(batch.id)).status != "completed":
        time.sleep(POLL_SECONDS)
    with client.files.with_streaming_response.content(batch.output_file_id) as download:
        for line in download.iter_lines():
            row = json.loads(line)
            body = row["response"]["body"]
            message = next(item for item in body["output"] if item["type"] == "message")
            output = Triage.model_validate_json(message["content"][0]["text"])
            checker.see(row["custom_id"], output, body["usage"]["output_tokens"])


def on_anthropic(count, checker):
    client = anthropic.Anthropic()
    form = {"type": "json_schema", "schema": anthropic.transform_schema(Triage)}
    shared = {"model": MODELS["anthropic"], "system": SYSTEM, "max_tokens": MAX_TOKENS}
    batch = client.messages.batches.create(
        requests=[
            {
                "custom_id": str(number),
                "params": {
                    **shared,
                    "messages": [{"role": "user", "content": workload.prompt(number)}],
                    "output_config": {"format": form},
                },
            }
            for number in range(count)
        ]
    )
    while client.messages.batches.retrieve(batch.id).processing_status != "ended":
        time.sleep(POLL_SECONDS)
    for row in client.messages.batches.results(batch.id):
        message = row.result.message
        checker.see(
            row.custom_id, Triage.model_validate_json(message.content[0].text), message.usage.output_tokens
        )


def run(vendor, count):
    checker = Checker()
    {"openai": on_openai, "anthropic": on_anthropic}[vendor](count, checker)
    return checker.right


contend(run)
