"""An episode stored as its first snapshot and its actions, and simulated again for its frames."""

from dataclasses import dataclass, field
from pathlib import Path

from simyard.envs.base import PoolOptions
from simyard.envs.local import LocalEnv
from simyard.errors import StoreError
from simyard.simulators import get_entity_outlines
from simyard.specs import Actions, Array, EnvSpec

WIDTH = 512  # pixels
FRAME_MILLISECONDS = 200


@dataclass
class Replay:
    """The record of one episode."""

    spec: EnvSpec
    start: bytes  # a snapshot
    actions: list[Actions] = field(default_factory=list)

    def render_last_frame(self) -> Array:
        """Return the frame after the last action: uint8 [height, WIDTH, 3]."""
        from simyard.rendering import rasterize  # Pillow is slow to import, and rarely needed

        return rasterize(self._draw_frames()[-1], WIDTH, get_entity_outlines(self.spec))

    def save(self, path: Path) -> None:
        """Write all frames to `path` as an animated GIF."""
        from PIL import Image

        from simyard.rendering import rasterize

        outlines = get_entity_outlines(self.spec)
        images = (rasterize(frame, WIDTH, outlines) for frame in self._draw_frames())
        first, *rest = map(Image.fromarray, images)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            first.save(path, save_all=True, append_images=rest, duration=FRAME_MILLISECONDS, loop=0)
        except OSError as error:
            raise StoreError(f"cannot write {path}: {error.strerror}") from None

    def _draw_frames(self) -> list[bytes]:
        with LocalEnv(self.spec.env_id, self.spec.options, PoolOptions()) as env:
            env.restore(self.start)
            env.keep_final_frames()
            frames = [env.draw(0)]
            for step in map(env.step, self.actions):
                frames += [env.draw_final(0) if step.ended[0] else env.draw(0)]
            return [env.draw(None) + frame for frame in frames]
