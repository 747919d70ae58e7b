"""Running the examples, and the code of the guides."""

import os
import re
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager, suppress

import httpx

from tests.support.cluster import until
from tests.support.needs import ROOT, free_port


def guide_files(name):
    """Each Python block of a guide, by the path in its first line."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / name).read_text(), re.DOTALL)
    return {re.match(r"# (\S+\.py)\n", block)[1]: block for block in blocks}


def run_guide(name, folder, program, *, given=None, **environment):
    """The guide's blocks are added to the `given` files. Returns what `program` printed."""
    for path, text in [*(given or {}).items(), *guide_files(name).items()]:
        (folder / path).parent.mkdir(exist_ok=True)
        with (folder / path).open("a") as file:
            file.write(text)
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **environment}
    run = subprocess.run(
        [sys.executable, "-c", program], cwd=folder, env=environment, stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT, text=True,
    )  # fmt: skip
    assert run.returncode == 0, run.stdout
    return run.stdout


@contextmanager
def example(name, folder):
    """An HTTP client of the example's site, started with its one command."""
    port, log = free_port(), folder / "demo.log"
    with (
        log.open("w") as output,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as site,
    ):
        demo = subprocess.Popen(
            [sys.executable, f"examples/{name}/demo.py", str(port)],
            cwd=ROOT,
            env={**os.environ, "DATA_DIR": str(folder)},
            stdout=output,
            stderr=output,
            start_new_session=True,
        )

        def is_up():
            assert demo.poll() is None
            with suppress(httpx.ConnectError):
                return site.get("/")

        try:
            until(is_up, what="the site")
            yield site
            demo.terminate()
            assert demo.wait() == 0
            assert "Traceback" not in log.read_text()
        finally:
            print(log.read_text())
            with suppress(ProcessLookupError):
                os.killpg(demo.pid, signal.SIGKILL)
            demo.wait()


def wait_for_rows(folder, query, count):
    def rows():
        with closing(sqlite3.connect(folder / "db.sqlite3", timeout=30)) as database:
            found = database.execute(query).fetchall()
        return len(found) == count and found

    return until(rows, what="the rows")
