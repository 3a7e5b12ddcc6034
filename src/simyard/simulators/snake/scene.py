"""The replay scene of Snake."""

from simyard.simulators.outlines import BAR
from simyard.simulators.scenes import Choice, Head, Scene, Symbol, Team, get_color

DIRECTIONS = {"Up": (0, -1), "Right": (1, 0), "Down": (0, 1), "Left": (-1, 0)}


def describe_scene() -> Scene:
    """Return the scene, which is the same for all options."""
    snake_head = Symbol(label="Head", color=get_color("Snake::kHeadColor"))
    moves = [Choice(label=label, direction=direction) for label, direction in DIRECTIONS.items()]
    return Scene(
        entity_types=[snake_head],
        legend=[
            snake_head,
            Symbol(label="Body", color=get_color("Snake::kBodyColor"), outline=BAR),
            Symbol(label="Food", color=get_color("Snake::kFoodColor")),
        ],
        teams=[Team(agent_count=1, heads={"move": Head(choices=moves)})],
    )
