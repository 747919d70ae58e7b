"""Log lines that name their batch, and hold no prompt or answer."""

import traceback

from ..core.errors import ProviderError
from .context import logger


def log_event(batch_id: str, event: str, message: str, **details: str) -> None:
    extra = {"aibatch": {"batch_id": batch_id, "event": event, **details}}
    logger.info("Batch %s: %s", batch_id, message, extra=extra)


def log_unexpected(batch_id: str, error: Exception) -> None:
    frames = "".join(traceback.format_tb(error.__traceback__))
    extra = {"aibatch": {"batch_id": batch_id, "event": "unexpected_error"}}
    logger.error("Batch %s: unexpected %s\n%s", batch_id, loggable(error), frames, extra=extra)


def loggable(error: Exception) -> str:
    """A vendor's own words may quote a prompt, and so may any error that nobody foresaw."""
    if not isinstance(error, ProviderError):
        return type(error).__name__
    if error.status is None:
        return str(error)
    return f"the vendor answered {error.status}" + (f" ({error.code})" if error.code else "")
