from django.db import models


class Ticket(models.Model):
    text = models.TextField()
    category = models.CharField(max_length=20, blank=True)
    batch_id = models.CharField(max_length=32, db_index=True)
