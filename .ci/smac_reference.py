"""Plays `simyard.smac` beside SMAC's and SMACv2's own code, and exits with 1 on any difference.

Usage: smac_reference.py SOURCE_DIRECTORY [SUBSTRING], where the directory holds the unpacked smac,
smacv2 and epymarl, and SUBSTRING selects cases by name.
"""

import contextlib
import copy
import inspect
import io
import math
import random
import runpy
import sys
import time
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import yaml
from smac_game_stub import Controller, import_references

import simyard.smac
from simyard.smac.arguments import bind_arguments

TOLERANCE = 2e-5  # the battle computes in float32
QUERY_INTERVAL = 12  # steps between comparisons of all other methods and attributes
MAX_STEPS = 60
SMALL_BATTLE_UNITS = 12  # up to which a case plays several episodes
UNIT_FIELDS = ("tag", "unit_type", "health", "shield", "energy", "weapon_cooldown", "pos")
UNCOMPARED_ATTRIBUTES = {"episode_config"}  # the reference gets it from simyard
QUERIES = (
    *("get_env_info", "get_state_dict", "get_visibility_matrix", "get_unit_types"),
    *("get_obs_size", "get_state_size", "get_total_actions", "get_obs_move_feats_size"),
    *("get_obs_enemy_feats_size", "get_obs_ally_feats_size", "get_obs_own_feats_size"),
    *("get_ally_num_attributes", "get_enemy_num_attributes", "seed"),
)
SMACV2_QUERIES = (
    *("get_capabilities", "get_cap_size", "get_obs_ally_capability_size"),
    *("get_obs_feature_names", "get_state_feature_names"),
)
UNIFORM = {"dist_type": "per_agent_uniform", "lower_bound": [0.2], "upper_bound": [0.8]}
ALL_FEATURES = dict.fromkeys(["obs_last_action", "obs_pathing_grid", "obs_terrain_height"], True)
SMAC_VARIANTS = [
    ("2c_vs_64zg", ALL_FEATURES | {"state_timestep_number": True}),
    ("2s3z", {"obs_all_health": False, "reward_only_positive": False, "reward_defeat": -50}),
    ("3m", {"obs_instead_of_state": True, "reward_sparse": True, "move_amount": 3}),
    ("MMM", {"heuristic_ai": True}),
    ("2s3z", {"heuristic_ai": True, "heuristic_rest": True}),
]
# Each is a race, changes to its config, and changes to that config's capability_config.
SMACV2_VARIANTS = [
    ("terran", {"use_unit_ranges": False, "obs_own_pos": False}, {"n_units": 7, "n_enemies": 3}),
    ("terran", ALL_FEATURES | {"obs_timestep_number": True, "state_timestep_number": True}, {}),
    ("terran", {"prob_obs_enemy": 0.5, "reward_only_positive": False}, {}),
    ("terran", {"conic_fov": True, "obs_last_action": True}, {}),
    ("terran", {"heuristic_ai": True, "heuristic_rest": True}, {}),
    ("zerg", {"conic_fov": True, "num_fov_actions": 4, "action_mask": False}, {}),
    ("zerg", {"fully_observable": True, "min_attack_range": 4}, {}),
    ("zerg", {"obs_starcraft": False, "obs_timestep_number": True}, {}),
    ("zerg", {}, {"enemy_mask": {"dist_type": "mask", "mask_probability": 0.5}}),
    ("protoss", {}, {"attack": UNIFORM | {"observe": True}, "health": UNIFORM | {"observe": True}}),
    ("protoss", {}, {"attack": UNIFORM | {"observe": False}}),
    ("protoss", {}, {"health": UNIFORM | {"observe": False}}),
    (
        "protoss",
        {"obs_all_health": False},
        {
            "team_gen": {"dist_type": "all_teams", "unit_types": ["zealot"], "observe": False},
            "start_positions": {"dist_type": "reflect_position", "map_x": 32, "map_y": 32},
        },
    ),
]


class DifferenceError(Exception):
    """simyard's result is not the reference's."""


