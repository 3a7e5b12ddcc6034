"""Envs on an env server: the connection, and recovery after a failure."""
