"""What the provider contract runs on: a simulator on loopback, and one Celery worker process."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

from celery import Celery
from kombu.transport import filesystem
from pydantic_core import from_json, to_json

from ..batch import Batch
from ..client import Client
from ..core.request import Json
from .simulator import Simulator
from .simulator.server import Server

PATIENCE_SECONDS = 60

_QUICK = {
    "aibatch_poll_interval": 0.03,
    "aibatch_poll_max_interval": 0.1,
    "aibatch_sweep_interval": 0.5,
    "aibatch_create_grace_seconds": 0.1,
    "aibatch_price_table": False,
}


class FolderTransport(filesystem.Transport):
    """Kombu's own lets a worker read a message before it is written, and die of it."""

    class Channel(filesystem.Channel):
        data_folder_out: str

        def _put(self, queue: str, payload: Json, **kwargs: Any) -> None:  # type: ignore[override]
            draft = Path(self.data_folder_out, f"{time.time_ns()}_{uuid4().hex}")
            draft.write_bytes(to_json(payload))
            draft.rename(f"{draft}.{queue}.msg")


def _make_client(folder: Path) -> Client:
    app = Celery("contract", set_as_current=False, fixups=[])
    app.conf.update(from_json((folder / "config.json").read_bytes()))

    @app.task(name="contract.note", shared=False)
    def note(batch_id: str, error: Json | None = None) -> None:
        with (folder / batch_id).open("a") as notes:
            notes.write("catch\n" if error else "then\n")

    app.loader.import_default_modules()
    return Client(app)


class Rig:
    """It needs no server: the broker is a folder, and the store is a SQLite file."""

    def __init__(self) -> None:
        self._cleanup = ExitStack()
        self._folder = Path(self._cleanup.enter_context(TemporaryDirectory(prefix="aibatch-contract-")))
        self._log = self._folder / "worker.log"
        self._log.touch()
        self._seeds = count()
        self.renew()
        server = Server("127.0.0.1", 0, lambda call, sleep: self.sim.handle(call, sleep))
        self._cleanup.callback(server.stop)
        self.url = server.url

    def renew(self) -> None:
        """A new simulator at the same address, so that no test meets another's faults or bill."""
        self.sim = Simulator(seed=next(self._seeds))
        self.sim.bedrock_minimum = 1
        self._log_start = self._log.stat().st_size

    def start_worker(self, providers: dict[str, Json], imports: Sequence[str]) -> None:
        queue = self._folder / "queue"
        queue.mkdir()
        folders = dict.fromkeys(("data_folder_in", "data_folder_out"), queue)
        config = {
            **_QUICK,
            "broker_url": "filesystem://",
            "broker_transport": f"{__name__}:FolderTransport",
            "broker_transport_options": folders
            | {"control_folder": self._folder / "control", "polling_interval": 0.01},
            "worker_enable_remote_control": False,
            "imports": imports,
            "aibatch_store_backend": f"sqlite:///{self._folder / 'store.sqlite3'}",
            "aibatch_providers": providers,
        }
        (self._folder / "config.json").write_bytes(to_json(config))
        # Those variables win over an app's settings, and would lead to the project's own broker.
        for name in [name for name in os.environ if name.startswith(("CELERY_", "AIBATCH_"))]:
            self._cleanup.callback(os.environ.__setitem__, name, os.environ.pop(name))
        with self._log.open("w") as log:
            self._worker = subprocess.Popen(
                [sys.executable, "-m", __name__, str(self._folder)],
                env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
                stdout=log,
                stderr=log,
            )
        self._cleanup.callback(self._worker.wait)
        self._cleanup.callback(self._worker.kill)
        self.client = _make_client(self._folder)
        self._cleanup.callback(self.client.app.close)

    def close(self) -> None:
        self._cleanup.close()

    def log(self) -> str:
        """What the worker has written since `renew`."""
        return self._log.read_bytes()[self._log_start :].decode(errors="replace")

    def submit(self, requests: Any, **options: Any) -> Batch:
        note = self.client.app.signature("contract.note")
        return self.client.submit(requests, then=note, catch=note, **options)

    def until(self, condition: Callable[[], object], what: str) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            if self._worker.poll() is not None or time.monotonic() > deadline:
                raise AssertionError(f"Waited in vain for {what}. The worker's log says more.")
            time.sleep(0.01)

    def callbacks(self, batch: Batch) -> list[str]:
        """Wait for the end of a batch. Returns the callbacks that ran: "then" or "catch"."""
        notes = self._folder / batch.id
        self.until(lambda: notes.exists() and notes.read_text(), "a callback")
        batch.refresh()
        return notes.read_text().split()


if __name__ == "__main__":
    _make_client(Path(sys.argv[1])).app.worker_main(
        ["worker", "--pool=solo", "--loglevel=INFO", "--without-heartbeat"]
    )
