"""Code shared by the Gymnasium, PettingZoo, Stable-Baselines3 and TorchRL adapters."""
