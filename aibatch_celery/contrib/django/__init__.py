"""The Django app: system checks, `manage.py aibatch`, admin pages, a webhook view and the store's tables."""
