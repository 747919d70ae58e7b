"""The real engine, providers and signals on a virtual clock, with a queue that the test controls."""

import random
from dataclasses import dataclass, field
from typing import NamedTuple

from celery import Celery

import aibatch_celery as aibatch
from aibatch_celery import signals
from aibatch_celery.accounts import Accounts
from aibatch_celery.engine import control, records
from aibatch_celery.engine.sweep import sweep
from aibatch_celery.engine.turn import advance
from aibatch_celery.stores.memory import MemoryStore
from aibatch_celery.testing.simulator import Simulator
from aibatch_celery.worker.callbacks import as_signature
from aibatch_celery.worker.config import settings_of

HOUR = 3600
DAY = 24 * HOUR


class Message(NamedTuple):
    at: float
    batch_id: str
    generation: int


class Call(NamedTuple):
    task: str
    args: tuple
    task_id: str
    at: float


@dataclass
class Queue:
    """A bus that keeps what is sent. `loses_callbacks` drops them unrun, as a dying worker would."""

    world: "World"
    messages: list = field(default_factory=list)
    calls: list = field(default_factory=list)
    is_down: bool = False
    loses_callbacks: bool = False
    sees_losses: bool = False
    runs_inline = False

    def wake(self, record, delay):
        if self.is_down:
            raise ConnectionError("the broker is down")
        self.messages.append(Message(self.world.now + delay, record.id, record.wake.generation))

    def publish(self, callback, args, *, batch_id, delivery):
        if self.is_down:
            raise ConnectionError("the broker is down")
        signature, _ = as_signature(self.world.app, callback, batch_id, delivery)
        self.calls.append(Call(signature.task, tuple(args), signature.id, self.world.now))
        if not self.loses_callbacks:
            control.note_ran(self.world.engine, batch_id, delivery, "SUCCESS")
        return True

    def has_lost(self, callback, *, batch_id, delivery):
        return self.sees_losses

    def after_turn(self):
        pass


class World:
    """`providers` adds to the simulator's settings by name; other keywords are `aibatch_*` settings."""

    model = "openai:gpt-5-mini"

    def __init__(self, *, store=None, providers=None, duration=0, on_socket=False, seed=0, **settings):
        self.now = 1_800_000_000.0
        self.sim = Simulator(clock=lambda: self.now, duration=duration, seed=seed)
        self._serving = self.sim.serve() if on_socket else None
        if self._serving:
            self._serving.__enter__()
        self.providers = self.sim.providers(in_process=not on_socket)
        for name, extra in (providers or {}).items():
            self.providers[name] = {**self.providers.get(extra.get("type", name), {}), **extra}
        self.client = self.make_client()
        self.app = self.client.app
        settings = {"price_table": False, "providers": self.providers, **settings}
        self.app.conf.update({f"aibatch_{name}": value for name, value in settings.items()})
        self.queue = Queue(self)
        self.store = store or MemoryStore()
        self._luck = random.Random(seed)
        self.restart()
        self.signals = []
        self._receivers = {
            getattr(signals, name): self._recorder(name)
            for name in ("batch_submitted", "request_completed", "request_errored", "batch_finished")
        }
        for signal, receiver in self._receivers.items():
            signal.connect(receiver, sender=self.app)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for signal, receiver in self._receivers.items():
            signal.disconnect(receiver, sender=self.app)
        if self._serving:
            self._serving.__exit__(None, None, None)

    def make_client(self):
        return aibatch.Client(Celery("world", set_as_current=False, broker="memory://", fixups=[]))

    def restart(self):
        """A new engine, as after a deploy: it reads the settings and `self.providers` again."""
        settings = settings_of(self.app)
        self.engine = self.client._engine = self.client.build_engine(
            settings,
            self.store,
            Accounts(self.providers),
            self.queue,
            clock=lambda: self.now,
            sleep=self.run_for,
            luck=self._luck.random,
        )

    def submit(self, requests, model=..., **options):
        """With a `then` and a `catch` that `self.fired` reports."""
        callbacks = {"then": self.app.signature("then"), "catch": self.app.signature("catch")}
        model = self.model if model is ... else model
        return self.client.submit(requests, model=model, **(callbacks | options))

    def finish(self, requests, model=..., **options):
        batch = self.submit(requests, model, **options)
        self.run()
        return batch.refresh()

    def fired(self, task):
        return [call.args for call in self.queue.calls if call.task == task]

    def signalled(self, *names):
        return [subject for name, _, subject in self.signals if name in names]

    def calls(self, operation):
        return [call for call in self.sim.calls if call.operation == operation]

    def work(self, message):
        """What `poll_batch` does with one message."""
        turn = advance(self.engine, message.batch_id, message.generation)
        if turn and turn.countdown is not None:
            records.wake(self.engine, turn.record, turn.countdown)
        return turn

    def sweep(self):
        sweep(self.engine)

    def run(self, limit=10 * DAY):
        """Work until nothing is due within `limit`. The clock stops at the last event."""
        until = self.now + limit
        for _ in range(100_000):
            message = min(self.queue.messages, default=None)
            sweep_at = self._next_sweep(min(until, message.at) if message else until)
            if sweep_at is not None:
                self.now = sweep_at
                self.sweep()
            elif message and message.at <= until:
                self.now = max(self.now, message.at)
                self.queue.messages.remove(message)
                self.work(message)
            else:
                return
        raise AssertionError("the batches never came to rest")

    def run_for(self, seconds):
        until = self.now + seconds
        self.run(seconds)
        self.now = max(self.now, until)

    def _next_sweep(self, latest):
        if not self.store.due(latest, 1):
            return None
        earliest = self.now
        if self.store.due(earliest, 1):
            return earliest
        while latest - earliest > 0.01:
            middle = (earliest + latest) / 2
            earliest, latest = (earliest, middle) if self.store.due(middle, 1) else (middle, latest)
        return latest

    def _recorder(self, name):
        def receive(batch, result=None, **_):
            self.signals.append((name, batch.id, result.id if result else batch.id))

        return receive


def prompts(count, prefix="p"):
    return {f"{prefix}{number}": f"{prefix} question {number}" for number in range(count)}


def assert_delivered(world, batch, asked):
    """Every answer is there, in order and on its own request, and was billed once."""
    assert [(r.id, r.text) for r in batch.results()] == [(i, f"Answer to: {p}") for i, p in asked.items()]
    assert {prompt: world.sim.billed[prompt] for prompt in asked.values()} == dict.fromkeys(asked.values(), 1)
