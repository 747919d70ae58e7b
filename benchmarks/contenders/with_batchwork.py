"""batchwork-ai's `Batchwork.batch`. It has no structured output, so the schema goes as a forced tool."""

import asyncio

from batchwork import BatchDefaults, BatchRequest, Batchwork, FunctionTool, NamedToolChoice

from benchmarks import workload
from benchmarks.meter import contend
from benchmarks.workload import MAX_TOKENS, MODELS, POLL_SECONDS, SYSTEM, Checker, Triage


def output_in(vendor, body):
    if vendor == "anthropic":
        return Triage.model_validate(body["content"][0]["input"])
    return Triage.model_validate_json(body["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"])


async def run(vendor, count):
    defaults = BatchDefaults(
        system=SYSTEM,
        max_output_tokens=MAX_TOKENS,
        tools=[FunctionTool(name="Triage", input_schema=Triage.model_json_schema())],
        tool_choice=NamedToolChoice(tool_name="Triage"),
    )
    checker = Checker()
    async with Batchwork() as client:
        job = await client.batch(
            model=f"{vendor}/{MODELS[vendor]}",
            requests=[BatchRequest(custom_id=str(n), prompt=workload.prompt(n)) for n in range(count)],
            defaults=defaults,
        )
        await job.wait(poll_interval=POLL_SECONDS)
        async for row in job.results():
            checker.see(row.custom_id, output_in(vendor, row.response), row.usage.output_tokens)
    return checker.right


contend(lambda vendor, count: asyncio.run(run(vendor, count)))
