"""The window of `render("human")`, and the overlay of the agents' fields of view."""

from collections.abc import Sequence

import numpy as np

from simyard.errors import OptionError, UsageError
from simyard.smac.units import DebugLine
from simyard.specs import Array

LINE_COLOR = (248, 250, 252)


class Window:
    """Displays frames with pygame, as SMAC does."""

    mode = "human"

    def __init__(self, title: str) -> None:
        try:
            import pygame
        except ModuleNotFoundError:
            raise OptionError(
                "render(mode='human') needs pygame: run pip install pygame-ce, or use 'rgb_array'"
            ) from None
        try:
            pygame.display.init()
        except pygame.error as error:
            raise UsageError(f"render(mode='human') cannot open a window: {error}") from None
        pygame.display.set_caption(title)
        self._pygame = pygame

    def show_frame(self, frame: Array) -> None:
        """Display `frame`, which is uint8 [height, width, 3]."""
        pygame = self._pygame
        pygame.display.init()  # another env may have closed the process's one window
        image = pygame.surfarray.make_surface(frame.swapaxes(0, 1))
        screen = pygame.display.get_surface()
        if screen is None or screen.get_size() != image.get_size():
            screen = pygame.display.set_mode(image.get_size())
        screen.blit(image, (0, 0))
        pygame.event.pump()
        pygame.display.flip()

    def close(self) -> None:
        """Close the window."""
        self._pygame.display.quit()


def draw_lines(frame: Array, lines: Sequence[DebugLine], map_width: int) -> Array:
    """Return a copy of `frame` with `lines`, whose points are in map cells with y northward."""
    from PIL import Image, ImageDraw  # Pillow is slow to import, and rarely needed

    image = Image.fromarray(frame)
    scale, canvas = image.width / map_width, ImageDraw.Draw(image)
    for debug_line in lines:
        ends = (debug_line.line.p0, debug_line.line.p1)
        canvas.line([(end.x * scale, image.height - end.y * scale) for end in ends], LINE_COLOR)
    return np.array(image)
