import pytest

pytest.register_assert_rewrite("aibatch_celery.testing.contract")
