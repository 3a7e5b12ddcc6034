"""Confidence intervals, and what they need to know about an episode metric."""
