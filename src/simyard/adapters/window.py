"""An on-screen window for frames, drawn by Gymnasium's HumanRendering wrapper."""

from typing import Any, Self

import gymnasium
from gymnasium.wrappers import HumanRendering

from simyard.adapters.managed import RENDER_FPS, RENDER_MODES
from simyard.specs import Array


class Window:
    """Opens at the first frame. A copy of it is a new window that is not open yet."""

    def __init__(self) -> None:
        self._source = _FrameSource()
        self._display: gymnasium.Env[Any, Any] | None = None

    def show_frame(self, frame: Array) -> None:
        """Display `frame`, uint8 [height, width, 3], at no more than RENDER_FPS frames a second."""
        self._source.frame = frame
        if self._display is None:
            self._display = HumanRendering(self._source)
        self._display.reset()  # the wrapper draws on every reset

    def close(self) -> None:
        """Close the window. A later frame opens another."""
        if self._display is not None:
            self._display.close()
        self._display = None

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        return type(self), ()


class _FrameSource(gymnasium.Env[Any, Any]):
    frame: Array

    def __init__(self) -> None:
        self.metadata = {"render_modes": list(RENDER_MODES), "render_fps": RENDER_FPS}
        self.render_mode = "rgb_array"

    def render(self) -> Any:
        return self.frame
