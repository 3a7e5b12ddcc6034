"""The Celery workers that run jobs, and their supervisor."""
