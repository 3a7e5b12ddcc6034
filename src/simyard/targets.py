"""Resolves a TARGET argument to an actor factory and the env in which to evaluate it."""

import difflib
import functools
import posixpath
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simyard import simulators
from simyard.actors.base import Actor
from simyard.actors.two_team import RandomActor, TwoTeamActor
from simyard.envs.local import build_env_spec, build_stored_env_spec
from simyard.errors import NotFoundError, OptionError, format_unknown_name
from simyard.interchange import ModelFile, is_model_file, load_model_file
from simyard.runs import Run
from simyard.simulators.env_names import resolve_env, resolve_env_name
from simyard.simulators.inheritance import override_options, select_shared_options
from simyard.simulators.python_envs import authorize_stored_env
from simyard.specs import EnvSpec
from simyard.store import StorePath

if TYPE_CHECKING:
    from simyard.checkpoints import Checkpoint, CheckpointMetadata

RANDOM, SCRIPTED, PRETRAINED = "random", "scripted/", "pretrained/"
AGENT = "agent/"  # the prefix of a callable's or a remote agent's name in a result
VERSUS, SEARCH = "versus", "search"
MIN_KEY_SIMILARITY = 0.8  # as difflib measures it
PRETRAINED_DIRECTORY = Path(__file__).with_name("pretrained")


@dataclass(frozen=True)
class EvalTarget:
    """A target's actor factory, with the spec of the env that it plays."""

    name: str
    spec: EnvSpec
    # Takes the slot count, a seed and `greedy`. None means uniformly random actions.
    make_actor: Callable[[int, int, bool], Actor] | None
    eval_overrides: Mapping[str, Any] = field(default_factory=dict)  # overrides of policy settings
    # The env options that a script requires; see Simulator.get_script_options.
    required_options: Mapping[str, Any] = field(default_factory=dict)
    first_team_size: int | None = None  # its number of agents, if `spec` has two teams
    objectives: tuple[str | None, ...] = (None,)  # by team: what its policy was trained with


def is_stored(target: str) -> bool:
    """Return whether `target` is a path, and not a built-in name."""
    return target != RANDOM and not target.startswith((SCRIPTED, PRETRAINED))


def require_unambiguous(target: str, directory: StorePath) -> None:
    """Raise OptionError if `target` has a built-in name, and is also a path in `directory`."""
    if is_stored(target) or ".." in target:  # no built-in name has "..", which could lead outside
        return
    path = directory / target
    if path.is_file() or Run(path).metadata_file.is_file():
        raise OptionError(
            f"target {target!r} is ambiguous: {RANDOM}, {SCRIPTED}NAME and {PRETRAINED}NAME are"
            f" built-in names, but {path} exists too; write ./{target} for that,"
            " or rename it to use the built-in"
        )


def list_pretrained_files() -> dict[str, StorePath]:
    """Return the checkpoint file of each pretrained policy, by name."""
    return {
        path.stem: StorePath.from_location(path)
        for path in sorted(PRETRAINED_DIRECTORY.glob("*.safetensors"))
    }


def resolve_stored_file(path: StorePath) -> StorePath:
    """Return `path` if it is a file, or else the best checkpoint of the run at `path`."""
    if path.is_file():
        return path
    if not Run(path).metadata_file.is_file():
        raise NotFoundError(f"there is no run or checkpoint at {path}; {_suggest_target(path)}")
    run = Run.open(path)
    return run.get_checkpoint_path(run.get_best_update())


def _suggest_target(path: StorePath) -> str:
    """Return a clause with the built-in target that has the name of `path`, or with every form."""
    name = posixpath.basename(path.path)
    if name in list_pretrained_files():
        return f"did you mean {PRETRAINED}{name}?"
    if any(name in simulator.get_scripts() for simulator in simulators.SIMULATORS.values()):
        return f"did you mean {SCRIPTED}{name}?"
    return "the other targets are pretrained/NAME, scripted/NAME and random"


def checkpoint_file(target: str) -> StorePath | None:
    """Return the simyard checkpoint that `target` names, or None for any other kind of target."""
    if not target.startswith(PRETRAINED):
        if not is_stored(target):
            return None
        # A run's directory may have any suffix, so it is resolved to a file first.
        file = resolve_stored_file(StorePath.from_location(target))
        return None if is_model_file(file) else file
    name = target.removeprefix(PRETRAINED)
    if name not in list_pretrained_files():
        raise OptionError(format_unknown_name("pretrained policy", name, list_pretrained_files()))
    return list_pretrained_files()[name]


def load_target(
    target: str, env_id: str | None, options: Mapping[str, Any], read_files: bool = False
) -> EvalTarget:
    """Load `target` for the env `env_id`, which defaults to a trained policy's own env.

    `env_id` may be a short name, such as 3m. `read_files` lets it and `options` name local files.
    Services must not enable that for their clients.

    The option `versus` is a second target, which plays the other team. The table `search` makes a
    trained policy search before it acts.
    """
    opponent_name = get_opponent_name(options)
    if read_files:
        for name in filter(None, (target, opponent_name)):
            require_unambiguous(name, StorePath.from_location("."))
    target_options = {key: value for key, value in options.items() if key != VERSUS}
    return _add_opponent(_load_single_target(target, env_id, target_options, read_files), options)


