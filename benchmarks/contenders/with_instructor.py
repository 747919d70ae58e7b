"""instructor's `BatchProcessor`, with the requests in memory. Its results carry no usage."""

import time

from instructor.batch import BatchProcessor, filter_successful

from benchmarks import workload
from benchmarks.meter import contend
from benchmarks.workload import MAX_TOKENS, MODELS, POLL_SECONDS, SYSTEM, Checker, Triage


def run(vendor, count):
    processor = BatchProcessor(f"{vendor}/{MODELS[vendor]}", Triage)
    system = {"role": "system", "content": SYSTEM}
    buffer = processor.create_batch_from_messages(
        [[system, {"role": "user", "content": workload.prompt(number)}] for number in range(count)],
        max_tokens=MAX_TOKENS,
        temperature=None,
        custom_ids=[str(number) for number in range(count)],
    )
    with buffer:
        batch_id = processor.submit_batch(buffer)
    while processor.get_batch_status(batch_id)["status"] not in ("completed", "ended"):
        time.sleep(POLL_SECONDS)
    checker = Checker()
    for row in filter_successful(processor.retrieve_results(batch_id)):
        checker.see(row.custom_id, row.result)
    return checker.right


contend(run)
