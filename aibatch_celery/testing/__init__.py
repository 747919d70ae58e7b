"""For tests: `fake` stands in for broker, store and vendors, and `simulator` for the vendors alone."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .fake_requests import Submission, SubmittedRequest
    from .fakes import Fake, fake
    from .simulator.answers import Answer

__all__ = ["Answer", "Fake", "Submission", "SubmittedRequest", "fake"]

# Imported on first use, because pytest loads this package's plugin in every run.
_HOMES = {
    "Answer": ".simulator.answers",
    "Fake": ".fakes",
    "Submission": ".fake_requests",
    "SubmittedRequest": ".fake_requests",
    "fake": ".fakes",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
