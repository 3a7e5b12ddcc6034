"""Renders a replay's frames as images with entity numbers, a caption and a legend."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from simyard.errors import UsageError
from simyard.evaluation.replays import Replay
from simyard.rendering import SHAPE, rasterize, select_entities
from simyard.simulators.scenes import GROUP_SIZE, Symbol
from simyard.specs import Array
from simyard_evaluator.reports.replays.views import compute_views

# Lengths are in pixels.
WIDTH, MAX_HEIGHT = 640, 720
FOLLOWING_HEIGHT = 480  # if the view follows the entities
SUPERSAMPLING = 2
ROW_HEIGHT, PADDING, FONT_SIZE, SYMBOL_RADIUS = 20, 10, 13, 6
NUMBER_SIZE_RANGE = 9, 18
SIZE_MULTIPLE = 2  # H.264 needs even dimensions.
PANEL_COLOR, TEXT_COLOR = "#0b1120", "#f1f5f9"


class VideoFrameRenderer:
    """Renders the frames of one replay, all with the same `size`."""

    def __init__(self, replay: Replay) -> None:
        if not any(replay.sizes):
            raise UsageError(f"this replay has no frames, because {replay.env} could not render")
        self._replay, self._views = replay, compute_views(replay)
        self._background, *frames = replay.decode_drawings()
        self._frames = frames[:1]
        for frame in frames[1:]:  # An empty frame repeats the last image.
            self._frames.append(frame or self._frames[-1])
        extent = np.frombuffer(self._background + self._frames[0], SHAPE)[0]
        self._extent = np.array([extent["from"], extent["to"]], float)
        extent_width, extent_height = self._extent[1] - self._extent[0]
        height = np.clip(round(WIDTH * extent_height / extent_width), 1, MAX_HEIGHT)
        self._stage_size = np.array([WIDTH, height if self._views is None else FOLLOWING_HEIGHT])
        self._number_fonts = {
            size: ImageFont.load_default(size)
            for size in range(NUMBER_SIZE_RANGE[0], NUMBER_SIZE_RANGE[1] + 1)
        }
        self._font = ImageFont.load_default(FONT_SIZE)
        self._template = self._create_template()
        self.size = self._template.size

    def render_frame(self, step: int) -> Image.Image:
        """Return the image of `step`."""
        view = self._extent if self._views is None else self._views[step]
        scale = (self._stage_size / (view[1] - view[0])).min()
        if self._views is not None:
            view = view.mean(0) + np.outer([-0.5, 0.5], self._stage_size / scale)
        width = max(1, round((view[1, 0] - view[0, 0]) * scale))
        frame = self._frames[step]
        outlines = [symbol.outline for symbol in self._replay.scene.entity_types]
        pixels = rasterize(self._background + frame, SUPERSAMPLING * width, outlines, view)
        stage = Image.fromarray(pixels).reduce(SUPERSAMPLING)
        self._draw_numbers(stage, select_entities(frame), view[0], scale)
        image = self._template.copy()
        image.paste(stage, ((WIDTH - width) // 2, 0))
        self._draw_caption(image, step)
        return image

    def _draw_numbers(
        self, stage: Image.Image, entities: Array, origin: Array, scale: float
    ) -> None:
        canvas = ImageDraw.Draw(stage)
        for entity in entities:
            group, number = divmod(int(entity["to"][0]), GROUP_SIZE)
            if group < len(self._replay.scene.group_names):
                font = self._number_fonts[int(np.clip(entity["size"] * scale, *NUMBER_SIZE_RANGE))]
                x, y = ((entity["from"] - origin) * scale).tolist()
                canvas.text(
                    (x, y), str(number), TEXT_COLOR, font, "mm",
                    stroke_width=1, stroke_fill=PANEL_COLOR,
                )  # fmt: skip

    def _draw_caption(self, image: Image.Image, step: int) -> None:
        replay, last_step = self._replay, len(self._frames) - 1
        status = f"step {step} of {last_step}, return {replay.returns[step]:g}"
        if step == last_step:
            status += f": {replay.outcome}"
        canvas, y = ImageDraw.Draw(image), int(self._stage_size[1]) + PADDING + ROW_HEIGHT // 2
        canvas.text((PADDING, y), replay.env, TEXT_COLOR, self._font, "lm")
        canvas.text((WIDTH - PADDING, y), status, TEXT_COLOR, self._font, "rm")

    def _create_template(self) -> Image.Image:
        """Return an image that has the legend, below the space for the stage and the caption."""
        placements: list[tuple[float, int, Symbol]] = []
        x, y = float(WIDTH), int(self._stage_size[1]) + PADDING + ROW_HEIGHT // 2
        for symbol in self._replay.scene.legend:
            entry_width = 3 * SYMBOL_RADIUS + self._font.getlength(symbol.label) + PADDING
            if x + entry_width > WIDTH:
                x, y = PADDING, y + ROW_HEIGHT
            placements.append((x, y, symbol))
            x += entry_width
        height = y + ROW_HEIGHT
        image = Image.new("RGB", (WIDTH, height + height % SIZE_MULTIPLE), PANEL_COLOR)
        canvas = ImageDraw.Draw(image)
        for x, y, symbol in placements:
            center = x + SYMBOL_RADIUS, y
            if symbol.outline:
                vertices = center + SYMBOL_RADIUS * np.array(symbol.outline)
                canvas.polygon(vertices.ravel().tolist(), symbol.color)
            else:
                canvas.circle(center, SYMBOL_RADIUS, symbol.color)
            canvas.text((x + 3 * SYMBOL_RADIUS, y), symbol.label, TEXT_COLOR, self._font, "lm")
        return image
