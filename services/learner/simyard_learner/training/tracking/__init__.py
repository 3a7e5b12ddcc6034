"""Experiment trackers. Each runs in a process of its own, which imports no torch."""
