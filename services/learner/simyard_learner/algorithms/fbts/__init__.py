"""Feedback-based tree search."""
