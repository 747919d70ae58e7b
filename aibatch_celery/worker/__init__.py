"""The thin shell between Celery and the engine."""
