import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from aibatch_celery.cli import main
from aibatch_celery.testing.simulator import Simulator


@pytest.fixture
def sim():
    with Simulator() as simulator:
        yield simulator


@pytest.fixture
def home(tmp_path, monkeypatch, sim):
    """A user's folder and environment, in which every vendor is the simulator."""
    monkeypatch.chdir(tmp_path)
    variables = {
        "HOME": str(tmp_path),
        "XDG_DATA_HOME": str(tmp_path / "data"),
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "OPENAI_BASE_URL": f"{sim.url}/openai/v1",
        "OPENAI_API_KEY": "sim-key",
        "ANTHROPIC_BASE_URL": f"{sim.url}/anthropic",
        "ANTHROPIC_API_KEY": "sim-key",
        "AIBATCH_POLL_INTERVAL": "0.02",
        "AIBATCH_POLL_MAX_INTERVAL": "0.05",
        "AIBATCH_LEASE_SECONDS": "0.2",
        "AIBATCH_CREATE_GRACE_SECONDS": "0.1",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    Path("in.csv").write_text("id,prompt\na,One\nb,Two\n")
    return tmp_path


class Command:
    """Runs `aibatch` in this process, and checks its exit code."""

    def __call__(self, *words, code=0, **options):
        result = CliRunner().invoke(main, words, prog_name="aibatch", catch_exceptions=False, **options)
        assert result.exit_code == code, result.output
        return result

    def run(self, *words, file="in.csv", model="openai:gpt-5-mini", **options):
        return self("run", file, "--model", model, *words, **options)

    def rows(self, *words, **options):
        return [json.loads(line) for line in self.run(*words, **options).stdout.splitlines()]

    def json(self, *words, **options):
        return json.loads(self(*words, "--json", **options).stdout)


@pytest.fixture
def aibatch(home):
    return Command()
