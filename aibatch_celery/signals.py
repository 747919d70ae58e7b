"""Celery signals, sent in the worker with the Celery app as their sender.

Receivers take keyword arguments, `**kwargs` among them. One that raises is logged, and loses nothing.
"""

from celery.utils.dispatch import Signal

batch_submitted = Signal(name="batch_submitted", providing_args=["batch"])
"""The vendor has accepted the batch's first part."""

request_completed = Signal(name="request_completed", providing_args=["batch", "result"])
"""A request's final outcome is a success."""

request_errored = Signal(name="request_errored", providing_args=["batch", "result"])
"""A request's final outcome is a failure."""

batch_finished = Signal(name="batch_finished", providing_args=["batch"])
"""A run has ended, in `then` or in `catch`."""
