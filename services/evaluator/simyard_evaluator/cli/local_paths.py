"""Resolves a submission's paths against the client's working directory, as `eval` does."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from simyard import simulators, targets
from simyard.simulators.env_names import resolve_env_name
from simyard.store import StorePath


def resolve_target(target: str) -> str:
    """Return `target` as an absolute path if it names a local run or file, and otherwise as is."""
    targets.require_unambiguous(target, StorePath.from_location("."))
    path = Path(target)
    is_local = path.is_file() or (path / "run.json").is_file()
    return str(path.resolve()) if targets.is_stored(target) and is_local else target


def resolve_options(target: str, env_id: str | None, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return `options` with `versus` resolved, and each option file replaced by its content.

    The env decides which options name files. Without `env_id` it is read from the checkpoint of
    `target`, if that is on this machine.
    """
    env_options = {name: value for name, value in options.items() if name != targets.VERSUS}
    paths = [Path(value) for value in env_options.values() if isinstance(value, str)]
    if env_id is None and any(path.is_file() for path in paths):
        env_id = _read_trained_env_id(target)
    resolved_options = simulators.read_files(resolve_env_name(env_id or ""), env_options)
    opponent = targets.get_opponent_name(options)
    if opponent is not None:
        resolved_options[targets.VERSUS] = resolve_target(opponent)
    return resolved_options


def _read_trained_env_id(target: str) -> str | None:
    from simyard.checkpoints import Checkpoint  # imports torch, which takes seconds

    if targets.is_stored(target) and not Path(target).exists():
        return None
    file = targets.checkpoint_file(target)
    return Checkpoint.load(file).metadata.env if file else None
