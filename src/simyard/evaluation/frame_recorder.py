"""Collects the drawings of one episode for a replay."""

from simyard.envs.base import VectorEnv

MAX_IMAGE_BYTES = 16 << 20  # of one replay


class FrameRecorder:
    """Draws slot 0 of a native env at every step."""

    def __init__(self, env: VectorEnv) -> None:
        env.keep_final_frames([0])
        self.background = env.draw(None)
        self.frames: list[bytes] = []
        self._env = env

    def record_frame(self, is_final: bool, overlay: bytes) -> None:
        """Append the current frame, or the one on which the episode ended, under `overlay`."""
        self.frames.append((self._env.draw_final(0) if is_final else self._env.draw(0)) + overlay)


class ImageRecorder(FrameRecorder):
    """Records a Python env's images, at a rate that halves whenever they exceed MAX_IMAGE_BYTES.

    A skipped frame is empty, and the player shows the last image before it.
    """

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        self._interval, self._byte_count = 1, 0

    def record_frame(self, is_final: bool, overlay: bytes) -> None:
        """Append the current image, unless this step is skipped. The final one never is."""
        if len(self.frames) % self._interval and not is_final:
            self.frames.append(b"")
            return
        super().record_frame(is_final, b"")
        self._byte_count += len(self.frames[-1])
        if self._byte_count > MAX_IMAGE_BYTES and not is_final:
            self._interval *= 2
            self.frames = [
                b"" if index % self._interval else frame for index, frame in enumerate(self.frames)
            ]
            self._byte_count = sum(map(len, self.frames))


class BlankRecorder(FrameRecorder):
    """Records empty frames, for an env that cannot render."""

    def __init__(self, env: VectorEnv) -> None:
        self.background, self.frames = b"", []

    def record_frame(self, is_final: bool, overlay: bytes) -> None:
        """Append an empty frame."""
        self.frames.append(b"")
