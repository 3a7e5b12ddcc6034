"""A scripted teacher, whose actions an env shows as an observation."""

from torch import Tensor

from simyard import simulators
from simyard.errors import OptionError, format_unknown_name
from simyard.policies import Policy, PolicyInput
from simyard.specs import EnvSpec

ADVICE_PREFIX = "advice_"  # of the name of an observation that holds a script's actions
ADVICE_OPTION = "advice"  # the env option that adds those observations


class Teacher:
    """Reads a script's actions from the states that a policy visits."""

    def __init__(self, script: str, spec: EnvSpec, policy: Policy) -> None:
        """Raise OptionError unless the env shows the script's actions and `policy` ignores them."""
        _check_teacher(script, spec, policy)
        self.obs_key, self._head_names = f"{ADVICE_PREFIX}{script}", list(spec.heads)

    def get_actions(self, inputs: PolicyInput) -> dict[str, Tensor]:
        """Return the script's actions by head. The rollout must have stored `obs_key`."""
        action_columns = inputs.features[self.obs_key].long().unbind(-1)
        return dict(zip(self._head_names, action_columns, strict=True))


def _check_teacher(teacher: str, spec: EnvSpec, policy: Policy) -> None:
    """Raise OptionError unless the env shows the teacher's actions, and the policy ignores them."""
    if ADVICE_OPTION not in spec.options:
        supported_env_ids = dict.fromkeys(
            env_id.partition("/")[0]
            for env_id in simulators.env_ids()
            if ADVICE_OPTION in simulators.get_options_class(env_id).model_fields
        )
        raise OptionError(
            f"ppo.teacher: {spec.env_id} cannot show a script's actions; remove ppo.teacher,"
            f" or train on one of: {', '.join(supported_env_ids)}"
        )
    scripts = [
        name.removeprefix(ADVICE_PREFIX) for name in spec.obs if name.startswith(ADVICE_PREFIX)
    ]
    if not scripts:
        raise OptionError(f"ppo.teacher: set training_options.{ADVICE_OPTION}=true")
    if teacher not in scripts:
        raise OptionError(f"ppo.teacher: {format_unknown_name('script', teacher, scripts)}")
    other_inputs = [name for name in policy.obs_keys if not name.startswith(ADVICE_PREFIX)]
    if len(other_inputs) < len(policy.obs_keys):
        raise OptionError(
            f"ppo.teacher: the policy would read the advice; set policy.obs_keys={other_inputs}"
        )
