"""The camera of a replay, which follows the entities smoothly."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from simyard.evaluation.replays import Replay
from simyard.rendering import select_entities
from simyard.specs import Array

SMOOTHING_STEPS = 4  # before and after each frame
MARGIN_FRACTION = 0.1  # of the scene's `min_view_size`


def compute_views(replay: Replay) -> Array | None:
    """Return the corners of a box around each frame's entities, [frames, 2, 2].

    Return None if the replay should show its whole background.
    """
    min_size = replay.scene.min_view_size
    if min_size is None:
        return None
    boxes = []
    for frame in replay.decode_drawings()[1:]:
        entities = select_entities(frame)
        if len(entities):
            margins = entities["size"][:, None] + MARGIN_FRACTION * min_size
            boxes.append([(entities["from"] - margins).min(0), (entities["from"] + margins).max(0)])
        elif boxes:
            boxes.append(boxes[-1])
        else:
            return None
    # Every box that is averaged for a frame contains that frame's entities.
    windows = _get_windows(np.array(boxes, float))
    enclosing = np.stack([windows[:, 0].min(-1), windows[:, 1].max(-1)], axis=1)
    lows, highs = _get_windows(enclosing).mean(-1).swapaxes(0, 1)
    padding = np.maximum(min_size - (highs - lows), 0) / 2
    return np.stack([lows - padding, highs + padding], axis=1)


def _get_windows(boxes: Array) -> Array:
    """Return each frame's neighbors along a new last axis."""
    padded = np.pad(boxes, [(SMOOTHING_STEPS, SMOOTHING_STEPS), (0, 0), (0, 0)], mode="edge")
    return sliding_window_view(padded, 2 * SMOOTHING_STEPS + 1, axis=0)
