"""pydantic-ai's `model_request_batch`, its direct way to send a list of requests as a batch."""

import asyncio
from datetime import timedelta

from pydantic_ai import ModelRequest
from pydantic_ai.direct import model_request_batch
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.models.batch import BatchRequest
from pydantic_ai.output import OutputObjectDefinition

from benchmarks import workload
from benchmarks.meter import contend
from benchmarks.workload import MAX_TOKENS, MODELS, POLL_SECONDS, SYSTEM, Checker, Triage


async def run(vendor, count):
    output = OutputObjectDefinition(json_schema=Triage.model_json_schema(), name="Triage", strict=True)
    parameters = ModelRequestParameters(output_mode="native", output_object=output)
    settings = {"max_tokens": MAX_TOKENS}
    requests = [
        BatchRequest(
            custom_id=str(number),
            messages=[ModelRequest.user_text_prompt(workload.prompt(number), instructions=SYSTEM)],
            model_settings=settings,
            model_request_parameters=parameters,
        )
        for number in range(count)
    ]
    responses = await model_request_batch(
        f"{vendor}:{MODELS[vendor]}", requests, poll_interval=timedelta(seconds=POLL_SECONDS)
    )
    checker = Checker()
    for request, response in zip(requests, responses, strict=True):
        checker.see(
            request.custom_id, Triage.model_validate_json(response.text), response.usage.output_tokens
        )
    return checker.right


contend(lambda vendor, count: asyncio.run(run(vendor, count)))
