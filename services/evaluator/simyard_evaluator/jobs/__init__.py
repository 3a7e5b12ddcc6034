"""Evaluation jobs: requests, submission, storage, shard leases and the broker."""
