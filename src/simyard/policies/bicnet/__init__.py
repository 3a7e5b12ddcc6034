"""BiCNet, its published form, and its communication baselines."""
