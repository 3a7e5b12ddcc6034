"""The state of one PolicyService stream, and the forward pass that several streams can share."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from simyard import simulators, targets
from simyard.checkpoints import Checkpoint
from simyard.config.limits import MEGABYTE
from simyard.envs.base import PoolOptions
from simyard.envs.local import build_env_spec
from simyard.errors import OptionError, SimyardError
from simyard.policies.actor import PolicyActor, build_policy_input
from simyard.policies.base import ActionSample
from simyard.specs import Array, EnvSpec, Step
from simyard.store import StorePath
from simyard.v1 import policy_pb2
from simyard.wire import batches
from simyard.wire.objects import read_object
from simyard_learner.service.limits import Limits
from simyard_learner.training.initial_weights import resolve_checkpoint_file


class PolicySession:
    """The policy that one stream has loaded, with its hidden state and its sampling noise.

    Sessions with equal `merge_key` can share a forward pass.
    """

    def __init__(self, load: policy_pb2.Load, store: StorePath, limits: Limits) -> None:
        pool_options = PoolOptions.parse({"num_envs": load.num_envs, "seed": load.seed}, "load")
        options = read_object(load.options_json, "options_json")
        checkpoint = Checkpoint.load(resolve_checkpoint_file(load.target, store.resolve_inside))
        eval_target = targets.load_checkpoint_target(
            load.target, checkpoint, load.env_id or None, options
        )
        assert eval_target.make_actor
        actor = eval_target.make_actor(1, pool_options.seed, not load.sample)
        if type(actor) is not PolicyActor:
            raise OptionError("a served policy receives only observations, so it cannot search")
        self.policy, self._generator = actor.policy, actor.generator
        self.env_spec = spec = eval_target.spec
        self.env_count = pool_options.num_envs
        row_bytes = sum(field.row_bytes for field in spec.fields)
        row_bytes += sum(array.nbytes for array in actor.hidden_states.arrays.values())
        limits.require("max_batch_mb", row_bytes * self.env_count / MEGABYTE, "a batch")
        self.spec_message = batches.build_spec_message(
            spec, None if load.plain else _get_server_spec(spec), final_step=load.final_step
        )
        self._codec = batches.create_codec(self.spec_message, self.env_count)
        initial_state = self.policy.create_hidden_state(self.env_count)
        self.hidden_state = {name: tensor.numpy() for name, tensor in initial_state.items()}
        self.noise = self._draw_noise()  # Drawn ahead, so that a refused request consumes none.
        # Overrides may sample from the policy's own generator or mix rows, so they never merge.
        self.merge_key = (
            object()
            if eval_target.eval_overrides
            else (_hash_policy(checkpoint, spec), load.sample)
        )

    def decode_step(self, request: policy_pb2.ActRequest) -> Step:
        """Decode the request's batch. Raises OptionError if it is invalid."""
        batch = request.batch
        try:
            step = batches.decode_step(self.env_spec, self._codec, batch.data, batch.ended)
        except SimyardError as error:
            raise OptionError(f"the batch does not fit the spec: {error}") from None
        for name, values in step.obs.items():
            if values.dtype.kind == "f" and not np.isfinite(values).all():
                raise OptionError(f"obs/{name} has a value that is not finite")
        for head, mask in self.env_spec.get_masks(step).items():
            if not mask.any(-1).all():
                raise OptionError(f"mask/{head} has no legal choice for an agent")
        return step

    def advance_state(self, hidden_state: dict[str, Array]) -> None:
        """Store the hidden state after a successful step, and draw the next step's noise."""
        self.hidden_state, self.noise = hidden_state, self._draw_noise()

    def _draw_noise(self) -> Tensor | None:
        if self._generator is None:
            return None
        shape = (1, self.env_count, self.env_spec.agents, self.policy.noise_size)
        return torch.rand(shape, generator=self._generator)


class SessionRequest(NamedTuple):
    """A batch request, and the session of its stream."""

    session: PolicySession
    request: policy_pb2.ActRequest


def answer_requests(requests: Sequence[SessionRequest]) -> list[bytes | OptionError]:
    """Return each request's packed actions or error. If all are valid, that takes one pass.

    The sessions must be distinct and have one `merge_key`. An invalid request changes no session.
    """
    try:
        return list(_compute_actions(requests))
    except OptionError as error:
        if len(requests) == 1:
            return [error]
    # Bisect, so that an invalid request costs the others few extra passes.
    middle = len(requests) // 2
    return answer_requests(requests[:middle]) + answer_requests(requests[middle:])


def _compute_actions(requests: Sequence[SessionRequest]) -> list[bytes]:
    spec = requests[0].session.env_spec
    steps = [session.decode_step(request) for session, request in requests]
    try:
        sample = _run_forward_pass(requests, steps)
    except (IndexError, RuntimeError, ValueError) as error:
        raise OptionError(f"the observation is invalid for {spec.env_id}: {error}") from None
    actions = [sample.actions[name].numpy()[0] for name in spec.action_names]
    hidden_state = {name: tensor.numpy() for name, tensor in sample.hidden_state.items()}
    packed_actions, start = [], 0
    for session, _ in requests:
        rows = slice(start, start + session.env_count)
        # Copy the rows, or an idle session would keep the whole batch in memory.
        session.advance_state({name: array[rows].copy() for name, array in hidden_state.items()})
        packed_actions.append(batches.pack_actions([array[rows] for array in actions]))
        start = rows.stop
    return packed_actions


@torch.inference_mode()
def _run_forward_pass(requests: Sequence[SessionRequest], steps: Sequence[Step]) -> ActionSample:
    """Run the policy on the concatenated rows of all `steps`, without changing any session."""
    sessions = [session for session, _ in requests]
    policy, spec = sessions[0].policy, sessions[0].env_spec
    inputs = build_policy_input(
        policy,
        _concatenate_rows([step.obs for step in steps]),
        _concatenate_rows([spec.get_masks(step) for step in steps]),
        np.concatenate([step.alive for step in steps]),
    )
    hidden_arrays = _concatenate_rows([session.hidden_state for session in sessions])
    if hidden_arrays:
        pairs = zip(requests, steps, strict=True)
        is_reset = np.concatenate([step.ended | request.reset for (_, request), step in pairs])
        for array in hidden_arrays.values():
            array[is_reset] = 0
    hidden_state = {name: torch.from_numpy(array) for name, array in hidden_arrays.items()}
    noises = [session.noise for session in sessions if session.noise is not None]
    return policy.act(inputs, hidden_state, torch.cat(noises, dim=1) if noises else None)


def _concatenate_rows(tables: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def _hash_policy(checkpoint: Checkpoint, spec: EnvSpec) -> str:
    """Return a digest of the policy's settings, its weights and its env."""
    settings = checkpoint.metadata.policy, spec.env_id, dict(spec.options)
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
    for _, weight in sorted(checkpoint.get_section("policy").items()):
        digest.update(weight.numpy().tobytes())
    return digest.hexdigest()


def _get_server_spec(spec: EnvSpec) -> EnvSpec:
    """Return the spec that an env server steps for `spec`. It determines the compact encodings."""
    simulator = simulators.get_simulator(spec.env_id)
    return build_env_spec(spec.env_id, {**spec.options, **simulator.cells_for_planes})
