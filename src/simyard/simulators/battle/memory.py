"""The size of the tables that the C++ rules precompute for a map."""

from collections.abc import Sequence

from simyard.simulators.battle.maps import GROUND


def compute_path_table_bytes(rows: Sequence[str], border: int) -> int:
    """Return the size of the terrain's shortest-path table, without allocating it.

    battle/terrain.cpp stores one byte for each pair of cells, unless the ground inside
    `border` is a single rectangle on one level, where every path is straight.
    """
    width, height = len(rows[0]), len(rows)
    ground_cells = [
        (x, y, rows[y][x])
        for y in range(border, height - border)
        for x in range(border, width - border)
        if rows[y][x] in GROUND
    ]
    if ground_cells:
        xs, ys, levels = zip(*ground_cells, strict=True)
        bounding_area = (max(xs) - min(xs) + 1) * (max(ys) - min(ys) + 1)
        if len(ground_cells) == bounding_area and len(set(levels)) == 1:
            return 0
    return (width * height) ** 2
