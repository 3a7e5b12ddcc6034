"""Runs benchmark suites and rewrites their tables: python -m benchmarks [SUITE ...]

A suite's module defines `generate_table()`, which yields a header and then rows. The table replaces
the text between `<!-- suite: NAME -->` and `<!-- end -->` in the page of docs/results that has
that marker.
"""

import importlib
import re
import sys
from pathlib import Path

from benchmarks.compare import ROOT

# Maps each suite name, as in `make bench ONLY=NAME`, to its module in this package.
SUITE_MODULES = {
    "agents": "agent_scoring",
    "allocation": "allocation",
    "battle": "battle",
    "battle_win_rates": "battle_win_rates",
    "behaviours": "behavior_metrics",
    "chaos": "chaos",
    "cluster": "cluster",
    "concurrent_runs": "concurrent_runs",
    "crowd": "client_soak",
    "datasets": "datasets",
    "envpool": "battle_envpool",
    "gpu": "gpu",
    "growth": "size_scaling",
    "ippo": "ippo",
    "ippo_race": "ippo_time_to_win_rate",
    "iterations": "fbts_training",
    "jobs": "job_queue",
    "judging": "checkpoint_cost",
    "kills": "server_kill_soak",
    "latency": "round_trip_training",
    "learning_curves": "learning_curves",
    "memory": "server_memory",
    "messages": "message_faults",
    "moba": "moba",
    "node": "node_rates",
    "opponents": "opponents",
    "policy_batching": "policy_batching",
    "ppo_race": "ppo_time_to_return",
    "python_envs": "python_envs",
    "qmix": "qmix",
    "recipes": "recipes",
    "remote": "remote",
    "scheduling": "scheduling",
    "search": "search",
    "serving": "policy_serving",
    "sizing": "sizing",
    "snake": "snake",
    "training": "training",
    "wide": "interface_matrix",
}


def find_suite_pages() -> dict[str, Path]:
    """Map each suite name to the page that shows its table."""
    return {
        suite: page
        for page in sorted(ROOT.glob("docs/results/*.md"))
        for suite in re.findall(r"<!-- suite: (\w+) -->", page.read_text())
    }


def run_suite(suite: str, page: Path) -> None:
    """Run `suite`, print each row, and replace its table in `page`."""
    lines = []
    for row in importlib.import_module(f"benchmarks.{SUITE_MODULES[suite]}").generate_table():
        lines.append(f"| {' | '.join(row)} |")
        print(lines[-1], flush=True)
    if not lines:  # This machine cannot run the suite.
        return
    lines.insert(1, "|---" * len(row) + "|")
    before, marker, rest = page.read_text().partition(f"<!-- suite: {suite} -->\n")
    page.write_text(before + marker + "\n".join(lines) + "\n" + rest[rest.index("<!-- end -->") :])


def main(selected_suites: list[str]) -> None:
    """Run `selected_suites`, or every suite if the list is empty."""
    suite_pages = find_suite_pages()
    unknown_suites = set(selected_suites) - suite_pages.keys()
    if unknown_suites:
        sys.exit(f"unknown suite {min(unknown_suites)!r}; choose from: {', '.join(suite_pages)}")
    for suite in selected_suites or suite_pages:
        run_suite(suite, suite_pages[suite])


if __name__ == "__main__":
    main(sys.argv[1:])
