"""Run the simulator as a process of its own."""

import argparse
import contextlib
import gc
import threading
from collections.abc import Sequence

from .answers import Respond
from .simulator import Simulator


def serve_forever(
    host: str = "127.0.0.1", port: int = 0, duration: float = 0.0, respond: Respond | None = None
) -> None:
    """Print the simulator's URL, then serve until interrupted."""
    gc.set_threshold(200_000)  # Requests are kept for good, so frequent collections only rescan them.
    with Simulator(duration=duration, respond=respond).serve(host, port) as simulator:
        print(simulator.url, flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            threading.Event().wait()


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Serve simulated LLM batch APIs.")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=0, help="default: a free one")
    parser.add_argument("--duration", type=float, default=0.0, help="seconds that a batch takes")
    serve_forever(**vars(parser.parse_args(argv)))
