"""Analyses of a trained policy that only reports show."""
