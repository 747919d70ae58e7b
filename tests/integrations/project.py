"""A user's project, whose broker, result backend and store lead nowhere."""

from contextlib import ExitStack

from celery import Celery

import aibatch_celery as aibatch

MODEL = "openai:gpt-5-mini"


class Project(ExitStack):
    def __init__(self, **config):
        super().__init__()
        nowhere = "redis://127.0.0.1:1/0"
        self.app = app = Celery("project", set_as_current=False, fixups=[], broker=nowhere, backend=nowhere)
        app.conf.update({"aibatch_price_table": False, **config})
        self.client = aibatch.setup(app)
        self.saved, self.alerts = [], []

        @app.task(shared=False)
        def save(batch_id):
            self.saved.append({result.id: result for result in self.client.find(batch_id).results()})
            return batch_id

        @app.task(shared=False)
        def alert(batch_id, error):
            self.alerts.append(error)

        self.save, self.alert = save, alert

    def task(self, function, **options):
        return self.app.task(function, shared=False, **options)

    def submit(self, requests, model=MODEL, **options):
        return self.client.submit(requests, model=model, **options).then(self.save.s()).catch(self.alert.s())

    def connect(self, signal, receiver):
        signal.connect(receiver, sender=self.app, weak=False)
        self.callback(signal.disconnect, receiver, sender=self.app)

    def texts(self):
        return [{request_id: result.text for request_id, result in saved.items()} for saved in self.saved]
