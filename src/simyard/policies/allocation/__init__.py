"""HATT and its flat baseline, for capcoal and delivcoal."""
