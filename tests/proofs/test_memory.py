import subprocess
import sys

import pytest

from tests.support.needs import ROOT


@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")
def test_a_job_of_a_gigabyte_runs_in_under_300_megabytes(tmp_path):
    store = tmp_path / "store.sqlite3"
    try:
        printed = subprocess.check_output([sys.executable, "-m", "tests.proofs.gigabyte", store], cwd=ROOT)
    finally:
        store.unlink(missing_ok=True)
    sent, right, peak = map(int, printed.split())
    assert (sent > 10**9, right) == (True, 1000)
    assert peak < 300 * 10**6
