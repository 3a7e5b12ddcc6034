"""The win rate of each shipped battle policy against the built-in AI and each script."""

from collections.abc import Iterator

from simyard.evaluation import EvalConfig, evaluate
from simyard.simulators.battle.options import SCRIPTS
from simyard.targets import PRETRAINED, list_pretrained_files, load_target

EPISODE_COUNT = 512
OPPONENTS = ("builtin", *SCRIPTS)


def measure_win_rate(target_name: str, opponent: str) -> str:
    """Return the formatted win rate of `target_name`, on its own map, against `opponent`."""
    target = load_target(target_name, None, {"opponent": opponent})
    return f"{evaluate(target, EvalConfig(episodes=EPISODE_COUNT)).metrics['won'].mean:.2f}"


def generate_table() -> Iterator[tuple[str, ...]]:
    """Yield the header, and then a row for each pretrained battle policy."""
    yield "policy", *(f"`{opponent}`" for opponent in OPPONENTS)
    for name in list_pretrained_files():
        target_name = PRETRAINED + name
        if load_target(target_name, None, {}).spec.env_id.startswith("battle/"):
            win_rates = (measure_win_rate(target_name, opponent) for opponent in OPPONENTS)
            yield f"`{target_name}`", *win_rates