def load_agent_target(
    name: str,
    make_actor: Callable[[EnvSpec, int], Actor],
    env_id: str | None,
    options: Mapping[str, Any],
    read_files: bool = False,
) -> tuple[EvalTarget, EnvSpec]:
    """Return the target of the caller's own agent `name`, and the spec of the agent's team.

    `make_actor` takes that spec and the slot count of a block of episodes. The other parameters
    are those of `load_target`.
    """
    opponent_name = get_opponent_name(options)
    if read_files and opponent_name:
        require_unambiguous(opponent_name, StorePath.from_location("."))
    if SEARCH in options:
        raise OptionError(f"{SEARCH} needs a policy that simyard trained, but {name} is an agent")
    env_options = {key: value for key, value in options.items() if key != VERSUS}
    spec = _load_single_target(RANDOM, env_id, env_options, read_files).spec
    eval_target = EvalTarget(
        AGENT + name, spec, lambda slot_count, *_: make_actor(spec, slot_count)
    )
    return _add_opponent(eval_target, options), spec


def _add_opponent(eval_target: EvalTarget, options: Mapping[str, Any]) -> EvalTarget:
    """Return `eval_target` with the opponent that `options` name, or else the env's own."""
    opponent_name = get_opponent_name(options)
    if opponent_name is None:
        if not eval_target.required_options:
            return eval_target
        return replace(
            eval_target, spec=_override_spec(eval_target.spec, eval_target.required_options)
        )
    if SEARCH in options:
        raise OptionError(f"{SEARCH} works with the env's built-in opponent, but not with {VERSUS}")
    opponent_options = _get_second_team_options(eval_target.spec)
    return combine_opponents(
        eval_target, _load_single_target(opponent_name, eval_target.spec.env_id, opponent_options)
    )


def get_opponent_name(options: Mapping[str, Any]) -> str | None:
    """Return the target that the option `versus` names, or None if it is not set."""
    name = options.get(VERSUS)
    if not isinstance(name, str | None):
        raise OptionError(f"{VERSUS} must name a target, such as random, not {name!r:.80}")
    return name


def combine_opponents(eval_target: EvalTarget, opponent: EvalTarget) -> EvalTarget:
    """Combine the first and the second team's targets into one target of the two-team env."""
    required_options = {**eval_target.required_options, **opponent.required_options}
    two_sided_options = simulators.get_two_sided_options(eval_target.spec.env_id)
    spec = _override_spec(eval_target.spec, required_options)
    team_specs = spec, _override_spec(spec, _get_second_team_options(spec))
    two_team_spec = _override_spec(spec, two_sided_options)
    if two_team_spec.agents == spec.agents:
        raise OptionError(
            f"{VERSUS} conflicts with the env options, which already give the opposing team to"
            " agents; remove one of them"
        )

    def make_actor(slot_count: int, seed: int, greedy: bool) -> Actor:
        actors: list[Actor] = []
        for team, team_target in enumerate((eval_target, opponent)):
            if team_target.make_actor:
                actors.append(team_target.make_actor(slot_count, seed + team, greedy))
            else:
                actors.append(RandomActor(seed + team))
        return TwoTeamActor(actors, team_specs)

    return EvalTarget(
        eval_target.name,
        two_team_spec,
        make_actor,
        {**eval_target.eval_overrides, VERSUS: opponent.name},
        first_team_size=spec.agents,
        objectives=eval_target.objectives + opponent.objectives,
    )


def _get_second_team_options(spec: EnvSpec) -> dict[str, Any]:
    """Return the options of the one-team env in which the agents play the other team of `spec`."""
    overrides = simulators.get_simulator(spec.env_id).get_second_team_options(
        simulators.parse_env_id(spec.env_id)[1], simulators.parse_options(spec.env_id, spec.options)
    )
    return {**spec.options, **overrides}


def _override_spec(spec: EnvSpec, options: Mapping[str, Any]) -> EnvSpec:
    return build_env_spec(spec.env_id, {**spec.options, **options})


def _resolve_env(
    name: str, options: Mapping[str, Any], read_files: bool
) -> tuple[str, Mapping[str, Any]]:
    """Return the env id and options for an id, a short name or, if `read_files`, a file."""
    return resolve_env(name, options) if read_files else (resolve_env_name(name), options)


