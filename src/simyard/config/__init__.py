"""Typed settings, the files and arguments that hold them, and their limits."""
