"""Reads the weights that a recipe's `init_from` names, and loads them into a new policy."""

from collections.abc import Callable, Mapping

from torch import Tensor

from simyard import targets
from simyard.checkpoints import Checkpoint, compute_digest, find_shape_mismatch
from simyard.errors import OptionError, SimyardError
from simyard.policies import Policy
from simyard.runs import Run
from simyard.store import StorePath
from simyard_learner.config.recipe import Recipe

type PathResolver = Callable[[str], StorePath]


def resolve_checkpoint_file(target: str, resolve_path: PathResolver) -> StorePath:
    """Return the checkpoint file of `target`: a path that `resolve_path` accepts, or pretrained."""
    targets.require_unambiguous(target, resolve_path("."))
    if targets.is_stored(target):
        # Resolve the file too, because a symbolic link may point outside a service's store.
        return resolve_path(str(targets.resolve_stored_file(resolve_path(target))))
    pretrained_file = targets.checkpoint_file(target)
    if pretrained_file:
        return pretrained_file
    raise OptionError(f"{target!r:.80} is not a trained policy; name a run, or pretrained/NAME")


def read_initial_weights(
    recipe: Recipe, resolve_path: PathResolver, run: Run | None = None
) -> dict[str, Tensor] | None:
    """Return the policy weights of `recipe.init_from`.

    Returns None if that is unset, or if `run` has a checkpoint, whose weights supersede them.
    """
    if recipe.init_from is None or (run and run.list_updates()):
        return None
    try:
        checkpoint = Checkpoint.load(resolve_checkpoint_file(recipe.init_from, resolve_path))
    except SimyardError as error:
        raise type(error)(f"init_from: {error}") from None
    stored_kind = checkpoint.metadata.policy["kind"]
    if stored_kind != recipe.policy.kind:
        raise OptionError(
            f"init_from: {recipe.init_from} is a policy of kind {stored_kind}, but the recipe's"
            f" policy.kind is {recipe.policy.kind}"
        )
    return checkpoint.get_section("policy")


def load_initial_weights(
    policy: Policy, weights: Mapping[str, Tensor] | None, recipe: Recipe
) -> str:
    """Load the result of `read_initial_weights`, and return its digest, or "" if it is None."""
    if weights is None:
        return ""
    mismatch = find_shape_mismatch(weights, policy)
    if mismatch:
        raise OptionError(
            f"init_from: {recipe.init_from} does not fit this recipe's policy on {recipe.env}:"
            f" {mismatch}; the policy's settings and the env's sizes must match"
        )
    policy.load_state_dict(weights)
    return compute_digest("", weights)
