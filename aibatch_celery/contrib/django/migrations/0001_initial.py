from django.db import migrations, models

from aibatch_celery.contrib.django.models import NameField


class Migration(migrations.Migration):
    initial = True

    operations = (
        migrations.CreateModel(
            name="StoredPage",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("namespace", NameField(max_length=128)),
                ("key", NameField(max_length=128)),
                ("name", NameField(max_length=128)),
                ("piece", models.IntegerField()),
                ("data", models.BinaryField()),
            ],
            options={
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(
                        fields=("namespace", "key", "name", "piece"), name="aibatch_page_piece"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="StoredRecord",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("namespace", NameField(max_length=128)),
                ("key", NameField(max_length=128)),
                ("version", models.BigIntegerField()),
                ("due", models.FloatField(null=True)),
                ("label", NameField(max_length=128, null=True)),
                ("data", models.BinaryField()),
            ],
            options={
                "default_permissions": (),
                "indexes": [
                    models.Index(fields=["namespace", "due"], name="aibatch_record_due"),
                    models.Index(fields=["namespace", "label", "key"], name="aibatch_record_label"),
                ],
                "constraints": [
                    models.UniqueConstraint(fields=("namespace", "key"), name="aibatch_record_key")
                ],
            },
        ),
        migrations.CreateModel(
            name="Batch",
            fields=[],
            options={
                "verbose_name_plural": "batches",
                "permissions": (("cancel_batch", "Can cancel batch"), ("resume_batch", "Can resume batch")),
                "proxy": True,
                "default_permissions": ("view",),
                "indexes": [],
                "constraints": [],
            },
            bases=("aibatch.storedrecord",),
        ),
    )
