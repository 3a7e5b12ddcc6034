"""IQL, VDN and QMIX: recurrent Q-learning for teams, with a choice of mixer."""
