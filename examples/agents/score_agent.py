"""Scores a recurrent agent: `python score_agent.py [EVALUATOR]`.

With an evaluator's address it needs only the base install, and the evaluator stores the job.
"""

import sys

import numpy as np

from simyard import AgentBatch, evaluate

FIRST_ATTACK = 6  # the actions before it are no-op, stop and the four moves
MOVE_EAST = 4


def attack_previous_target(batch: AgentBatch) -> tuple[np.ndarray, np.ndarray]:
    """Keep attacking the last target if possible, or else another enemy, or else move east."""
    choices = np.arange(batch.mask.shape[2])
    preferences = 2 * (choices >= FIRST_ATTACK) + (choices == MOVE_EAST)
    if batch.state is not None:
        preferences = preferences + 2 * ((choices == batch.state) & (choices >= FIRST_ATTACK))
    actions = np.where(batch.mask, preferences, -1).argmax(axis=2)  # [rows, agents]
    return actions, actions[:, :, None]  # the second item is the next call's `batch.state`


if __name__ == "__main__":
    address = sys.argv[1] if len(sys.argv) > 1 else None
    result = evaluate(attack_previous_target, "battle/3m", episodes=200, address=address)
    print("won", result.metrics["won"])
