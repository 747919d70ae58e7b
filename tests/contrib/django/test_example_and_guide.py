from aibatch_celery.testing.simulator import Simulator
from tests.contrib.projects import example, run_guide, wait_for_rows

BEFORE_THE_GUIDE = {
    "mysite/settings.py": """
SECRET_KEY, ALLOWED_HOSTS, ROOT_URLCONF = "x", ["testserver"], "mysite.urls"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
INSTALLED_APPS = ["tickets"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
CELERY_BROKER_URL, CELERY_TASK_ALWAYS_EAGER, CELERY_AIBATCH_PRICE_TABLE = "memory://", True, False
""",
    "mysite/urls.py": """
from django.urls import path
from tickets.views import summarise
urlpatterns = [path("", summarise)]
""",
    "tickets/models.py": """
from django.db import models
class Ticket(models.Model):
    text, summary = models.TextField(), models.TextField()
""",
}
PROGRAM = """
import django, mysite
django.setup()
from django.core.management import call_command
from django.test import Client
from tickets.models import Ticket
call_command("migrate", run_syncdb=True, verbosity=0, skip_checks=False)
Client().post("/", {"text": ["a", "b"]})
print(list(Ticket.objects.values_list("summary", flat=True)), Client().post("/aibatch/webhooks/openai/"))
"""


def test_the_example_takes_a_form_through_a_worker_to_its_rows(tmp_path):
    with example("django_project", tmp_path) as site:
        form = {
            "tickets": "I was charged twice\nIt crashes",
            "csrfmiddlewaretoken": site.cookies["csrftoken"],
        }
        assert site.post("/triage/", data=form).status_code == 302
        rows = wait_for_rows(tmp_path, "SELECT text, category FROM tickets_ticket WHERE category != ''", 2)
        assert rows == [("I was charged twice", "billing"), ("It crashes", "bug")]
        assert "billing" in site.get("/").text


def test_the_guide_makes_a_working_project(tmp_path):
    with Simulator() as sim:
        account = sim.providers("openai")["openai"]
        printed = run_guide(
            "django.md", tmp_path, PROGRAM, given=BEFORE_THE_GUIDE, AIBATCH_POLL_INTERVAL="0.01",
            OPENAI_BASE_URL=account["base_url"], OPENAI_API_KEY=account["api_key"],
        )  # fmt: skip
    assert "['Answer to: a', 'Answer to: b'] <HttpResponse status_code=401" in printed
