"""The README's example, on a real worker, from the package as users install it."""

import os
import re
import subprocess
import sys

import pytest

from aibatch_celery.testing.simulator import Simulator
from tests.support.cluster import until
from tests.support.needs import ROOT, absent, need_program

AROUND_THE_EXAMPLE = """
from typing import Literal
from celery import Celery
from pydantic import BaseModel

app = Celery("shop")

class Triage(BaseModel):
    category: Literal["billing"]

"""
CALLER = """
import types, aibatch_celery, shop
print(aibatch_celery.__file__)
shop.triage(types.SimpleNamespace(id=n, text=f"Ticket {n}") for n in range(3))
"""


def as_wheel(folder):
    command = [
        sys.executable,
        "-m",
        "hatchling",
        "build",
        "--target",
        "wheel",
        "--directory",
        folder / "dist",
    ]
    subprocess.run(command, cwd=ROOT, check=True, capture_output=True)
    return str(next((folder / "dist").iterdir()))


def as_git_url(folder):
    need_program("git")
    if not (ROOT / ".git").exists():
        absent("this copy is not a git clone")
    return f"aibatch-celery @ git+file://localhost{ROOT}"


@pytest.mark.parametrize("source", [as_wheel, as_git_url])
def test_the_readme_example_runs_outside_the_checkout(tmp_path, source):
    site = tmp_path / "site"
    install = [
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--no-compile",
        "--target",
        site,
        source(tmp_path),
    ]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True, capture_output=True)
    assert (site / "aibatch_celery/py.typed").exists()
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    (tmp_path / "shop.py").write_text(AROUND_THE_EXAMPLE + example)
    log = tmp_path / "worker.log"
    with Simulator() as sim, log.open("w") as output:
        openai = sim.providers("openai")["openai"]
        environment = os.environ | {
            "PYTHONPATH": str(site),
            "XDG_DATA_HOME": str(tmp_path / "data"),
            "CELERY_BROKER_URL": f"sqla+sqlite:///{tmp_path}/broker.sqlite3",
            "AIBATCH_POLL_INTERVAL": "0.1",
            "AIBATCH_PRICE_TABLE": "false",
            "OPENAI_BASE_URL": openai["base_url"],
        }
        printed = subprocess.check_output(
            [sys.executable, "-c", CALLER], cwd=tmp_path, env=environment, text=True
        )
        assert printed.startswith(str(site))
        command = [sys.executable, "-m", "celery", "-A", "shop", "worker", "--pool", "solo"]
        environment["OPENAI_API_KEY"] = openai["api_key"]
        with subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=output, stderr=output) as worker:
            try:
                until(lambda: "2: billing" in log.read_text(), what="the callback")
            finally:
                worker.kill()
    assert re.findall(r"(\d): billing", log.read_text()) == ["0", "1", "2"]
    assert sim.billed == {f"Ticket {n}": 1 for n in range(3)}
