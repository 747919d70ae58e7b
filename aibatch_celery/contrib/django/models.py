"""The tables of the "django" store, and the model that the admin's pages and permissions hang on."""

from typing import Any

from django.db import models


class NameField(models.CharField):
    """Compares byte by byte, whatever the database's own collation."""

    def db_type(self, connection: Any) -> str | None:
        if connection.vendor == "mysql":
            return f"varbinary({self.max_length})"
        return super().db_type(connection)

    def db_parameters(self, connection: Any) -> Any:
        collation = "C" if connection.vendor == "postgresql" else None
        return {**super().db_parameters(connection), "collation": collation}

    def from_db_value(self, value: str | bytes | None, *_: object) -> str | None:
        return value.decode() if isinstance(value, bytes) else value


class StoredRecord(models.Model):
    namespace = NameField(max_length=128)
    key = NameField(max_length=128)
    version = models.BigIntegerField()
    due = models.FloatField(null=True)
    label = NameField(max_length=128, null=True)
    data = models.BinaryField()

    class Meta:
        default_permissions = ()
        constraints = (models.UniqueConstraint(fields=("namespace", "key"), name="aibatch_record_key"),)
        indexes = (
            models.Index(fields=("namespace", "due"), name="aibatch_record_due"),
            models.Index(fields=("namespace", "label", "key"), name="aibatch_record_label"),
        )


class StoredPage(models.Model):
    namespace = NameField(max_length=128)
    key = NameField(max_length=128)
    name = NameField(max_length=128)
    piece = models.IntegerField()
    data = models.BinaryField()

    class Meta:
        default_permissions = ()
        constraints = (
            models.UniqueConstraint(fields=("namespace", "key", "name", "piece"), name="aibatch_page_piece"),
        )


class Batch(StoredRecord):
    """Never queried: batches are read with `aibatch_celery.find`, from whichever store is in use."""

    class Meta:
        proxy = True
        verbose_name_plural = "batches"
        default_permissions = ("view",)
        permissions = (("cancel_batch", "Can cancel batch"), ("resume_batch", "Can resume batch"))

    def __str__(self) -> str:
        return str(self.pk)
