"""What a test needs from the machine: skipped with the reason when absent, a failure in CI."""

import os
import shutil
import socket
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
RECORDED = ROOT.parent / "shared" / "recorded"


def absent(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def need_server(name, port):
    try:
        socket.create_connection(("127.0.0.1", port), timeout=1).close()
    except OSError:
        absent(f"no {name} on 127.0.0.1:{port}")


def need_program(name):
    return shutil.which(name) or absent(f"{name} is not on PATH")


def need_recorded():
    if not RECORDED.is_dir():
        absent("the recorded vendor replies are not beside this checkout")
    return RECORDED


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
