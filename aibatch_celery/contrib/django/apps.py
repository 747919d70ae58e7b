from django.apps import AppConfig
from django.core import checks

from .checks import check_aibatch


class AIBatchConfig(AppConfig):
    name = "aibatch_celery.contrib.django"
    label = "aibatch"
    verbose_name = "AI batches"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        checks.register(check_aibatch, "aibatch")
