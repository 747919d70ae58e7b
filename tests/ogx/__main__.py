"""Runs batches on a real worker against OGX, a batch server that others wrote. `make ogx`."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from aibatch_celery.testing.contract_rig import Rig
from tests.ogx.server import MODEL, VERSION, install, serving
from tests.support.models import Decision


def check(claim, found, expected):
    if found != expected:
        sys.exit(f"FAILED: {claim}\n  found    {found!r}\n  expected {expected!r}")
    print(f"ok: {claim}")


def run_batches(rig):
    asked = {f"ticket {number}": f"Ticket {number}: où est mon colis?" for number in range(50)}
    batch = rig.submit({**asked, "bad": "[sim:reject]"}, model=f"ogx:{MODEL}", output=Decision)
    check("the run ends in `then`, once", rig.callbacks(batch), ["then"])
    check("51 requests go as two batches", [part.status for part in batch.parts], ["completed"] * 2)
    results = batch.results()
    check(
        "50 validated answers are each on their own request",
        [(result.id, type(result.output), result.output.summary) for result in results.successful()],
        [(id, Decision, prompt) for id, prompt in asked.items()],
    )
    check(
        "the rejected request fails alone, with the model server's reason",
        [(r.id, r.error.kind, "rejected this request" in r.error.message) for r in results.failed()],
        [("bad", "errored", True)],
    )
    check("each answer was bought once", rig.sim.billed, dict.fromkeys(asked.values(), 1))
    check(
        "usage is what the model server counted",
        batch.usage.output_tokens,
        sum(charge.output_tokens for charge in rig.sim.billed_usage),
    )

    ids = [part.provider_batch_id for part in batch.parts]
    listed = rig.client.provider_batches("ogx").batches
    check(
        "the listing shows both batches with the marks that find them after a lost create",
        {remote.id for remote in listed if remote.token and remote.upload},
        set(ids),
    )
    check("adopting one of them gives the batch that owns it", rig.client.adopt("ogx", ids[0]), batch)


def main():
    program = install()
    rig = Rig()
    try:
        with (
            TemporaryDirectory() as folder,
            serving(program, Path(folder), f"{rig.url}/openai-compatible/v1") as url,
        ):
            rig.start_worker({"ogx": {"type": "openai-compatible", "base_url": url, "max_requests": 30}}, [])
            run_batches(rig)
    except BaseException:
        print(rig.log(), file=sys.stderr)
        raise
    finally:
        rig.close()
    print(f"Passed against OGX {VERSION}.")


main()
