"""Policy-guided Monte Carlo tree search over copies of any single-agent simulator."""

from simyard.search.actor import SearchActor, SearchOptions
from simyard.search.mcts import RootStatistics, Search, SearchSettings

__all__ = ["RootStatistics", "Search", "SearchActor", "SearchOptions", "SearchSettings"]
