from celery import Celery

import aibatch_celery as aibatch

app = Celery("project")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()
aibatch.setup(app)
