from urllib.parse import urlsplit

from werkzeug.test import Client

from aibatch_celery import api
from tests.contrib.projects import guide_files
from tests.contrib.webhooks.served import MODELS
from tests.support.world import World, prompts


def test_the_guides_settings_and_wsgi_app_bring_then_for_each_vendor(monkeypatch):
    for variable in ("OPENAI_WEBHOOK_SECRET", "GEMINI_WEBHOOK_SECRET", "OPENROUTER_HOOK_SECRET"):
        monkeypatch.setenv(variable, "secret")
    guide = {}
    for code in guide_files("webhooks.md").values():
        exec(code.replace("https://example.com", "http://127.0.0.1"), guide)
    with World(providers=guide["aibatch_providers"], duration=10, poll_interval=900) as world:
        monkeypatch.setattr(api, "_current", world.client)
        for vendor in ("openai", "gemini", "openrouter"):
            world.sim.webhook(vendor, f"{guide['hooks']}/{vendor}/", "secret")
        batches = [world.submit(prompts(1), model) for model in MODELS]
        world.run_for(30)
        assert world.fired("then") == []
        for _, event in world.sim.pending_webhooks():
            path = urlsplit(event.url).path.removeprefix("/aibatch/webhooks")
            Client(guide["application"]).post(path, data=event.body, headers=event.headers)
        world.run_for(1)
        assert sorted(world.fired("then")) == sorted((batch.id,) for batch in batches)
