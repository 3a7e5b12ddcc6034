"""The actor of scripts that run in C++ and report their actions as observations."""

from collections.abc import Sequence

from simyard.specs import Array, EnvSpec, Step


class AdviceActor:
    """Plays a built-in script by copying its actions from the observation `advice_NAME`."""

    def __init__(self, script: str, spec: EnvSpec, slot_count: int) -> None:
        self._obs_key = f"advice_{script}"

    def act(self, step: Step, slots: Array) -> Sequence[Array]:
        """Return the script's actions for the envs `slots`, as one array per head."""
        return list(step.obs[self._obs_key][slots].transpose(2, 0, 1))
