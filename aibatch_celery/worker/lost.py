"""Telling a callback that Redis has lost from one that is only waiting.

Kombu takes a message off its queue before it records it as unacknowledged. A worker killed in between loses
the message, even of a late-acked task. At any other time such a message is in one place or the other.
"""

from collections.abc import Sequence
from typing import Any

from celery import Celery

# KEYS: the hash of unacknowledged messages, then the queues. One that is too long to search may hold it.
_MAY_HOLD = """
for index, key in ipairs(KEYS) do
    if redis.call(index == 1 and 'HLEN' or 'LLEN', key) > 20000 then return 1 end
    for _, message in ipairs(index == 1 and redis.call('HVALS', key) or redis.call('LRANGE', key, 0, -1)) do
        for _, task_id in ipairs(ARGV) do
            if string.find(message, task_id, 1, true) then return 1 end
        end
    end
end
return 0
"""


def can_be_traced(app: Celery, signature: Any) -> bool:
    """An early-acked task leaves no trace while it runs, and a routing key may lead to any queue."""
    task = app.tasks.get(signature.task)
    return (
        task is not None
        and bool(task.acks_late)
        and not _route(app, signature).keys() & {"exchange", "routing_key"}
    )


def redis_may_hold(app: Celery, channel: Any, signatures: Sequence[Any]) -> bool:
    from redis import Redis

    queues = {_route(app, signature)["queue"].name for signature in signatures}
    lists = [
        f"{queue}{channel.sep}{step}" if step else queue
        for queue in queues
        for step in channel.priority_steps
    ]
    keys = [channel.global_keyprefix + key for key in (channel.unacked_key, *lists)]
    task_ids = [signature.id for signature in signatures]
    return bool(Redis(connection_pool=channel.pool).eval(_MAY_HOLD, len(keys), *keys, *task_ids))


def _route(app: Celery, signature: Any) -> Any:
    task = app.tasks[signature.task]
    own = {
        name: value for name in ("queue", "exchange", "routing_key") if (value := getattr(task, name, None))
    }
    router: Any = app.amqp.router
    return router.route(own | signature.options, signature.task, signature.args, signature.kwargs, task)
