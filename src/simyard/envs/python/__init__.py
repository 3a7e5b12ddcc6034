"""Gymnasium, PettingZoo and SMAC envs, stepped in this process or in worker processes."""