def require_equal(label: str, actual, expected) -> None:
    """Raise DifferenceError unless the values are equal, to within TOLERANCE for numbers."""
    if isinstance(expected, SimpleNamespace):  # a message, of which simyard may have more fields
        names = UNIT_FIELDS if hasattr(expected, "tag") else vars(expected)
        for name in names:
            require_equal(f"{label}.{name}", getattr(actual, name), getattr(expected, name))
    elif isinstance(expected, Mapping):
        require_equal(f"{label}.keys()", sorted(actual), sorted(expected))
        for key in expected:
            require_equal(f"{label}[{key!r}]", actual[key], expected[key])
    elif isinstance(expected, np.ndarray):
        require_equal(f"{label}.shape", np.shape(actual), expected.shape)
        is_equal = np.abs(np.subtract(actual, expected, dtype=np.float64)) <= TOLERANCE
        if not is_equal.all():
            index = tuple(np.argwhere(~is_equal)[0].tolist())
            raise DifferenceError(f"{label}{list(index)} is {actual[index]}, not {expected[index]}")
    elif isinstance(expected, list | tuple):
        require_equal(f"len({label})", len(actual), len(expected))
        if expected and isinstance(expected[0], int | str) and actual == expected:
            return
        for index, item in enumerate(expected):
            require_equal(f"{label}[{index}]", actual[index], item)
    elif isinstance(expected, float) and math.isclose(actual, expected, abs_tol=TOLERANCE):
        return
    elif actual != expected:
        raise DifferenceError(f"{label} is {actual!r}, not {expected!r}")


def flatten_capabilities(episode_config: dict) -> dict:
    """Drop the last axis of the per-agent draws, since NumPy no longer converts it to a scalar."""
    keys = episode_config.keys() & {"attack", "health"}
    return episode_config | {key: {"item": episode_config[key]["item"].ravel()} for key in keys}


