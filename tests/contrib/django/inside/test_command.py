from io import StringIO

import pytest
from django.core.management import CommandError, call_command, execute_from_command_line

from aibatch_celery import api
from tests.contrib.django.project.celery import app
from tests.support.world import prompts


@pytest.fixture
def batch(make_world, monkeypatch):
    world = make_world("django")
    monkeypatch.setattr(app.aibatch, "_engine", world.engine)
    monkeypatch.setattr(api, "_current", app.aibatch)
    return world.finish(prompts(1))


def manage(*words):
    execute_from_command_line(["manage.py", *words])


def test_the_command_runs_against_the_projects_app(batch, capsys):
    manage("aibatch", "list", "--json", "--settings=tests.contrib.django.project.settings")
    assert batch.id in capsys.readouterr().out


@pytest.mark.parametrize("words", [("aibatch", "--help"), ("help", "aibatch")])
def test_help_is_the_commands_own(words, capsys):
    manage(*words)
    assert "manage.py aibatch [OPTIONS] COMMAND" in capsys.readouterr().out


def test_a_failure_is_an_exit_status_or_from_python_an_exception(batch, capsys):
    with pytest.raises(SystemExit) as stop:
        manage("aibatch", "cancel", "nosuchbatch")
    assert stop.value.code
    assert "nosuchbatch" in capsys.readouterr().err
    with pytest.raises(CommandError, match="nosuchbatch"):
        call_command("aibatch", "cancel", "nosuchbatch")


def test_call_command_captures_the_output(batch):
    output = StringIO()
    call_command("aibatch", "list", "--json", stdout=output)
    assert batch.id in output.getvalue()
