"""Algorithms that turn rollouts into gradient steps. Each registers itself in ALGORITHMS."""
