"""Ratings of a run's checkpoints, from a tournament."""
