"""Hosted envs: third-party envs that run in worker processes."""
