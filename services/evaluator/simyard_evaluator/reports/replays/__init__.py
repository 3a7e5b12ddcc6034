"""Replays as web pages and as videos."""
