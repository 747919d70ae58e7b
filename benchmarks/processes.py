"""Starting and ending the processes that a measurement needs. All of them stay on loopback."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

ROOT = Path(__file__).parents[1]

# The caller's keys, proxies and settings must not steer a measurement, and nothing may phone home.
ENVIRONMENT = {
    **{name: os.environ[name] for name in ("PATH", "HOME", "LANG", "TMPDIR") if name in os.environ},
    "AWS_ACCESS_KEY_ID": "sim-key",
    "AWS_SECRET_ACCESS_KEY": "sim-secret",
    "AWS_EC2_METADATA_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
}


class Unavailable(Exception):
    """The machine lacks what this measurement needs, so it is skipped."""


class Failed(Exception):
    """A measurement broke, or a result was wrong."""


@contextmanager
def running(command, env=None, **options):
    """A process in a group of its own, which ends with the block."""
    environment = ENVIRONMENT | (env or {})
    with subprocess.Popen(command, cwd=ROOT, env=environment, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def figures_from(*arguments, python=sys.executable, env=None):
    """Run Python with these arguments, and return the JSON on the last line that it prints."""
    command = [str(word) for word in (python, *arguments)]
    with running(command, env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        printed, complaints = process.communicate()
    if process.returncode:
        print(complaints[-4000:], file=sys.stderr)
        raise Failed(complaints.strip().rpartition("\n")[2][:200] or f"exit status {process.returncode}")
    return json.loads(printed.splitlines()[-1])


def all_right(figures):
    if figures["right"] != figures["count"]:
        raise Failed(f"only {figures['right']:,} of {figures['count']:,} results were right")
    return figures


def until(condition, what, timeout=120):
    deadline = time.monotonic() + timeout
    while not (outcome := condition()):
        if time.monotonic() > deadline:
            raise Failed(f"timed out waiting for {what}")
        time.sleep(0.1)
    return outcome


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
        return True
    return False


def traffic(simulator_url):
    with build_opener(ProxyHandler({})).open(f"{simulator_url}/traffic") as reply:
        return json.load(reply)


@contextmanager
def scratch_folder():
    with tempfile.TemporaryDirectory(prefix="aibatch-bench-") as name:
        yield Path(name)


@contextmanager
def redis_server():
    """A private one that keeps nothing on disk. Yields its URL."""
    if not shutil.which("redis-server"):
        raise Unavailable("redis-server is not on PATH")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with running(command, stdout=subprocess.DEVNULL):
        until(lambda: is_listening(port), "Redis")
        yield f"redis://127.0.0.1:{port}/0"


@contextmanager
def any_broker(folder):
    """Celery's settings for a private Redis, or for a folder where there is no Redis."""
    if shutil.which("redis-server"):
        with redis_server() as url:
            yield {"broker_url": url}
    else:
        options = dict.fromkeys(("data_folder_in", "data_folder_out", "control_folder"), f"{folder}/queue")
        (folder / "queue").mkdir()
        yield {
            "broker_url": "filesystem://",
            "broker_transport": "aibatch_celery.testing.contract_rig:FolderTransport",
            "broker_transport_options": options,
        }


@contextmanager
def worker(config):
    """A prefork worker with one pool process, on `benchmarks.app`. Yields the ids of both processes."""
    import psutil

    with scratch_folder() as folder:
        ready = folder / "ready"
        command = [sys.executable, "-m", "benchmarks.app", json.dumps(config), str(ready)]
        with (folder / "log").open("w+") as log, running(command, stdout=log, stderr=log) as process:
            try:
                until(lambda: ready.exists() or process.poll() is not None, "the worker")
                if process.poll() is not None:
                    raise Failed("the worker did not start")
                yield [process.pid, *(child.pid for child in psutil.Process(process.pid).children())]
            except Failed:
                print((folder / "log").read_text()[-4000:], file=sys.stderr)
                raise
