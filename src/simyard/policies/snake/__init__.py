"""Networks for Snake."""
