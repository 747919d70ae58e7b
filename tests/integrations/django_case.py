"""A project's tests under Django's own runner. `test_in_other_processes` runs this file."""

import sys
from contextlib import suppress

import django
from asgiref.sync import async_to_sync
from celery import Celery
from django.conf import settings
from django.db import transaction
from django.test import TestCase, TransactionTestCase
from django.test.runner import DiscoverRunner

import aibatch_celery as aibatch
from aibatch_celery import testing

MODEL = "openai:gpt-5-mini"
settings.configure(
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
    INSTALLED_APPS=["django.contrib.contenttypes"],
    CELERY_BROKER_URL="redis://127.0.0.1:1/0",
    CELERY_TASK_ALWAYS_EAGER=False,
    CELERY_AIBATCH_PRICE_TABLE=False,
)
django.setup()
from django.contrib.contenttypes.models import ContentType as Row  # noqa: E402

app = Celery("project")
app.config_from_object("django.conf:settings", namespace="CELERY")
aibatch.setup(app)


@app.task
def save(batch_id):
    for result in aibatch.find(batch_id).results():
        Row.objects.filter(pk=result.id).update(model=result.text)


def rows():
    return Row.objects.filter(app_label="tickets").values_list("pk", "model")


def view():
    with transaction.atomic():
        Row.objects.create(app_label="tickets", model="new")
        return aibatch.submit(rows(), model=MODEL).then(save.s())


class Cases:
    def setUp(self):
        self.fake = self.enterContext(testing.fake("triaged"))

    def assert_saved(self):
        self.assertEqual([model for _, model in rows()], ["triaged"])
        self.fake.assert_submitted_times(1)

    def test_a_submit_in_the_programs_own_transaction_runs_at_drain(self):
        view()
        self.fake.assert_submitted(prompt="new")
        self.fake.drain()
        self.assert_saved()

    def test_wait_runs_it_too(self):
        view().wait()
        self.assert_saved()

    def test_a_rollback_submits_nothing(self):
        with suppress(KeyError), transaction.atomic():
            batch = view()
            self.fake.assert_nothing_submitted()
            raise KeyError
        self.fake.drain()
        self.fake.assert_nothing_submitted()
        self.assertRaisesRegex(AssertionError, "roll back", batch.wait)

    def test_a_rollback_around_an_async_submit_submits_nothing(self):
        with suppress(KeyError), transaction.atomic():
            async_to_sync(aibatch.current().submit_async)(["a"], model=MODEL)
            raise KeyError
        self.fake.assert_nothing_submitted()

    def test_a_step_runs_with_no_broker(self):
        with transaction.atomic():
            Row.objects.create(app_label="tickets", model="new")
            step = aibatch.step(rows(), model=MODEL)
        (step | save.s()).delay()
        self.assert_saved()

    async def test_an_async_caller_streams_its_uncommitted_rows(self):
        await Row.objects.acreate(app_label="tickets", model="new")
        batch = await aibatch.submit_async(rows(), model=MODEL, then=save.s())
        await batch.wait_async()
        self.assertEqual([model async for _, model in rows()], ["triaged"])


class InTestCase(Cases, TestCase):
    def test_running_the_commit_hooks_by_hand_changes_nothing(self):
        with self.captureOnCommitCallbacks(execute=True):
            view()
        self.fake.drain()
        self.assert_saved()


class InTransactionTestCase(Cases, TransactionTestCase):
    pass


sys.exit(DiscoverRunner().run_tests(["__main__"]))
