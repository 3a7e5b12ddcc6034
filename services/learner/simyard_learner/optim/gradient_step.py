"""The gradient step that every algorithm takes: sharded over threads, compiled or captured."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from simyard_learner.data.minibatch import Minibatch
from simyard_learner.distributed import ranks
from simyard_learner.execution.executor import Executor
from simyard_learner.optim.optimizer import Optimizer

type LossOutput = tuple[Tensor, dict[str, Tensor]]
"""A scalar loss and its scalar metrics. Both are additive over the shards of a minibatch."""


class GradientStep:
    """Minimizes `compute_loss(data, minibatch, *arguments)` over an optimizer's parameters.

    The loss must be a pure tensor function (see `CompiledFunction`). A GPU replays it as a CUDA
    graph as long as `data` keeps its addresses. Parameters that it does not use are not stepped.
    """

    def __init__(
        self,
        compute_loss: Callable[..., LossOutput],
        other_modules: Sequence[nn.Module],
        optimizer: Optimizer,
        executor: Executor,
    ) -> None:
        """Train the optimizer's modules. The loss may also read `other_modules`."""
        self._compute_loss = compute_loss
        modules = [optimizer.modules, *other_modules]
        self._optimizer, self._executor = optimizer, executor
        compiled_function = executor.compile_function(self.compute_gradient, modules)
        self._run_shard = executor.capture_function(compiled_function)
        self._run_update = executor.capture_function(self._apply_gradient)
        # The first call of `compute_gradient` determines these.
        self._parameter_indices: list[int] = []
        self._metric_names: list[str] = []
        self._update_parameters: Callable[[Tensor], Tensor] | None = None
        self._metric_sums = torch.zeros(0)
        self._step_count = 0

    def minimize_loss(self, data: Any, minibatch: Minibatch, *arguments: Any) -> None:
        """Take one gradient step. The gradient is summed over shards and averaged over ranks."""
        shards = minibatch.split_shards(self._executor.shard_count)
        (gradient, metrics), *other_results = self._executor.thread_pool.map(
            lambda shard: self._run_shard(data, shard, *arguments), shards
        )
        for shard_gradient, shard_metrics in other_results:
            gradient += shard_gradient
            metrics += shard_metrics
        if self._update_parameters is None:
            self._update_parameters = self._optimizer.create_update(self._parameter_indices)
            self._metric_sums = metrics.new_zeros(len(metrics) + 1)
        self._run_update(None, ranks.all_reduce_mean(gradient), metrics)
        self._step_count += 1

    def pop_metrics(self) -> dict[str, float]:
        """Return the mean metrics and "gradient_norm" of the steps since the last call, if any."""
        if not self._step_count:
            return {}
        means = [total / self._step_count for total in self._metric_sums.tolist()]
        self._metric_sums.zero_()
        self._step_count = 0
        return dict(zip([*self._metric_names, "gradient_norm"], means, strict=True))

    def compute_gradient(
        self, data: Any, minibatch: Minibatch, *arguments: Any
    ) -> tuple[Tensor, Tensor]:
        """Return the used parameters' concatenated gradients, and the stacked metrics."""
        with torch.enable_grad(), self._executor.autocast():
            loss, metrics = self._compute_loss(data, minibatch, *arguments)
        parameters = list(self._optimizer.modules.parameters())
        gradients = torch.autograd.grad(loss, parameters, allow_unused=True)
        used_gradients = {
            index: gradient for index, gradient in enumerate(gradients) if gradient is not None
        }
        self._parameter_indices, self._metric_names = list(used_gradients), list(metrics)
        flat_gradient = torch.cat([gradient.flatten() for gradient in used_gradients.values()])
        return flat_gradient, torch.stack([value.detach().float() for value in metrics.values()])

    def _apply_gradient(self, _: None, gradient: Tensor, metrics: Tensor) -> None:
        assert self._update_parameters is not None
        self._metric_sums += torch.cat([metrics, self._update_parameters(gradient)[None]])
