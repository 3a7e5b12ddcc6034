"""Training data: rollouts, the replay buffer and demonstrations."""
