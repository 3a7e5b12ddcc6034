"""Fits ratings to match results, and defines the stored format of a run's ratings."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel

from simyard.runs import Run
from simyard.specs import Array
from simyard.statistics.intervals import NORMAL_QUANTILE, Estimate
from simyard.store.records import read_record
from simyard.targets import RANDOM

RATINGS_FILE_NAME = "ratings.json"
# Rating points per probit unit, as in TrueSkill. A player this far ahead wins 84% of games.
POINTS_PER_PROBIT = 25 / 6 * math.sqrt(2)
PRIOR_STANDARD_DEVIATION = 20.0  # In rating points.


class Match(BaseModel, frozen=True):
    """The results of all games between two players, counted from the first player's side."""

    first: str
    second: str
    won: int
    lost: int
    drawn: int  # Most draws are timeouts.


class PlayerRating(BaseModel, frozen=True):
    """One player's rating, relative to the random policy."""

    name: str
    steps: int | None  # The env steps trained, or None if the player is not a checkpoint.
    rating: Estimate


class Ratings(BaseModel, frozen=True):
    """The ratings and matches of one tournament, as stored in the run's directory."""

    players: list[PlayerRating]
    matches: list[Match]

    @classmethod
    def load(cls, run: Run) -> Self | None:
        """Return the stored ratings of `run`, or None if it has not been rated."""
        file = run.directory / RATINGS_FILE_NAME
        return read_record(file, cls) if file.is_file() else None


def fit_ratings(matches: Sequence[Match]) -> dict[str, Estimate]:
    """Fit the TrueSkill model to all games jointly, and return each player's rating.

    The random policy is rated 0 by definition, so it has no interval, and its uncertainty is part
    of every other player's. A match that is one-sided by chance overstates a rating difference, so
    each interval also spans that of a fit with one more win for each side of each match (Agresti
    and Caffo, 2000).
    """
    names = list(dict.fromkeys(name for match in matches for name in (match.first, match.second)))
    ratings, margins = _compute_relative_ratings(names, matches, added_wins=0)
    adjusted, adjusted_margins = _compute_relative_ratings(names, matches, added_wins=1)
    lows = np.minimum(ratings - margins, adjusted - adjusted_margins)
    highs = np.maximum(ratings + margins, adjusted + adjusted_margins)
    estimates = {
        name: Estimate(mean=rating, low=low, high=high)
        for name, rating, low, high in zip(names, ratings, lows, highs, strict=True)
    }
    return estimates | {RANDOM: Estimate(mean=0, low=None, high=None)}


def _compute_relative_ratings(
    names: Sequence[str], matches: Sequence[Match], added_wins: int
) -> tuple[Array, Array]:
    """Return the posterior mean ratings relative to the random policy, and 95% half-widths."""
    import choix

    games = []
    for match in matches:
        pair = names.index(match.first), names.index(match.second)
        wins_per_side = match.drawn // 2 + added_wins
        games += [pair] * (match.won + wins_per_side) + [pair[::-1]] * (match.lost + wins_per_side)
    means, covariance = choix.ep_pairwise(
        len(names),
        games,
        (POINTS_PER_PROBIT / PRIOR_STANDARD_DEVIATION) ** 2,
        "probit",
        max_iter=10_000,
    )
    to_ratings = POINTS_PER_PROBIT * np.eye(len(names))
    to_ratings[:, names.index(RANDOM)] -= POINTS_PER_PROBIT
    return to_ratings @ means, NORMAL_QUANTILE * np.sqrt(
        np.diag(to_ratings @ covariance @ to_ratings.T)
    )
