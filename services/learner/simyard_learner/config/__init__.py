"""Recipes, and the configuration of a new or resumed run."""
