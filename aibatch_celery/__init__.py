"""Half-price LLM batch requests as one line of Celery: `submit(...).then(sig).catch(sig)`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .public import *  # noqa: F403
else:
    # On first use, so that `aibatch --help` and pytest's plug-in scan import neither Celery nor Pydantic.
    def __getattr__(name: str) -> Any:
        if name == "testing":
            return import_module(".testing", __name__)
        public = import_module(".public", __name__)
        if name not in (*public.__all__, "__all__"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(public, name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __getattr__("__all__")
