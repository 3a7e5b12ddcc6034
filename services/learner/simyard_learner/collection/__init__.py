"""Rollout collection: the collector, exploration, start states and self-play."""
