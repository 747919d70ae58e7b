"""Every error that the library raises.

AIBatchError
├── ConfigurationError
├── InvalidRequest
│   ├── BudgetExceeded
│   ├── KeyConflict
│   └── TooManyParts
├── InvalidSignature
├── BatchNotFound, BatchNotReady, BatchUnsettled, WaitTimeout
├── OutputUnavailable, RequestsFailed
├── StoreError
│   ├── StoreFull
│   └── NewerFormat
├── BatchError (what `catch` is told)
│   ├── BatchFailed, BatchExpired, BatchCancelled
│   └── PollTimeout, QuotaTimeout, ProviderRefused, CreateUnconfirmed
└── ProviderError (raised by a provider, handled by the engine)
    └── Outage, Refusal, Rejection, OverQuota
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

# Quoted text with a space in it. Names of fields, models and variables have none.
_QUOTED_WORDS = re.compile(r"""(?<!\w)(["'`])(?=\S)(?:(?!\1)\S)*\s.*?(?:\1(?!\w)|$)""", re.DOTALL)


class AIBatchError(Exception):
    """The root of this library's errors."""


class ConfigurationError(AIBatchError):
    """A setting is misspelt, missing or out of range."""


class InvalidRequest(AIBatchError, ValueError):
    """`submit` refused its input. Nothing was stored or sent."""


class BudgetExceeded(InvalidRequest):
    """The job could cost more than `max_cost`, or its price is unknown."""


class KeyConflict(InvalidRequest):
    """The key belongs to a batch with other requests."""


class TooManyParts(InvalidRequest):
    """The job would split further than `max_parts`."""


class InvalidSignature(AIBatchError, TypeError):
    """A callback is not a Celery signature that can be stored as JSON."""


class BatchNotFound(AIBatchError, LookupError):
    """No stored batch has this id."""


class BatchNotReady(AIBatchError):
    """The results were read before the batch finished."""


class BatchUnsettled(AIBatchError):
    """The call would throw away work that may have been paid for."""


class WaitTimeout(AIBatchError, TimeoutError):
    """`wait` ran out of time. The batch goes on."""


class OutputUnavailable(AIBatchError):
    """The Pydantic type that was asked for cannot be found in this process."""


class RequestsFailed(AIBatchError):
    """Raised by `Results.raise_for_failures`."""


class StoreError(AIBatchError):
    """The store cannot be reached, or refused an operation."""


class StoreFull(StoreError):
    """The job would not fit in the store."""


class NewerFormat(StoreError):
    """A newer release wrote this record."""


class BatchError(AIBatchError):
    """Why a run ended in `catch`. The class name is the `type` that the callback receives."""


class BatchFailed(BatchError):
    """The vendor failed the batch, and there is nothing to read."""


class BatchExpired(BatchError):
    """The vendor's window closed before any request ran."""


class BatchCancelled(BatchError):
    """The batch was cancelled before any request ran."""


class PollTimeout(BatchError):
    """A part was still unfinished after `poll_timeout_hours`."""


class QuotaTimeout(BatchError):
    """A part found no room in the account's quota within `quota_timeout_hours`."""


class ProviderRefused(BatchError):
    """The vendor refused the key or the account, or no longer knows the batch."""


class CreateUnconfirmed(BatchError):
    """The vendor may hold this part, but it cannot be identified, so it is not sent again."""


class Culprit(NamedTuple):
    """A request that the vendor named when it failed a whole part."""

    message: str
    code: str | None = None
    wire_id: str | None = None
    line: int | None = None
    """Counted from 1, in the order sent."""


class ProviderError(AIBatchError):
    """A call to a vendor did not succeed. The message never holds a key."""

    def __init__(
        self,
        message: str,
        *,
        code: str | None = None,
        status: int | None = None,
        retry_after: float | None = None,
        unsent: bool = False,
        culprits: Sequence[Culprit] = (),
    ) -> None:
        super().__init__(message)
        self.code = code
        self.status = status
        self.retry_after = retry_after
        self.unsent = unsent
        """The call certainly never reached the vendor, as when the connection was refused."""
        self.culprits = culprits


class Outage(ProviderError):
    """Network trouble, a 5xx, an unreadable reply, or a 429 on anything but a create.

    It is waited out. Unless `unsent` is set, the vendor may have done what was asked.
    """


class Refusal(ProviderError):
    """A missing or wrong key, or a 401, 403, 404 or 410. The vendor did nothing."""


class Rejection(ProviderError):
    """The vendor read the call and found it wrong (400, 413, 422). It did nothing."""


class OverQuota(ProviderError):
    """The account has no room for this part now. The vendor did nothing."""


def without_quotations(message: str) -> str:
    """For logs and monitors. A vendor that finds fault with a prompt may quote it."""
    return _QUOTED_WORDS.sub("…", message)


def error_named(name: str) -> type[AIBatchError]:
    """The class behind the `type` of a stored error."""
    found = globals().get(name)
    return found if isinstance(found, type) and issubclass(found, AIBatchError) else BatchError
