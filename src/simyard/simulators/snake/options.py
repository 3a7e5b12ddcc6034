"""Snake's options."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from simyard.simulators.base import REWARD_OPTION, EnvOptions

SideLength = Annotated[int, Field(ge=4, le=256)]
Reward = Annotated[float, Field(ge=-1e9, le=1e9), REWARD_OPTION]


class SnakeOptions(EnvOptions):
    """The board size, observation format and rewards of Snake."""

    RENAMED_KEYS: ClassVar[Mapping[str, str]] = {"patience": "starvation_timeout"}

    width: SideLength = 20
    """The number of playable cells in a row."""
    height: SideLength = 15
    """The number of playable cells in a column."""
    view: Literal["planes", "cells"] = "planes"
    """The encoding of the board: six binary planes, or one byte per cell."""
    body_order: bool = False
    """Whether to add the observation `order`, which rises along the body to 255 at the head."""
    diagnostics: bool = False
    """Whether to add the episode metrics hit_wall, hit_body, looped and split.

    They give the reason that an episode ended.
    """
    tail: Literal["solid", "passable"] = "solid"
    """Whether the head may enter the cell that the tail is leaving."""
    starvation_timeout: int = Field(100, ge=1, le=10_000)
    """The number of moves without food, per unit of the snake's length, that truncates a game."""
    move_reward: Reward = -0.01
    """The reward for a move that neither eats nor crashes."""
    food_reward: Reward = 10.0
    """The reward for a move that eats food."""
    crash_reward: Reward = -50.0
    """The reward for hitting the wall or the body."""
    win_reward: Reward = 100.0
    """The reward for the food that fills the board, instead of food_reward."""
