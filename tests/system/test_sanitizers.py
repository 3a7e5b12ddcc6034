"""The core and every simulator, under the address, undefined-behaviour and thread sanitizers."""

import json
import random
import subprocess

import pytest

from simyard import OptionError, simulators
from simyard.envs.local import build_env_spec
from tests.integration.envs.test_contract import SOME_ENVS
from tests.support.programs import ROOT, require_program

ADDRESS, THREAD = "address,undefined,float-cast-overflow", "thread"
CASES = [
    *((env_id, {}) for env_id in SOME_ENVS),
    ("snake", {"width": 4, "height": 4}),
    ("battle/MMM2", {"opponent": "agent", "prob_obs_enemy": 0.5, "obs_agent_state": True}),
    ("battle/zerg_10_vs_11", {"opponent": "mixed", "shared_layout": True, "advice": True}),
    ("relay", {}),
]

EXTREME_VALUES = {"integer": 2**62, "number": 1e300}
FULL = pytest.mark.full

pytestmark = pytest.mark.timeout(900)


def serialize_settings(value):
    """Serialize settings in the token format that native/tests/exercise.cpp parses."""
    if isinstance(value, dict):
        items = (f"{json.dumps(key)} {serialize_settings(item)}" for key, item in value.items())
        return f"table {len(value)} {' '.join(items)}"
    if isinstance(value, list | tuple):
        return f"list {len(value)} {' '.join(map(serialize_settings, value))}"
    if isinstance(value, str):
        return f"text {json.dumps(value)}"
    return "none" if value is None else f"number {float(value)!r}"


@pytest.fixture(scope="module", params=[ADDRESS, THREAD], ids=["address", "thread"])
def exercise(request):
    cmake, build = require_program("cmake"), ROOT / "build" / request.param.split(",")[0]
    subprocess.run(
        [cmake, "-S", ROOT, "-B", build, f"-DSIMYARD_SANITIZE={request.param}"], check=True
    )
    subprocess.run([cmake, "--build", build, "--parallel", "2"], check=True)
    return build / "exercise"


def run_sanitized(exercise, *arguments, settings=None):
    """Run the sanitized program, assert that it succeeds, and return the counts that it prints."""
    command = [exercise, *map(str, arguments)]
    result = subprocess.run(
        command, input=serialize_settings(settings), capture_output=True, text=True
    )
    assert result.returncode == 0, (settings, result.stderr)
    return list(map(int, result.stdout.split()))


def get_native_settings(env_id, options):
    """Return the native simulator's name and settings for `env_id`."""
    if env_id == "relay":  # defined only in the native tests
        return env_id, {}
    name, variant = simulators.parse_env_id(env_id)
    parsed = simulators.parse_options(env_id, options)
    return name, simulators.SIMULATORS[name].build_settings(variant, parsed)


def get_boundary_values(schema):
    """Return the boundary values that the JSON `schema` of an option allows."""
    if "anyOf" in schema:
        return [value for variant in schema["anyOf"] for value in get_boundary_values(variant)]
    if schema.get("type") in ("integer", "number"):
        low = schema.get("minimum", schema.get("exclusiveMinimum", -EXTREME_VALUES[schema["type"]]))
        high = schema.get("maximum", schema.get("exclusiveMaximum", EXTREME_VALUES[schema["type"]]))
        return [low, low + 1e-30, low + 1, high]
    return schema.get("enum", [False, True] if schema.get("type") == "boolean" else [])


@pytest.mark.parametrize(("env_id", "options"), CASES)
@pytest.mark.parametrize(("steps", "rounds"), [(150, 300), pytest.param(2000, 10_000, marks=FULL)])
def test_fuzzed_snapshots_and_actions_pass_sanitizers(exercise, env_id, options, steps, rounds):
    name, settings = get_native_settings(env_id, options)
    forged_rejections, corrupted_rejections, action_rejections = run_sanitized(
        exercise, name, steps, rounds, settings=settings
    )
    assert 0 < forged_rejections < rounds, "expected both rejected and accepted forged snapshots"
    assert corrupted_rejections > rounds / 2
    assert 0 < action_rejections < rounds


@pytest.mark.parametrize("rounds", [2000, pytest.param(200_000, marks=FULL)])
def test_fuzzed_batches_are_rejected_or_decoded(exercise, rounds):
    assert 0 < run_sanitized(exercise, "batches", rounds)[0] < rounds


def test_search_finds_optimal_wager_values(exercise):
    assert run_sanitized(exercise, "search", 10_000) == [12]


@pytest.mark.parametrize("env_id", SOME_ENVS)
@pytest.mark.parametrize("rounds", [2, pytest.param(100, marks=FULL)])
def test_boundary_options_are_rejected_or_pass_sanitizers(exercise, env_id, rounds):
    option_schemas = type(simulators.parse_options(env_id, {})).model_json_schema()["properties"]
    values = [
        (name, value)
        for name, schema in option_schemas.items()
        for value in get_boundary_values(schema)
    ]
    rng, completed_count = random.Random(0), 0
    while completed_count < rounds:
        options = dict(rng.sample(values, 3))
        try:
            build_env_spec(env_id, options)
        except OptionError:
            continue
        name, settings = get_native_settings(env_id, options)
        assert run_sanitized(exercise, name, 20, 0, settings=settings) == [0, 0, 0]
        completed_count += 1
