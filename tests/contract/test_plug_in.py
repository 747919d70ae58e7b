"""The manual's plug-in and its contract test, run as a third party would: by pytest, in their own folder."""

import os
import re
import subprocess
import sys
import tomllib

from tests.support.needs import ROOT

MANUAL = (ROOT / "docs" / "plugins.md").read_text()
CARELESS = """
import aibatch_celery
from acme_batches import Acme


class Careless(Acme):
    def list(self, cursor=None):
        return super().list(cursor)._replace(cursor=None)


aibatch_celery.register_provider("careless", Careless)
"""
CARELESS_TEST = """
from aibatch_celery.testing.contract import ProviderContract
from aibatch_celery.testing.simulator.vendors.openrouter import OpenRouter


class OwnVendor(OpenRouter):
    name = "own"


class TestCareless(ProviderContract):
    provider, model, vendor, imports = "careless", "acme/m1", OwnVendor, ["careless"]
"""


def install_from_manual(folder):
    for name, source in re.findall(r"```python\n# (\w+\.py)\n(.*?)```", MANUAL, re.S):
        (folder / name).write_text(source)
    (project,) = map(tomllib.loads, re.findall(r"```toml\n(.*?)```", MANUAL, re.S))
    ((group, points),) = project["project"]["entry-points"].items()
    (info := folder / "acme-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[{group}]\nacme = {points['acme']}\n")


def test_the_manuals_plug_in_passes_the_contract_and_one_that_lists_a_single_page_does_not(tmp_path):
    install_from_manual(tmp_path)
    assert (tmp_path / "acme_batches.py").read_text().count("\n") < 100
    (tmp_path / "careless.py").write_text(CARELESS)
    (tmp_path / "test_careless.py").write_text(CARELESS_TEST)
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-rpf", "-k", "TestAcme or whole_job or reply_was_lost"],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    assert len(re.findall(r"^PASSED \S+TestAcme", run.stdout, re.M)) == 11, run.stdout + run.stderr
    assert re.search(r"^PASSED \S+TestCareless\S+whole_job", run.stdout, re.M)
    (failed,) = re.findall(r"^FAILED (\S+)", run.stdout, re.M)
    assert re.search("TestCareless.*reply_was_lost", failed)
    assert "AssertionError: The bill differs from the answers." in run.stdout
