"""Installs OGX in an environment of its own, and serves it on loopback."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from tests.support.cluster import until
from tests.support.needs import ROOT, free_port

VERSION = "1.5.0"
MODEL = "simulator/some-model"
ENVIRONMENT = ROOT / ".venv-ogx"


def find_python():
    candidates = [shutil.which("python3.12")]
    if shutil.which("pyenv"):
        root = subprocess.run(["pyenv", "root"], capture_output=True, text=True).stdout.strip()
        candidates += Path(root).glob("versions/3.12*/bin/python")
    for python in filter(None, candidates):
        # A pyenv shim is on PATH even when its version is not selected, and then fails.
        if subprocess.run([python, "--version"], capture_output=True).returncode == 0:
            return python
    sys.exit("OGX needs Python 3.12. Put python3.12 on PATH, or run: pyenv install 3.12")


def install():
    done = ENVIRONMENT / f"installed-{VERSION}"
    if not done.exists():
        print(f"Installing OGX {VERSION} into {ENVIRONMENT.name}", flush=True)
        subprocess.run([find_python(), "-m", "venv", "--clear", ENVIRONMENT], check=True)
        pip = [ENVIRONMENT / "bin" / "python", "-m", "pip", "--disable-pip-version-check", "--quiet"]
        subprocess.run([*pip, "install", "--no-compile", f"ogx=={VERSION}"], check=True)
        done.touch()
    return ENVIRONMENT / "bin" / "ogx"


def configuration(folder, chat_url, port):
    def provider(name, kind, **config):
        return [{"provider_id": name, "provider_type": kind, "config": config}]

    def table(name):
        return {"table_name": name, "backend": "sql_default"}

    model_server, model = MODEL.split("/")
    return {
        "version": 2,
        "distro_name": "aibatch",
        "apis": ["batches", "files", "inference"],
        "providers": {
            "inference": provider(model_server, "remote::vllm", base_url=chat_url, api_token="sim-key"),
            "files": provider(
                "files", "inline::localfs", storage_dir=f"{folder}/files", metadata_store=table("files")
            ),
            "batches": provider("batches", "inline::reference", sqlstore=table("batches")),
        },
        "storage": {
            "backends": {
                "kv_default": {"type": "kv_sqlite", "db_path": f"{folder}/kv.db"},
                "sql_default": {"type": "sql_sqlite", "db_path": f"{folder}/sql.db"},
            }
        },
        "registered_resources": {"models": [{"model_id": model, "provider_id": model_server}]},
        "server": {"host": "127.0.0.1", "port": port, "insecure": True},
    }


@contextmanager
def serving(program, folder, chat_url):
    """Yields OGX's base URL."""
    port, config, log = free_port(), folder / "config.yaml", folder / "ogx.log"
    config.write_text(json.dumps(configuration(folder, chat_url, port)))
    url = f"http://127.0.0.1:{port}/v1"
    # Nothing else is passed on, so it finds no key, proxy or telemetry collector.
    variables = {"PATH": os.environ["PATH"], "HOME": str(folder), "OTEL_SDK_DISABLED": "true"}
    with log.open("w") as output:
        server = subprocess.Popen(
            [program, "run", config], cwd=folder, env=variables, stdout=output, stderr=output
        )

    def is_up():
        assert server.poll() is None, "OGX stopped"
        with suppress(httpx.TransportError):
            return client.get(f"{url}/batches").is_success

    try:
        with httpx.Client(trust_env=False) as client:
            until(is_up, timeout=180, what="OGX")
        yield url
    except BaseException:
        print(log.read_text()[-8000:], file=sys.stderr)
        raise
    finally:
        server.kill()
        server.wait()
