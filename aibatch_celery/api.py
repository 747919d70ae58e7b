"""The module-level functions, which act on the app that was last given to `setup`."""

from collections.abc import Awaitable, Callable
from functools import partial, wraps
from inspect import iscoroutinefunction, signature
from typing import Any, Concatenate, ParamSpec, TypeVar, Unpack, cast

from celery import Celery

from .accounts import Accounts
from .client import Client
from .client import resolve as resolve_with
from .core.errors import ConfigurationError
from .core.request import ResolvedRequest
from .options import RequestDefaults
from .worker.config import settings_of

P = ParamSpec("P")
T = TypeVar("T")

_current: Client | None = None


def setup(app: Celery) -> Client:
    """Register the tasks and the sweeper with `app`, and bind this module's functions to it.

    It opens no connection. The client that it returns has the same functions, for programs with several apps.
    """
    global _current
    if getattr(app, "configured", False):
        settings_of(app)
    if not hasattr(app, "aibatch"):
        app.aibatch = Client(app)  # type: ignore[attr-defined]
    _current = client = app.aibatch  # type: ignore[attr-defined]
    return client  # type: ignore[no-any-return]


def standalone(**settings: Any) -> Client:
    """A client with no broker and no worker: `wait()` and `advance()` do the work in this process.

    Settings go by their bare names. The store is a SQLite file in the user's data folder unless one is given.
    """
    app = Celery("aibatch", set_as_current=False, broker="memory://", fixups=[])
    app.conf.update(
        {f"aibatch_{name}": value for name, value in {"namespace": "standalone", **settings}.items()}
    )
    settings_of(app)
    return Client(app, standalone=True)


def current() -> Client:
    """The client behind the module-level functions."""
    if _current is None:
        raise ConfigurationError(
            "Call aibatch_celery.setup(app) once, beside your Celery app, and import that module."
        )
    return _current


def resolve(request: Any, **defaults: Unpack[RequestDefaults]) -> ResolvedRequest:
    """Exactly what would be sent for one request. It needs no `setup`, store, key or network."""
    return (
        _current.resolve(request, **defaults) if _current else resolve_with(Accounts({}), request, defaults)
    )


def _on_current(method: Callable[Concatenate[Client, P], T]) -> Callable[P, T]:
    @wraps(method)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        return method(current(), *args, **kwargs)

    @wraps(method)
    async def call_async(*args: P.args, **kwargs: P.kwargs) -> Any:
        return await cast(Awaitable[Any], call(*args, **kwargs))

    # Without `self`, for help() and for mocks.
    call.__signature__ = call_async.__signature__ = signature(partial(method, None))  # type: ignore[attr-defined, arg-type]
    return cast(Callable[P, T], call_async) if iscoroutinefunction(method) else call


submit = _on_current(Client.submit)
submit_async = _on_current(Client.submit_async)
estimate = _on_current(Client.estimate)
step = _on_current(Client.step)
find = _on_current(Client.find)
find_async = _on_current(Client.find_async)
batches = _on_current(Client.batches)
adopt = _on_current(Client.adopt)
provider_batches = _on_current(Client.provider_batches)
spend = _on_current(Client.spend)
refresh_prices = _on_current(Client.refresh_prices)
