import io
import subprocess
import sys

import pytest
from celery import Celery, Task, _state
from flask import Flask, current_app, has_app_context

import aibatch_celery as aibatch
from aibatch_celery import api
from aibatch_celery.contrib.flask import AIBatch, webhooks
from aibatch_celery.testing.simulator import Simulator


@pytest.fixture(autouse=True)
def keep_the_default_apps(monkeypatch):
    monkeypatch.setattr(api, "_current", api._current)
    monkeypatch.setattr(_state, "default_app", _state.default_app)
    monkeypatch.setattr(_state._tls, "current_app", _state._tls.current_app)


def create_app(name="shop", celery=None, **config):
    app = Flask(name)
    app.config.update(
        CELERY={"broker_url": "memory://"},
        AIBATCH_STORE_BACKEND="memory://",
        AIBATCH_PROVIDERS=Simulator().providers("openai", in_process=True),
        **config,
    )
    AIBatch().init_app(app, celery)
    app.register_blueprint(webhooks, url_prefix="/aibatch")
    return app


def test_one_extension_serves_several_apps_each_with_its_own_settings():
    extension = AIBatch()
    apps = {seconds: create_app(AIBATCH_POLL_INTERVAL=seconds) for seconds in (5, 7)}
    for seconds, app in apps.items():
        with app.app_context():
            assert extension.client.settings.poll_interval == seconds
            assert extension.client.app is app.extensions["celery"]
    with Flask("bare").app_context(), pytest.raises(aibatch.ConfigurationError, match="init_app"):
        _ = extension.client


def test_a_celery_app_that_the_factory_made_is_used():
    app, celery = Flask("shop"), Celery(broker="memory://")
    app.extensions["celery"] = celery
    AIBatch(app)
    assert aibatch.current().app is celery


def test_a_misspelt_setting_stops_the_factory():
    with pytest.raises(aibatch.ConfigurationError, match="Did you mean aibatch_queue"):
        create_app(AIBATCH_QUEU="ai")


def test_an_older_task_with_its_own_base_gets_a_context_that_is_torn_down_with_its_error():
    celery, torn_down = Celery(broker="memory://"), []

    @celery.task(base=Task, shared=False, lazy=False)
    def fail():
        raise LookupError(current_app.name)

    create_app(celery=celery).teardown_appcontext(torn_down.append)
    error = fail.apply().result
    assert (error.args, torn_down, has_app_context()) == (("shop",), [error], False)


def test_the_tasks_of_another_celery_app_get_no_context():
    create_app()
    assert Celery(broker="memory://").task(has_app_context, shared=False).apply().result is False


def test_the_flask_command_runs_against_the_app():
    app = create_app()
    batch = aibatch.submit(["Hello"], model="openai:gpt-5-mini")
    create_app("another")
    runner = app.test_cli_runner()
    assert batch.id in runner.invoke(args=["aibatch", "list", "--json"]).output
    assert "flask aibatch [OPTIONS] COMMAND" in runner.invoke(args=["aibatch", "--help"]).output
    assert runner.invoke(args=["aibatch", "cancel", "nosuchbatch"]).exit_code != 0


@pytest.mark.parametrize("url", ["/aibatch/webhooks/openai/", "/aibatch/webhooks/openai"])
def test_the_blueprint_refuses_a_large_body_without_reading_it(url):
    client, body = create_app().test_client(), io.BytesIO(b" " * 2**20)
    assert client.post(url).status_code == 401
    assert client.post(url, input_stream=body).status_code == 413
    body.seek(0)
    chunked = {
        "headers": {"Transfer-Encoding": "chunked"},
        "environ_overrides": {"wsgi.input_terminated": True},
    }
    assert client.post(url, input_stream=body, **chunked).status_code == 413
    assert body.tell() < 2**17


def test_the_core_and_the_verifier_import_neither_framework():
    program = (
        # Kombu itself looks for Django's lazy strings, where Django is installed.
        "import sys, kombu.utils.json\n"
        "before = set(sys.modules)\n"
        "import aibatch_celery, aibatch_celery.contrib.webhooks\n"
        "aibatch_celery.standalone(store_backend='memory://').submit(['Hi'], model='openai:gpt-5-mini')\n"
        "print({name.split('.')[0] for name in set(sys.modules) - before} & {'django', 'flask', 'werkzeug'})"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
