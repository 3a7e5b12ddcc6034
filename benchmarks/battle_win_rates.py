"""The win rate of the recipe `battle` on each map of the SMAC paper, and on SMACv2's 5_vs_5."""

from collections.abc import Iterator

from benchmarks.long_runs import LongRun, Result, read_results, train_missing_runs
from simyard.evaluation import EvalConfig, evaluate
from simyard.runs import Run
from simyard.targets import load_target

SUITE = "battle_win_rates"
SEED = 1  # The recipe was tuned with seed 0.
EPISODE_COUNT = 2000
# The training budget on each map, in minutes of one core.
BUDGET_MINUTES = {
    "2s_vs_1sc": 1,
    "2s3z": 1,
    "3s5z": 1,
    "1c3s5z": 1,
    "10m_vs_11m": 2,
    "2c_vs_64zg": 2,
    "bane_vs_bane": 2,
    "5m_vs_6m": 2,
    "3s_vs_5z": 2,
    "MMM2": 3,
    "27m_vs_30m": 5,
    "6h_vs_8z": 4,
    "corridor": 5,
    "3s5z_vs_3s6z": 5,
    "protoss_5_vs_5": 3,
    "terran_5_vs_5": 5,
    "zerg_5_vs_5": 5,
}


def build_run(map_name: str) -> LongRun:
    """Return the run on `map_name`, whose budget counts the CPU time of its one thread."""
    overrides = {"minutes": BUDGET_MINUTES[map_name], "clock": "cpu", "threads": 1, "device": "cpu"}
    overrides["execution.compile"] = False  # The budget would not count the compiler's time.
    return LongRun("battle", map_name, SEED, overrides)


def score_last_checkpoint(run: Run) -> Result:
    """Return the run's training time, and the greedy win rate of its last checkpoint."""
    target = load_target(str(run.get_checkpoint_path(run.list_updates()[-1])), None, {})
    estimate = evaluate(target, EvalConfig(episodes=EPISODE_COUNT)).metrics["won"]
    last_row = run.read_latest_row()
    return {
        "steps": int(last_row["steps"]),
        "seconds": round(last_row["seconds"]),
        "won": estimate.model_dump(),
    }


def build_rows() -> Iterator[tuple[str, ...]]:
    """Yield the header, and a row for each map that has a recorded run."""
    yield "map", "core-minutes", "env steps", "win rate", "95% interval"
    results = read_results(SUITE)
    for map_name in BUDGET_MINUTES:
        result = results.get(build_run(map_name).name)
        if result:
            yield (
                map_name,
                f"{result['seconds'] / 60:.0f}",
                f"{result['steps'] / 1e6:.1f}M",
                "**{mean:.1%}**".format_map(result["won"]),
                "{low:.1%} to {high:.1%}".format_map(result["won"]),
            )


def generate_table() -> Iterator[tuple[str, ...]]:
    """Train the missing runs, and yield the table."""
    train_missing_runs(SUITE, map(build_run, BUDGET_MINUTES), score_last_checkpoint)
    yield from build_rows()
