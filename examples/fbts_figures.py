"""Draws the FBTS paper's two figures from the studies `fbts-opponents` and `fbts-duels`.

python examples/fbts_figures.py STORE OUTPUT_DIRECTORY, where STORE is the studies' --out.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

GAME_SECONDS = (25, 50, 75, 100, 150)


def read_conditions(store: Path, study: str) -> list[dict]:
    """Return the results of each condition of `study`."""
    return json.loads((store / "studies" / study / "findings.json").read_text())["conditions"]


def plot_frames_to_win(axes, store: Path) -> None:
    """Plot each player's mean frames to win against each opponent, with a dot for each seed."""
    players = defaultdict(dict)
    for result in read_conditions(store, "fbts-opponents"):
        names = result["condition"]
        players[names["player"]][names["opponent"]] = result["by_seed"]["frames_to_win"]
    width = 0.85 / len(players)
    for index, (player, seeds) in enumerate(players.items()):
        positions = np.arange(len(seeds)) + (index - (len(players) - 1) / 2) * width
        table = np.array(list(seeds.values()))
        axes.bar(positions, table.mean(axis=1), width, label=player)
        axes.plot(positions, table, "k.", markersize=2)
    axes.set_xticks(range(len(seeds)), seeds)
    axes.set_ylabel("frames to win; any other result counts 20,000")


def plot_gold_ratio(axes, store: Path) -> None:
    """Plot the ratio of FBTS's gold to each opponent's over game time."""
    for result in read_conditions(store, "fbts-duels"):
        opponent, metrics = result["condition"]["rival"], result["metrics"]
        names = [*(f"gold_ratio_{second}" for second in GAME_SECONDS), "gold_ratio"]
        ratios = [1, *(metrics[name]["mean"] for name in names)]
        axes.plot(ratios, ":" if opponent == "itself" else ".-", label=opponent)
    axes.axhline(1, color="black", linewidth=0.6)
    axes.set_xticks(range(len(ratios)), [0, *GAME_SECONDS, "end"])
    axes.set(xlabel="game seconds", ylabel="FBTS's gold over its rival's")


def main(store: str, output_directory: str) -> None:
    """Write both figures to `output_directory` as SVG files."""
    Path(output_directory).mkdir(parents=True, exist_ok=True)
    matplotlib.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "simyard", "font.size": 9}
    for name, plot in {"frames_to_win": plot_frames_to_win, "gold_ratio": plot_gold_ratio}.items():
        figure = Figure(figsize=(7, 3.4), layout="constrained")
        plot(figure.subplots(), Path(store))
        figure.legend(loc="outside upper center", ncols=7, frameon=False)
        figure.savefig(Path(output_directory) / f"{name}.svg", metadata={"Date": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
