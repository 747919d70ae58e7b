"""Starts the simulator, a Celery worker and the site: `python demo.py [PORT]`. It needs no server or key."""

import json
import os
import secrets
import signal
import subprocess
import sys
from pathlib import Path

import django
from celery import current_app
from django.contrib.auth import get_user_model
from django.core.management import call_command

from aibatch_celery.testing.simulator import Simulator


def answer(prompt):
    return {
        "category": "billing" if "charge" in prompt.text else "bug" if "crash" in prompt.text else "other"
    }


def main(port="8000"):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with Simulator(duration=1, respond=answer, seed=secrets.randbits(64)) as simulator:
        os.environ["DJANGO_SETTINGS_MODULE"] = "helpdesk.settings"
        os.environ["AIBATCH_PROVIDERS"] = json.dumps(simulator.providers("openai"))
        django.setup()
        call_command("migrate", verbosity=0)
        # The broker's tables are made now, so that the site and the worker do not race to make them.
        current_app.connection().default_channel.queue_declare("celery")
        admin, _ = get_user_model().objects.get_or_create(username="admin", is_staff=True, is_superuser=True)
        admin.set_password(password := secrets.token_urlsafe(9))
        admin.save()
        print(f"Open http://127.0.0.1:{port}/. For /admin/, log in as admin with {password}", flush=True)

        command = [sys.executable, "-m", "celery", "-A", "helpdesk", "worker", "-P", "solo", "-l", "INFO"]
        with subprocess.Popen(command, cwd=Path(__file__).parent) as worker:
            try:
                call_command("runserver", port, use_reloader=False)
            finally:
                worker.terminate()


if __name__ == "__main__":
    main(*sys.argv[1:])
