"""Generates the reference pages from the code, and builds the manual as a site. Run `make docs`."""

from pathlib import Path

ROOT = Path(__file__).parents[1]
