"""The code in the manual's core pages runs."""

import re
from datetime import date, timedelta
from pathlib import Path
from typing import Literal

import pytest
from pydantic import BaseModel, Field

import aibatch_celery as aibatch
from tests.support.needs import ROOT
from tests.support.world import DAY


@pytest.mark.parametrize("page", ["requests", "cost", "large-jobs"])
def test_every_example_runs_and_every_request_in_it_is_answered(make_world, tmp_path, monkeypatch, page):
    world = make_world(prices={"openai:gpt-5-mini": {"input": 1, "output": 4}})
    monkeypatch.chdir(tmp_path)
    Path("receipt.png").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(100))

    def get_weather(city: str):
        """Today's forecast."""

    batch = world.finish(["Greet me.", "[sim:tool]"], tools=[get_weather])
    earlier_result, result = batch.results()
    scope = {name: getattr(aibatch, name) for name in aibatch.__all__} | {
        **{kind.__name__: kind for kind in (BaseModel, Field, Path, date, timedelta)},
        "aibatch": world.client,
        "app": world.app,
        "Literal": Literal,
        "pdf_bytes": b"%PDF-1.7",
        "batch": batch,
        "result": result,
        "earlier_result": earlier_result,
        "requests": ["Hello."],
    }
    made = []
    scope["Request"] = lambda *args, **kwargs: made.append(aibatch.Request(*args, **kwargs))
    for example in re.findall(r"```python\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL):
        exec(example, scope)
    if made:
        world.submit(made)
    world.run_for(DAY)
    batches = list(world.client.batches())
    assert len(batches) > 1 and {(b.status, b.counts.failed) for b in batches} == {("completed", 0)}
