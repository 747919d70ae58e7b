"""The Django project of these tests, and of the workers that they start."""