class Comparison:
    """One simyard env, and a reference env that reads its units."""

    def __init__(self, package, arguments: dict) -> None:
        self.is_smacv2 = hasattr(package, "StarCraftCapabilityEnvWrapper")
        name = "StarCraftCapabilityEnvWrapper" if self.is_smacv2 else "StarCraft2Env"
        self.outer = getattr(simyard.smac, name)(**copy.deepcopy(arguments), seed=0)
        outer_reference = getattr(package, name)(**copy.deepcopy(arguments), seed=0)
        self.env = getattr(self.outer, "env", self.outer)
        self.reference = getattr(outer_reference, "env", outer_reference)
        self.reference_members = {*dir(outer_reference)} - {*dir(object)}
        self.module = sys.modules[type(self.reference).__module__]
        self.controller = Controller(self.env)
        self.controller.attach(self.reference)
        self.rng = np.random.default_rng(0)
        self.step_count = 0

    def play_episode(self) -> None:
        """Compare every step of one episode of at most MAX_STEPS steps, unless another follows."""
        with self.share_random_draws(is_reset=True):
            observations, state = self.outer.reset()
            config = [flatten_capabilities(self.env.episode_config)] if self.is_smacv2 else []
            require_equal("reset()", (observations, state), self.reference.reset(*config))
        is_done = False
        while not is_done and (self.has_few_units() or self.env._episode_steps < MAX_STEPS):
            if self.env._episode_steps % QUERY_INTERVAL == 0:
                self.compare_queries()
            is_done = self.compare_step()
            with self.share_random_draws():
                self.compare_call("get_obs")
            self.compare_call("get_state")
            self.compare_call("get_avail_actions")
        self.compare_queries()
        if is_done:
            self.compare_call("get_stats")

    def has_few_units(self) -> bool:
        """Return whether the reference's Python loops over pairs of units are cheap."""
        return self.env.n_agents + self.env.n_enemies <= SMALL_BATTLE_UNITS

    @contextlib.contextmanager
    def share_random_draws(self, is_reset: bool = False) -> Iterator[None]:
        """Give the reference's sightings the random numbers that simyard's are about to draw."""
        if not self.is_smacv2:
            yield
            return
        rng = random.Random()
        if is_reset and not self.step_count:
            rng.seed(self.env.seed())
        else:
            rng.setstate(self.env._sightings.rng.getstate())
        is_random = 0 < self.env.prob_obs_enemy < 1
        self.module.random = rng
        with mock.patch.object(np.random, "rand", rng.random if is_random else lambda: 0.5):
            yield

    def compare_call(self, name: str, *args) -> None:
        """Call a method on both envs, simyard's first."""
        actual = getattr(self.outer, name)(*args)
        require_equal(f"{name}{args!r:.40}", actual, getattr(self.reference, name)(*args))

    def compare_step(self) -> bool:
        """Take one step that mostly attacks, compare its results, and return its done flag."""
        masks = np.array(self.env.get_avail_actions())
        scores = masks * self.rng.random(masks.shape)
        scores[:, self.env.n_actions_no_attack :] *= 3
        actions = scores.argmax(axis=1).tolist()
        reference_actions = list(actions)
        attack_rng = copy.deepcopy(self.env._attack_rng) if self.env.stochastic_attack else None
        commands = None
        if self.env._episode_steps % QUERY_INTERVAL == 0 and self.has_few_units():
            commands = self.predict_commands(actions)

        result = self.outer.step(actions)
        with mock.patch.object(np.random, "default_rng", return_value=attack_rng):
            expected = self.reference.step(reference_actions)
        self.step_count += 1
        scale = max(abs(expected[0]), 1)
        require_equal(
            "step()", (result[0] / scale, *result[1:]), (expected[0] / scale, *expected[1:])
        )
        require_equal("actions after step()", actions, reference_actions)
        if commands is not None:
            require_equal("commands", commands, self.controller.commands)
        for tag in self.controller.killed_tags:
            require_equal(f"health of killed unit {tag}", self.env.agents[tag - 1].health, 0)
        self.controller.killed_tags = []
        return result[1]

    def predict_commands(self, actions: list[int]) -> list:
        """Return the commands for `actions`. They have side effects, so this uses a copy."""
        env = copy.deepcopy(self.env)
        if env.heuristic_ai:
            results = [env.get_agent_action_heuristic(*pair)[0] for pair in enumerate(actions)]
        else:
            results = [env.get_agent_action(*pair) for pair in enumerate(actions)]
        return [result.action_raw.unit_command for result in results if result]

    def compare_queries(self) -> None:
        """Compare the public attributes, and the methods that do not advance the episode."""
        env, reference = self.env, self.reference
        for name, expected in vars(reference).items():
            is_private = name.startswith("_") and name not in ("_episode_steps", "_episode_count")
            if not is_private and name not in UNCOMPARED_ATTRIBUTES:
                require_equal(name, getattr(self.outer, name), expected)
        for name in QUERIES + SMACV2_QUERIES * self.is_smacv2:
            self.compare_call(name)
        for is_ally in (True, False):
            self.compare_call("only_medivac_left", is_ally)
        agent = int(self.rng.integers(env.n_agents))
        ally, enemy = env.agents[agent], env.enemies[int(self.rng.integers(env.n_enemies))]
        with self.share_random_draws():
            self.compare_call("get_obs_agent", agent)
        for name in ("unit_sight_range", "unit_shoot_range", "get_avail_agent_actions"):
            self.compare_call(name, agent)
        for name in ("get_surrounding_pathing", "get_surrounding_height", "unit_max_cooldown"):
            self.compare_call(name, ally)
        self.compare_call("get_surrounding_points", ally, True)
        for direction in simyard.smac.Direction:
            self.compare_call("can_move", ally, direction)
        if ally.shield_max:
            self.compare_call("unit_max_shield", ally)
        if env.unit_type_bits:
            self.compare_call("get_unit_type_id", ally, True)
            self.compare_call("get_unit_type_id", enemy, False)
        if env._episode_steps:
            self.compare_call("reward_battle")
        if self.is_smacv2:
            self.compare_call("get_true_avail_agent_actions", agent)
            self.compare_call("get_capabilities_agent", agent)
            self.compare_call("get_can_shoot", agent, enemy)
            self.compare_call("is_position_in_cone", agent, enemy.pos)
            self.compare_call("agent_cone", agent)
            with self.share_random_draws():
                self.compare_call("get_obs_agent", agent, True)

    def compare_interface(self) -> None:
        """Check that no public member is missing, and that the parameters have the same order."""
        for name in {*self.reference_members, *dir(self.reference)}:
            if not name.startswith("_"):
                require_equal(f"hasattr({name!r})", hasattr(self.outer, name), True)
        parameters = list(inspect.signature(type(self.reference)).parameters)
        bound = bind_arguments(parameters, {"smac_version": 1 + self.is_smacv2})
        require_equal("parameters", [bound.get(name) for name in parameters], parameters)


