"""The polygons that distinguish entity types in a replay. Each is about as large as a unit disc."""

import math

type Outline = tuple[tuple[float, float], ...]
"""A polygon's vertices, in radii from the center, with y pointing down. Empty means a disc."""


def create_outline(point_count: int, *radii: float, phase: float = 0) -> Outline:
    """Return a polygon that repeats `radii` `point_count` times, clockwise from the top.

    `phase` rotates it, in units of the angle between two vertices.
    """
    vertices = []
    for index, radius in enumerate(radii * point_count):
        angle = math.tau * (index + phase) / (point_count * len(radii))
        vertices.append((round(radius * math.sin(angle), 3), round(-radius * math.cos(angle), 3)))
    return tuple(vertices)


DISC: Outline = ()
SQUARE = create_outline(4, 1.2, phase=0.5)
DIAMOND = create_outline(4, 1.2)
TRIANGLE = create_outline(3, 1.35)
INVERTED_TRIANGLE = create_outline(3, 1.35, phase=0.5)
PENTAGON = create_outline(5, 1.12)
HEXAGON = create_outline(6, 1.08)
STAR = create_outline(5, 1.25, 0.7)
BURST = create_outline(8, 1.15, 0.8)
CROSS = create_outline(4, 1.1, 1.1, 0.55, phase=-0.5)
# For types that users define. None of them equals one of the above.
SPARE_OUTLINES = (
    create_outline(4, 1.3, 0.7),
    create_outline(4, 1.3, 0.7, phase=1),
    create_outline(3, 1.3, 1.3, 0.6, phase=-0.5),
    create_outline(6, 1.2, 0.72),
    create_outline(3, 1.35, phase=0.25),
    create_outline(3, 1.35, phase=0.75),
    create_outline(5, 1.12, phase=0.5),
    create_outline(2, 1.25, 0.8),
)
# For legends.
BAR: Outline = ((-1.2, -0.35), (1.2, -0.35), (1.2, 0.35), (-1.2, 0.35))
STROKE: Outline = ((-1.1, 0.7), (0.9, -0.9), (1.1, -0.7), (-0.9, 0.9))
