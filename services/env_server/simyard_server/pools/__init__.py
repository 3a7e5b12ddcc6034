"""Pools of envs: creation, limits, commands and leases."""
