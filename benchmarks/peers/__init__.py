"""Workloads of the peer libraries, which run in a separate virtual environment (.venv-peers)."""
