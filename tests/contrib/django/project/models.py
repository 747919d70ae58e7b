from django.db import models


class Ticket(models.Model):
    text = models.TextField()
    answer = models.TextField(default="")
    signalled = models.TextField(default="")
