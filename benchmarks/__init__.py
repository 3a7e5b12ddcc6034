"""Benchmarks of simyard and its peers. Run `make bench`; docs/results/index.md gives the method."""
