"""The threads and the ranks that share one training run."""
