"""Checks a training run's plug-ins, and names them in its errors."""

from collections.abc import Iterator
from contextlib import contextmanager

from simyard.errors import PluginError, SimyardError, TrainingError
from simyard.plugins import convert_plugin_exception, describe_exception
from simyard.policies import POLICIES, Policy, contract
from simyard.specs import EnvSpec
from simyard_learner.config.recipe import Recipe


def check_plugin_policy(recipe: Recipe, spec: EnvSpec, address: str | None) -> None:
    """Raise PluginError if the recipe's policy is a plug-in that breaks the `Policy` contract."""
    kind = recipe.policy.kind
    if POLICIES.get_plugin(kind):
        contract.check_plugin_policy(recipe.policy.build(spec), kind, spec, address)


def require_finite_weights(policy: Policy) -> None:
    """Raise TrainingError if a parameter is not finite, so that no checkpoint stores it."""
    for name, parameter in policy.named_parameters():
        if not parameter.isfinite().all():
            raise TrainingError(
                f"training diverged (the policy's {name} is not finite);"
                " the last checkpoint is from before that"
            )


@contextmanager
def name_plugins_in_errors(recipe: Recipe) -> Iterator[None]:
    """Add the plug-ins that `recipe` uses, if any, to a divergence or an unexpected exception."""
    try:
        yield
    except Exception as error:
        used_plugins = recipe.find_plugins()
        is_explained = isinstance(error, SimyardError) and not isinstance(error, TrainingError)
        if is_explained or not used_plugins:
            raise
        sources = " and ".join(
            f"the {role} is from the plug-in {plugin}" for role, plugin in used_plugins.items()
        )
        if isinstance(error, TrainingError):
            raise TrainingError(f"{error}; {sources}") from None
        general_error = PluginError(f"training raised {describe_exception(error)}; {sources}")
        raise convert_plugin_exception(error) or general_error from error