def list_cases(source_directory: Path, smac, smacv2) -> Iterator[tuple[str, object, dict]]:
    """Yield a name, a reference package and the constructor's arguments for each case."""
    for name in smac.starcraft2.maps.smac_maps.get_smac_map_registry():
        yield name, smac, {"map_name": name}
    for name, changes in SMAC_VARIANTS:
        yield f"{name} with {changes}", smac, {"map_name": name, **changes}
    configs = {}
    for pattern in ("smacv2/**/configs/*.yaml", "epymarl/**/smacv2_configs/*_vs_*.yaml"):
        for path in sorted(source_directory.glob(pattern)):
            configs[path.stem] = yaml.safe_load(path.read_text())["env_args"]
            yield path.name, smacv2, configs[path.stem]
    for race, changes, capability_changes in SMACV2_VARIANTS:
        config = configs[f"sc2_gen_{race}"] | changes
        config["capability_config"] = config["capability_config"] | capability_changes
        yield f"{race} with {changes | capability_changes}", smacv2, config
    zerg = configs["sc2_gen_zerg"]
    yield "SMACv2's defaults", smacv2, {key: zerg[key] for key in ("map_name", "capability_config")}
    yield "MMM in SMACv2", smacv2, {"map_name": "MMM", "capability_config": {}}


def compare_case(package, arguments: dict) -> int:
    """Play one case, and return its number of steps."""
    comparison = Comparison(package, arguments)
    with contextlib.closing(comparison.outer):
        for _ in range(2 if comparison.has_few_units() else 1):
            comparison.play_episode()
        comparison.compare_interface()
    return comparison.step_count


def compare_map_registry(smac, smacv2) -> None:
    """Compare `get_map_params` for SMAC's maps and for the maps that SMACv2 adds."""
    registry = smacv2.starcraft2.maps.smac_maps.get_smac_map_registry()
    registry = registry | smac.starcraft2.maps.smac_maps.get_smac_map_registry()
    for name, expected in registry.items():
        require_equal(f"get_map_params({name!r})", simyard.smac.get_map_params(name), expected)


def run_examples(source_directory: Path) -> None:
    """Run both libraries' random_agents.py unedited, with their imports resolved to simyard."""
    names = ("smac.env", "smacv2.env", "smacv2.env.starcraft2.wrapper")
    with (
        mock.patch.dict(sys.modules, dict.fromkeys(names, simyard.smac)),
        mock.patch.object(time, "sleep"),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        for library in ("smac", "smacv2"):
            path = source_directory / library / library / "examples" / "random_agents.py"
            runpy.run_path(str(path), run_name="__main__")


def main(source_directory: Path, substring: str = "") -> int:
    """Run the selected cases, print each difference, and return the exit status."""
    warnings.filterwarnings("ignore", category=FutureWarning, module="smac")  # old NumPy idioms
    smac, smacv2 = import_references(source_directory)
    compare_map_registry(smac, smacv2)
    run_examples(source_directory)
    cases = [case for case in list_cases(source_directory, smac, smacv2) if substring in case[0]]
    step_count = failure_count = 0
    for name, package, arguments in cases:
        try:
            step_count += compare_case(package, arguments)
        except DifferenceError as error:
            failure_count += 1
            print(f"smac-reference: {name}: {error}", file=sys.stderr)
    print(f"smac-reference: {failure_count} of {len(cases)} cases differ; {step_count} steps equal")
    return int(failure_count > 0 or not cases)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), *sys.argv[2:]))
