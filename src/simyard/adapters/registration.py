"""Registers the single-agent envs with Gymnasium."""

from types import ModuleType

from simyard.simulators import SIMULATORS

HOSTED_ID = "Hosted-v0"  # takes env_id="hosted/NAME" and address=


def register_with_gymnasium(gymnasium: ModuleType) -> None:
    """Register each simulator's `gymnasium_id`, and HOSTED_ID, in the namespace "simyard"."""
    env_ids = {
        simulator.gymnasium_id: name
        for name, simulator in SIMULATORS.items()
        if simulator.gymnasium_id
    }
    for gymnasium_id in (*env_ids, HOSTED_ID):
        gymnasium.register(
            f"simyard/{gymnasium_id}",
            entry_point="simyard.gymnasium:Env",
            vector_entry_point="simyard.gymnasium:Batch",
            kwargs={"env_id": env_ids[gymnasium_id]} if gymnasium_id in env_ids else {},
        )
