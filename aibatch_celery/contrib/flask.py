"""The Flask extension, and a blueprint for vendors' webhooks."""

from typing import Any

import click
from celery import Celery
from celery.signals import task_postrun, task_prerun
from flask import Blueprint, Flask, Response, current_app, request
from flask.cli import with_appcontext

from ..api import setup
from ..client import Client
from ..core.errors import ConfigurationError
from ..worker.config import settings_of
from .webhooks import MAX_BODY_BYTES, receive

webhooks = Blueprint("aibatch", __name__)


class AIBatch:
    """Sets up aibatch for a Flask app, and runs its Celery app's tasks in the app context."""

    def __init__(self, app: Flask | None = None, celery: Celery | None = None) -> None:
        if app is not None:
            self.init_app(app, celery)

    def init_app(self, app: Flask, celery: Celery | None = None) -> None:
        """`celery` defaults to `app.extensions["celery"]`, or else is made from `app.config["CELERY"]`."""
        celery = celery or app.extensions.get("celery") or _new_celery(app)
        celery.conf.update(app.config.get_namespace("AIBATCH_", trim_namespace=False))
        # A bad setting stops the factory here, and not the first request.
        settings_of(celery)
        celery.aibatch_flask_app = app  # type: ignore[union-attr]
        app.extensions.setdefault("celery", celery)
        app.extensions["aibatch"] = setup(celery)
        app.cli.add_command(_command)

    @property
    def client(self) -> Client:
        """The client of `current_app`, for processes with several apps."""
        return _current_client()


@webhooks.post("/webhooks/<provider>/", strict_slashes=False)
def webhook(provider: str) -> Response:
    request.max_content_length = MAX_BODY_BYTES + 1
    reply = receive(_current_client(), provider, dict(request.headers), request.get_data())
    return Response(reply.text, reply.status, mimetype="text/plain")


@click.command("aibatch", add_help_option=False, context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
@with_appcontext
def _command(arguments: tuple[str, ...]) -> None:
    """List, inspect and control LLM batches."""
    from ..cli import main

    main(args=list(arguments), prog_name="flask aibatch", obj=_current_client())


def _current_client() -> Client:
    if "aibatch" not in current_app.extensions:
        raise ConfigurationError(
            "This Flask app has no aibatch. Call AIBatch().init_app(app) in its factory."
        )
    client: Client = current_app.extensions["aibatch"]
    return client


def _new_celery(app: Flask) -> Celery:
    celery = Celery(app.name)
    celery.config_from_object(app.config.get("CELERY", {}))
    celery.set_default()
    return celery


# Signals, and not a Task class, so that tasks with a base of their own or defined earlier are covered too.
@task_prerun.connect
def _push_app_context(task: Any, **_: Any) -> None:
    if app := getattr(task.app, "aibatch_flask_app", None):
        task.request.flask_context = app.app_context()
        task.request.flask_context.push()


@task_postrun.connect
def _pop_app_context(task: Any, retval: object = None, **_: Any) -> None:
    if context := vars(task.request).pop("flask_context", None):
        # Teardown functions get the task's exception, as they would a view's.
        context.pop(retval if isinstance(retval, BaseException) else None)
