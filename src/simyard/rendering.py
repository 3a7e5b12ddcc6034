"""Renders the lists of shapes that simulators draw (native/core/render.hpp) as images."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from simyard.specs import Array

SHAPE = np.dtype(
    [("kind", "<u4"), ("color", "<u4"), ("from", "<f4", 2), ("to", "<f4", 2), ("size", "<f4")]
)
# A Python env's drawing is one IMAGE. Its `color` is the size of the PNG or JPEG file that follows
# it, padded to a whole number of shapes.
# native/core/entities.hpp defines ENTITY, whose `to` is its ID and its type index, and ATTRIBUTE.
BOX, DISC, LINE, IMAGE, ENTITY, ATTRIBUTE = range(6)
MAX_LOSSLESS_BYTES = 16 * 1024
JPEG_QUALITY = 80


def encode_image(pixels: Array) -> bytes:
    """Return the drawing of an RGB image, uint8 [height, width, 3]: lossless if that is small."""
    image, file = Image.fromarray(pixels), io.BytesIO()
    image.save(file, "PNG")
    if file.tell() > MAX_LOSSLESS_BYTES:
        file = io.BytesIO()
        image.save(file, "JPEG", quality=JPEG_QUALITY)
    data = file.getvalue()
    header = np.array((IMAGE, len(data), (0, 0), image.size, 0), SHAPE)
    return header.tobytes() + data + bytes(-len(data) % SHAPE.itemsize)


def rasterize(
    drawing: bytes,
    width: int,
    outlines: Sequence[Sequence[tuple[float, float]]] = (),
    view: Array | None = None,
) -> Array:
    """Render `drawing` as an RGB image, uint8 [height, `width`, 3].

    `outlines` has each entity type's polygon; without one, an entity is a disc. `view` is the two
    corners of the area to render, [2, 2]. It defaults to the first shape, a box or an image.
    """
    shapes = np.frombuffer(drawing, SHAPE)
    origin, corner = (shapes[0]["from"], shapes[0]["to"]) if view is None else view
    extent = corner - origin
    scale = width / extent[0]
    image_size = width, max(1, round(extent[1] * scale))
    if shapes[0]["kind"] == IMAGE:
        file = io.BytesIO(drawing[SHAPE.itemsize :])
        return np.array(Image.open(file, formats=["PNG", "JPEG"]).resize(image_size))
    image = Image.new("RGB", image_size, _to_rgba(shapes[0]["color"])[:3])
    canvas = ImageDraw.Draw(image, "RGBA")
    outline_by_type = dict(enumerate(outlines))
    for shape in shapes[shapes["kind"] != ATTRIBUTE]:
        color = _to_rgba(shape["color"])
        endpoints = (np.stack([shape["from"], shape["to"]]) - origin) * scale
        size = float(shape["size"] * scale)
        outline = outline_by_type.get(int(shape["to"][1])) if shape["kind"] == ENTITY else None
        if shape["kind"] == BOX:
            canvas.rectangle(np.sort(endpoints, axis=0).ravel().tolist(), color)
        elif outline:
            canvas.polygon((endpoints[0] + size * np.array(outline)).ravel().tolist(), color)
        elif shape["kind"] in (DISC, ENTITY):
            canvas.circle(endpoints[0].tolist(), size, color)
        else:
            canvas.line(endpoints.ravel().tolist(), color, max(1, round(size)))
            for endpoint in endpoints.tolist():
                canvas.circle(endpoint, size / 2, color)
    return np.array(image)


def select_entities(drawing: bytes) -> Array:
    """Return the ENTITY shapes of `drawing`. An image has none."""
    shapes = np.frombuffer(drawing, SHAPE)
    is_image = len(shapes) and shapes[0]["kind"] == IMAGE
    return shapes[:0] if is_image else shapes[shapes["kind"] == ENTITY]


def _to_rgba(color: int) -> tuple[int, ...]:
    return tuple(int(color).to_bytes(4))
