"""The same job through aibatch_celery, plain SDK code and three other libraries."""

import subprocess
import sys
from collections import defaultdict
from typing import NamedTuple

from . import report
from .processes import ROOT, Failed, all_right, figures_from
from .trial import run_case
from .vendor import simulator
from .workload import MODELS

OURS, OURS_PRICED, PLAIN = "aibatch_celery", "aibatch_celery, price table loaded", "Plain SDK code"


class Peer(NamedTuple):
    environment: str
    requirement: str
    module: str


PEERS = {
    "pydantic-ai 2.85": Peer("pydantic-ai", "pydantic-ai-slim[anthropic,openai]==2.85.*", "with_pydantic_ai"),
    "instructor 1.18": Peer("instructor", "instructor[anthropic]==1.18.*", "with_instructor"),
    "batchwork-ai 0.3": Peer("batchwork-ai", "batchwork-ai==0.3.*", "with_batchwork"),
}

METHOD = """\
Every result was checked. Each contender first runs ten requests uncounted, which pays for its imports.
The simulator's and the broker's CPU are not counted.

- aibatch_celery: the CPU of a caller and a prefork worker's two processes, and the peak of the largest of the
  three. It alone stores the requests and results (in SQLite).
- Plain SDK code: Responses and Messages with native structured output, and the download streamed.
- pydantic-ai: `model_request_batch` with native structured output; the caller validates the text.
- instructor: `BatchProcessor`; Chat Completions on OpenAI and a forced tool on Anthropic. It gives no usage.
- batchwork-ai: it has no structured output, so a forced tool (Chat Completions on OpenAI), which the caller
  validates from the raw body. Results are streamed."""


def python_of(peer):
    folder = ROOT / f".venv-bench-{peer.environment}"
    python, installed = folder / "bin" / "python", folder / "installed"
    if not installed.exists() or installed.read_text() != peer.requirement:
        report.progress(f"Installing {peer.requirement} in {folder.name}")
        pip = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", peer.requirement]
        for command in ([sys.executable, "-m", "venv", "--clear", folder], pip):
            if subprocess.run(command, stdout=sys.stderr).returncode:
                raise Failed(f"{peer.requirement} could not be installed")
        installed.write_text(peer.requirement)
    return python


def run_contender(name, vendor, count):
    if name in (OURS, OURS_PRICED):
        return run_case(f"job {vendor}{' priced' if name == OURS_PRICED else ''}", [count])[0]
    peer = PEERS.get(name)
    python, module = (python_of(peer), peer.module) if peer else (sys.executable, "plain_sdk")
    with simulator() as url:
        figures = figures_from("-m", f"benchmarks.contenders.{module}", vendor, url, count, python=python)
    return all_right(figures)


def measure(count, repeats, peer_repeats):
    """Median figures by contender and vendor, or why there are none. The contenders take turns."""
    rounds = dict.fromkeys((OURS, OURS_PRICED, PLAIN), repeats) | dict.fromkeys(PEERS, peer_repeats)
    samples = defaultdict(list)
    for turn in range(max(rounds.values())):
        for vendor in MODELS:
            for name in (name for name in rounds if turn < rounds[name]):
                sample = report.attempt(run_contender, name, vendor, count)
                report.progress(f"{name}, {vendor}: {cell(sample)}")
                samples[name, vendor].append(sample)
    return {
        key: next((one for one in taken if isinstance(one, str)), None) or report.medians(taken)
        for key, taken in samples.items()
    }


def cell(figures):
    return figures if isinstance(figures, str) else f"{figures['cpu']:.2f} s, {figures['peak']:,.0f} MB"


def show(figures, count):
    report.table(f"The job: CPU and peak memory for {count:,} requests", "", "OpenAI", "Anthropic")
    for name in dict.fromkeys(name for name, _ in figures):
        report.row(name, *(cell(figures[name, vendor]) for vendor in MODELS))
    report.note(METHOD)
