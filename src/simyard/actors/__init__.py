"""The action selection interface, and the actors that need no simyard policy."""
