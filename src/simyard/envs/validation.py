"""The base class of envs that are simulated elsewhere, but validate and sample actions locally."""

import os
from typing import Any
from weakref import WeakSet

from simyard import _native
from simyard.envs.base import PoolOptions
from simyard.envs.continuous_actions import ContinuousActionValidator
from simyard.envs.copyable import CopyableEnv
from simyard.errors import EnvLostError, SimyardError, UnreachableError, UsageError
from simyard.specs import Array, EnvSpec

_instances: "WeakSet[ValidatingEnv]" = WeakSet()
_inherited_envs: list["ValidatingEnv"] = []  # referenced, so that no finalizer uses their sockets


def _close_inherited_envs() -> None:
    """In a forked child, mark the parent's envs as closed without using their connections."""
    for env in _instances:
        env._mark_closed(
            f"this {env.spec.env_id} env belongs to process {os.getppid()}, and its connection"
            " cannot be used after fork; make the env in this process, or send it as a pickle"
        )
        _inherited_envs.append(env)
    _instances.clear()


os.register_at_fork(after_in_child=_close_inherited_envs)


class ValidatingEnv(CopyableEnv):
    """An env that validates and samples actions in this process, using the latest action masks."""

    def __init__(self, spec: EnvSpec, pool: PoolOptions) -> None:
        super().__init__(spec, pool.num_envs)
        heads = list(spec.heads.items())
        self._discrete_validator = _native.ActionValidator(
            heads, spec.agents, pool.num_envs, pool.first_slot
        )
        slots = range(pool.first_slot, pool.first_slot + pool.num_envs)
        self._continuous_validator = ContinuousActionValidator(spec.controls, slots)
        self._pool_options = pool
        self._reseed(pool.seed)
        self._started = False  # whether the validator has the current action masks
        _instances.add(self)

    def _sample(self) -> list[Array]:
        self._require_started()
        discrete_actions = self._discrete_validator.sample()
        return (
            discrete_actions + self._continuous_validator.sample()
            if self.spec.controls
            else discrete_actions
        )

    def _get_sampler_state(self) -> Any:
        return self._discrete_validator.sampler_state, self._continuous_validator.get_state()

    def _set_sampler_state(self, state: Any) -> None:
        self._discrete_validator.sampler_state, generator_states = state
        self._continuous_validator.set_state(generator_states)

    def _validate_actions(self, actions: list[Array], paused: bytes) -> None:
        self._require_started()
        self._discrete_validator.check_actions(actions[: len(self.spec.heads)], paused)
        if self.spec.controls:
            self._continuous_validator.validate(actions[len(self.spec.heads) :], paused)

    def _reseed(self, seed: int | None) -> None:
        if seed is not None:
            self._discrete_validator.seed(seed)
            self._continuous_validator.seed(seed)

    def _record_error(self, error: SimyardError) -> None:
        """Record `error`. The step stays in flight only if it may still be applied."""
        if isinstance(error, EnvLostError):
            self._lost_message = str(error)
        if not isinstance(error, UnreachableError):
            self._in_flight = False

    def _require_started(self) -> None:
        if not self._started:
            raise UsageError("the env has no episodes yet; call reset() first")