def _load_single_target(
    target: str, env_id: str | None, options: Mapping[str, Any], read_files: bool = False
) -> EvalTarget:
    path = checkpoint_file(target)
    if path:
        from simyard.checkpoints import Checkpoint  # imports torch, which takes seconds

        name = str(path) if is_stored(target) else target
        return load_checkpoint_target(name, Checkpoint.load(path), env_id, options, read_files)
    if SEARCH in options:
        raise OptionError(
            f"{SEARCH} needs a policy that simyard trained, but the target is {target}"
        )
    if is_stored(target):
        return _load_model_target(target, env_id, options, read_files)
    if env_id is None:
        raise OptionError(f"{target} needs an env; specify one with --env")
    env_id, options = _resolve_env(env_id, options, read_files)
    spec = build_env_spec(env_id, simulators.read_files(env_id, options) if read_files else options)
    if target == RANDOM:
        return EvalTarget(target, spec, None)
    script, script_options = simulators.get_script(env_id, target.removeprefix(SCRIPTED))
    return EvalTarget(
        target,
        spec,
        lambda slot_count, *_: script(spec, slot_count),
        required_options=script_options,
    )


def _load_model_target(
    target: str, env_id: str | None, options: Mapping[str, Any], read_files: bool
) -> EvalTarget:
    """Load another tool's model file, by default for the env that the file records."""
    model = load_model_file(StorePath.from_location(target), options)
    if env_id:
        env_id, options = _resolve_env(env_id, options, read_files)
    elif model.env:
        env_id = model.env
        authorize_stored_env(env_id, model.env_options)
    else:
        raise OptionError(f"{target} needs an env; specify one with --env")
    options = {key: value for key, value in options.items() if key not in model.settings}
    options = simulators.read_files(env_id, options) if read_files else options
    inherited = _inherit_options(model, env_id) if model.env else {}
    spec = build_env_spec(
        env_id, override_options(inherited, options, simulators.get_options_class(env_id))
    )
    return EvalTarget(target, spec, model.create_actor_factory(spec), model.settings)


def _inherit_options(metadata: "CheckpointMetadata | ModelFile", env_id: str) -> Mapping[str, Any]:
    """Return the options of the trained env that also apply to `env_id`."""
    if env_id == metadata.env:
        return metadata.env_options
    if simulators.parse_env_id(env_id)[0] != simulators.parse_env_id(metadata.env)[0]:
        return {}
    source = simulators.get_options_class(metadata.env)
    destination = simulators.get_options_class(env_id)
    return select_shared_options(metadata.env_options, source, destination)


def _reject_misspelled_keys(options: Mapping[str, Any], env_id: str, keys: list[str]) -> None:
    """Raise OptionError if an option that `env_id` lacks resembles one of the target's `keys`."""
    options_class = simulators.get_options_class(env_id)
    if options_class.model_config.get("extra") == "allow":
        return
    for name in options.keys() - options_class.model_fields.keys():
        if difflib.get_close_matches(name, keys, cutoff=MIN_KEY_SIMILARITY):
            raise OptionError(format_unknown_name("key", name, keys))


def load_checkpoint_target(
    name: str,
    checkpoint: "Checkpoint",
    env_id: str | None,
    options: Mapping[str, Any],
    read_files: bool = False,
) -> EvalTarget:
    """Create the target `name` from `checkpoint`, by default for the env that it trained on.

    `options` override the checkpoint's env options. They may also adjust the policy, or hold the
    table `search`.
    """
    from simyard.policies import split_eval_overrides
    from simyard.policies.actor import PolicyActor
    from simyard.policies.protocols import HasEvalOverrides
    from simyard.search import SearchActor, SearchOptions

    metadata = checkpoint.metadata
    if env_id:
        env_id, options = _resolve_env(env_id, options, read_files)
    else:
        env_id = metadata.env
        authorize_stored_env(env_id, metadata.env_options)
    metadata.require_plugins(env_id)
    search_table = options.get(SEARCH)
    options = {key: value for key, value in options.items() if key != SEARCH}
    eval_overrides, options = split_eval_overrides(metadata.policy["kind"], options)
    _reject_misspelled_keys(options, env_id, [VERSUS, SEARCH, *type(eval_overrides).model_fields])
    options = simulators.read_files(env_id, options) if read_files else options
    inherited = _inherit_options(metadata, env_id)
    env_options = override_options(inherited, options, simulators.get_options_class(env_id))
    spec = build_stored_env_spec(env_id, env_options, metadata.hosted_spec)
    policy = checkpoint.policy(spec)
    if isinstance(policy, HasEvalOverrides):
        policy.apply_eval_overrides(eval_overrides)
    changed_settings = eval_overrides.model_dump(exclude_defaults=True)
    if search_table is None:
        return EvalTarget(
            name,
            spec,
            functools.partial(PolicyActor, policy, spec),
            changed_settings,
            objectives=(metadata.recipe.get("objective"),),
        )
    search = SearchOptions.from_critic_config(metadata.critic_config, search_table)
    # The search must use the rewards that the critic was trained on.
    training_options = metadata.recipe["training_options"] if env_id == metadata.env else {}
    reward_options = simulators.get_simulator(env_id).reward_options
    search_spec = _override_spec(
        spec, {key: value for key, value in training_options.items() if key in reward_options}
    )
    make_actor = functools.partial(SearchActor, policy, search_spec, search)
    make_actor(1, 0, True)  # raises now if the env or the policy does not support search
    return EvalTarget(name, spec, make_actor, changed_settings | {SEARCH: search.model_dump()})
