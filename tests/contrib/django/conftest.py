import os

# Django can be configured once in a process, and for good. test_databases.py gives these their own.
collect_ignore = [] if "TEST_DJANGO_DATABASE" in os.environ else ["inside"]
