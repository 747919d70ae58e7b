import json

from aibatch_celery.testing.simulator import Simulator
from tests.contrib.projects import example, run_guide, wait_for_rows

PROGRAM = """
import make_celery, shop
print(shop.create_app().test_client().post("/summaries", json={"r1": "Good"}).status_code)
"""


def test_the_examples_callback_and_receiver_reach_its_database_from_a_worker(tmp_path):
    with example("flask_app", tmp_path) as site:
        assert site.post("/titles/", data={"tickets": "I was charged twice today\nHelp"}).status_code == 302
        rows = wait_for_rows(tmp_path, "SELECT title, tokens > 0 FROM ticket WHERE title IS NOT NULL", 2)
        assert rows == [("I was charged twice", True), ("Help", True)]
        assert "<dt>Help" in site.get("/").text


def test_the_guide_makes_a_working_app(tmp_path):
    with Simulator() as sim:
        printed = run_guide(
            "flask.md",
            tmp_path,
            PROGRAM,
            FLASK_CELERY=json.dumps({"broker_url": "memory://", "task_always_eager": True}),
            FLASK_AIBATCH_PROVIDERS=json.dumps(sim.providers("openai")),
            FLASK_AIBATCH_STORE_BACKEND="memory://",
            FLASK_AIBATCH_POLL_INTERVAL="0.01",
            FLASK_AIBATCH_PRICE_TABLE="false",
        )
    assert printed.endswith("Review r1: Answer to: Good\n202\n")
