"""Runs tensor functions eagerly, compiled, or as CUDA graphs, with the same results."""
