"""Collects the next rollout in the background, while the algorithm learns from the last one."""

import copy
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import torch
from torch import Tensor

from simyard.nn.tensor_tree import copy_tensors_, map_tensors
from simyard.specs import Array
from simyard_learner.collection.behavior import BehaviorPolicy
from simyard_learner.collection.collector import Collector
from simyard_learner.data.rollout import Rollout


class OverlappedCollection:
    """Runs a collector on a copy of the weights, which lags the learner's by one update."""

    def __init__(self, behavior: BehaviorPolicy, device: torch.device) -> None:
        self._live_behavior = behavior
        self.behavior = copy.deepcopy(behavior)  # the collector must use this one
        self._generator = torch.Generator(device)
        self._stream = torch.cuda.Stream() if device.type == "cuda" else None  # type: ignore[no-untyped-call]
        self._collected: tuple[Rollout, dict[str, Array]] | None = None
        self._learner_copy: Rollout | None = None

    @contextmanager
    def exchange_rollout(
        self, collector: Collector, seed: int
    ) -> Iterator[tuple[Rollout, dict[str, Array]]]:
        """Yield the previous rollout and its episodes, and collect the next until the exit."""
        self._generator.manual_seed(seed)
        copy_tensors_(self.behavior.state_dict(), self._live_behavior.state_dict())
        rollout, episodes = self._collected or collector.collect_rollout(self._generator)
        transitions = replace(rollout, truncations=None)
        if self._learner_copy is None:
            self._learner_copy = map_tensors(torch.empty_like, transitions)
        copy_tensors_(self._learner_copy, transitions)
        if self._stream:
            self._stream.wait_stream(torch.cuda.current_stream())
        with ThreadPoolExecutor(1, "collector", torch.set_num_threads, (1,)) as background:
            future = background.submit(self._collect_on_stream, collector)
            yield replace(self._learner_copy, truncations=rollout.truncations), episodes
            self._collected = future.result()
        if self._stream:
            torch.cuda.current_stream().wait_stream(self._stream)

    def state_dict(self, collector: Collector) -> dict[str, Tensor]:
        """Return the rollout that the next update will learn from, if there is one."""
        return collector.get_rollout_state() if self._collected else {}

    def load_state_dict(self, collector: Collector, state: Mapping[str, Tensor]) -> None:
        """Load the result of `state_dict`, after the collector's own state."""
        self._collected = collector.load_rollout_state(state) if state else None

    def _collect_on_stream(self, collector: Collector) -> tuple[Rollout, dict[str, Array]]:
        with self._stream or nullcontext():
            return collector.collect_rollout(self._generator)
