"""The data that templates/player.html embeds for each replay."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from simyard import simulators
from simyard.evaluation.replays import Replay
from simyard.metrics import MetricCatalog
from simyard.simulators.scenes import GROUP_SIZE
from simyard_evaluator.reports.replays.views import compute_views

GROUP_TITLES = {True: "Wins", False: "Losses and draws", None: "Episodes"}


class PlayerEntry(NamedTuple):
    """One option of the player's episode list."""

    name: str
    group_title: str
    replay: Replay
    content: dict[str, Any]  # for the player's script
    catalog: MetricCatalog


def name_episodes(replays: Sequence[Replay]) -> dict[str, Replay]:
    """Return the replays of one target by their names in the episode list."""
    return {f"Episode {replay.episode}": replay for replay in replays}


def build_player_entries(replays: Mapping[str, Replay]) -> list[PlayerEntry]:
    """Return an entry for each of `replays`, in order."""
    entries = []
    for name, replay in replays.items():
        views = compute_views(replay)
        content = replay.model_dump(mode="json") | {
            "views": None if views is None else views.reshape(-1, 4).round(2).tolist(),
            "group_size": GROUP_SIZE,
        }
        catalog = simulators.get_metric_catalog(replay.env)
        entries.append(PlayerEntry(name, GROUP_TITLES[replay.is_won], replay, content, catalog))
    return entries
