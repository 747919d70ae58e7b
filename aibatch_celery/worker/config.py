"""Reading our settings from a Celery app, and keeping their secrets out of `inspect conf` and Flower."""

import os
from typing import Any

from celery import Celery

from ..core.settings import Settings, read_settings

_PREFIX = "aibatch_"
# Celery masks some keys and passwords by itself, but not headers, a base_url's credentials or ?password=.
_MAY_HOLD_SECRETS = ("providers", "store_backend")


class Hidden:
    """Celery shows a value that it cannot turn into JSON by its `repr`."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __repr__(self) -> str:
        return "********"


def settings_of(app: Celery) -> Settings:
    given = {name: app.conf[key] for key, name in _our_keys(app).items()}
    revealed = {name: value.value if isinstance(value, Hidden) else value for name, value in given.items()}
    return read_settings(revealed, os.environ)


def hide_secrets(app: Celery) -> None:
    for key, name in _our_keys(app).items():
        value = app.conf[key]
        if name in _MAY_HOLD_SECRETS and value and not isinstance(value, Hidden):
            app.conf.update({key: Hidden(value)})


def _our_keys(app: Celery) -> dict[str, str]:
    """Each key as it is spelt in the configuration, such as `CELERY_AIBATCH_QUEUE`, with its bare name."""
    namespace = (getattr(app, "namespace", None) or "").lower().rstrip("_") + "_"
    bare = {key: key.lower().removeprefix(namespace) for key in app.conf.keys() if isinstance(key, str)}  # noqa: SIM118
    return {key: name.removeprefix(_PREFIX) for key, name in bare.items() if name.startswith(_PREFIX)}
