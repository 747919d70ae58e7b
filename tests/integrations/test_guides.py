"""The guides' code, and what needs a process of its own."""

import os
import re
import subprocess
import sys
import tomllib

import aibatch_celery as aibatch
from tests.support.needs import ROOT


def code_of(guide):
    return "\n\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs" / guide).read_text(), re.DOTALL))


def run(guide, project):
    names = {"app": project.app, "__name__": guide.removesuffix(".md")}
    exec(compile(code_of(guide), guide, "exec"), names)
    return names


def python(*arguments, cwd=ROOT):
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(
        [sys.executable, *arguments], cwd=cwd, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_the_testing_guide_passes_under_pytest_with_the_declared_plugin(tmp_path):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (plugin,) = project["entry-points"]["pytest11"].values()
    (tmp_path / "test_guide.py").write_text(code_of("testing.md"))
    assert "3 passed" in python("-m", "pytest", "-p", plugin, cwd=tmp_path)


def test_the_canvas_guide_runs(project, fake, capsys):
    names = run("canvas.md", project)
    fake.drain()
    assert names["answers"].get() == ["Answer to: Why is the sky blue?"] * 3
    review = aibatch.find(names["reviews"].get()).results()["ad"]
    assert review.text == "Answer to: Review this: Answer to: Write an ad for a kettle."
    assert capsys.readouterr().out == "sales: the batch is stored.\nsupport: the batch is stored.\n"


def test_the_async_guide_runs(project, fake, capsys):
    assert run("async.md", project)["texts"] == {"sky": "Answer to: Why is the sky blue?"}
    assert capsys.readouterr().out == "1 answers\n"


def test_the_pydantic_ai_guide_runs(project, fake):
    fake.responses = {"7": {"category": "bug"}, "8": {"category": "nonsense"}}
    names = run("pydantic-ai.md", project)
    fake.drain()
    assert names["triaged"] == {"7": names["Triage"](category="bug")}
    fake.assert_submitted(id="8", system="Triage this ticket for Acme.")


def test_the_fake_works_under_djangos_test_cases():
    assert "Ran 13 tests" in python("-m", "tests.integrations.django_case")


def test_the_plugin_imports_no_celery_and_the_core_no_framework():
    script = """
import sys

sys.modules["pytest"] = type(sys)("pytest")
sys.modules["pytest"].fixture = lambda function: function
import aibatch_celery.testing.plugin
assert not {"celery", "pydantic"} & set(sys.modules)
del sys.modules["pytest"]

# Kombu imports a little of Django by itself.
import kombu.utils.json
before = set(sys.modules)
import aibatch_celery, celery
aibatch_celery.setup(celery.Celery())
with aibatch_celery.testing.fake():
    aibatch_celery.submit(["a"], model="openai:gpt-5-mini").wait()
added = {name.partition(".")[0] for name in sys.modules.keys() - before}
print(sorted(added & {"pytest", "pydantic_ai", "django", "flask"}))
"""
    assert python("-c", script) == "[]\n"
