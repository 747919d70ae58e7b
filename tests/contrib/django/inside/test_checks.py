import pytest
from celery import Celery
from django.core.checks import run_checks
from django.db import connections
from django.test import override_settings

import aibatch_celery as aibatch
from aibatch_celery import api

HOOK = {"webhook_url": "https://app.invalid/hook"}


def problems(**settings):
    with override_settings(**settings):
        return {message.id: message.msg for message in run_checks(tags=["aibatch"])}


def test_a_sound_project_passes_every_check_without_a_connection():
    connections.close_all()
    with override_settings(
        CELERY_AIBATCH_PROVIDERS={"gateway": HOOK, "openai": HOOK | {"webhook_secret": "s"}}
    ):
        assert run_checks() == []
    assert connections["default"].connection is None


@pytest.mark.parametrize(
    ("settings", "code", "words"),
    [
        (
            {"CELERY_AIBATCH_POLL_INTERVAL": -1},
            "E002",
            "CELERY_AIBATCH_POLL_INTERVAL: Input should be greater",
        ),
        ({"CELERY_AIBATCH_QUEU": "ai"}, "E002", "Did you mean CELERY_AIBATCH_QUEUE?"),
        ({"CELERY_AI_BATCH_QUEUE": "ai"}, "E003", "CELERY_AI_BATCH_QUEUE has no effect"),
        ({"CELERY_AIBATCH_PROVIDERS": {"openai": {"apikey": "x"}}}, "E004", "PROVIDERS['openai']['apikey']"),
        ({"CELERY_AIBATCH_PROVIDERS": {"opnai": {}}}, "E004", "no known type"),
        ({"CELERY_AIBATCH_STORE_BACKEND": "django://nowhere"}, "E005", "not in DATABASES"),
        (
            {"CELERY_AIBATCH_STORE_BACKEND": None, "CELERY_BROKER_URL": "amqp://mq.invalid"},
            "E005",
            "every worker",
        ),
        ({"CELERY_AIBATCH_PROVIDERS": {"anthropic": HOOK}}, "W001", "no batch webhooks"),
        ({"CELERY_AIBATCH_PROVIDERS": {"openrouter": HOOK}}, "W002", "no webhook_secret"),
    ],
)
def test_a_mistake_in_the_settings_is_named(settings, code, words):
    found = problems(**settings)
    assert list(found) == [f"aibatch.{code}"]
    assert words in found[f"aibatch.{code}"]


def test_a_project_that_never_calls_setup_is_told(monkeypatch):
    monkeypatch.setattr(api, "_current", None)
    assert list(problems()) == ["aibatch.E001"]


def test_settings_that_celery_does_not_read_are_found(monkeypatch):
    app = Celery(set_as_current=False, fixups=[], broker="redis://127.0.0.1")
    monkeypatch.setattr(api, "_current", aibatch.Client(app))
    assert list(problems()) == ["aibatch.E003"]


@pytest.mark.parametrize(("name", "value", "code"), [("AUTOCOMMIT", False, "E005"), ("OPTIONS", {}, "W003")])
def test_a_database_that_suits_the_store_badly_is_found(monkeypatch, name, value, code):
    monkeypatch.setitem(connections.settings["other"], name, value)
    assert list(problems(CELERY_AIBATCH_STORE_BACKEND="django://other")) == [f"aibatch.{code}"]
