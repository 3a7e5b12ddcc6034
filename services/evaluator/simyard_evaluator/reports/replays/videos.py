"""Encodes a replay as an animated GIF or an MP4 file."""

import importlib
import io
import math
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from simyard.evaluation.replays import Replay
from simyard_evaluator.reports.replays.video_frames import VideoFrameRenderer

MIN_FRAME_RATE, MAX_FRAME_RATE = 5, 25  # frames per second
TARGET_SECONDS = 12  # The frame rate rises above the minimum to keep to this duration.
MAX_GIF_FRAMES = 400  # Pillow holds all of them in memory.
MAX_MP4_FRAMES = 1500
FINAL_FRAME_SECONDS = 2


def select_steps(step_count: int, max_frame_count: int) -> list[int]:
    """Return at most `max_frame_count` steps at a constant stride, from 0 to `step_count`."""
    stride = max(1, math.ceil(step_count / (max_frame_count - 1)))
    return [*range(0, step_count, stride), step_count]


def encode_gif(replay: Replay) -> bytes:
    """Return `replay` as a GIF that loops."""
    renderer = VideoFrameRenderer(replay)
    steps = select_steps(len(replay.returns) - 1, MAX_GIF_FRAMES)
    frame_milliseconds = round(1000 / _compute_frame_rate(len(steps)), -1)  # GIF's resolution
    durations = [frame_milliseconds] * (len(steps) - 1) + [1000 * FINAL_FRAME_SECONDS]
    images, file = map(renderer.render_frame, steps), io.BytesIO()
    next(images).save(file, "GIF", save_all=True, append_images=images, duration=durations, loop=0)
    return file.getvalue()


def require_mp4_encoder() -> None:
    """Raise ModuleNotFoundError unless the packages of `encode_mp4` are installed."""
    for name in ("imageio", "imageio_ffmpeg"):
        importlib.import_module(name)


def encode_mp4(replay: Replay) -> bytes:
    """Return `replay` as an H.264 video."""
    import imageio.v2 as imageio  # of the extra `video`

    renderer = VideoFrameRenderer(replay)
    steps = select_steps(len(replay.returns) - 1, MAX_MP4_FRAMES)
    frame_rate = _compute_frame_rate(len(steps))
    with tempfile.TemporaryDirectory(prefix="simyard-") as directory:
        path = Path(directory, "replay.mp4")
        with imageio.get_writer(path, fps=frame_rate, macro_block_size=1) as writer:
            for step in steps:
                pixels = np.asarray(renderer.render_frame(step))
                for _ in range(FINAL_FRAME_SECONDS * frame_rate if step == steps[-1] else 1):
                    writer.append_data(pixels)
        return path.read_bytes()


def _compute_frame_rate(frame_count: int) -> int:
    return min(max(frame_count // TARGET_SECONDS, MIN_FRAME_RATE), MAX_FRAME_RATE)


VIDEO_ENCODERS: dict[str, Callable[[Replay], bytes]] = {".gif": encode_gif, ".mp4": encode_mp4}
"""The encoder of each file suffix."""
