"""Proposes hyperparameter points, by SMAC3's Bayesian optimization or by random search."""

import logging
import math
import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ConfigSpace import Categorical, Configuration, ConfigurationSpace, Float, Integer
from smac import BlackBoxFacade, Scenario
from smac.runhistory import TrialInfo, TrialValue

from simyard_evaluator.tuning.space import Point, TuningConfig

# The fraction of trials sampled at random, before SMAC's surrogate model has data.
INITIAL_DESIGN_FRACTION = 1 / 3
# Real values are rounded, since more digits would be false precision in the output recipe.
SIGNIFICANT_DIGITS = 3

# Suppress SMAC's warning that its initial design is empty.
logging.getLogger("smac.main.config_selector").setLevel(logging.ERROR)


def propose_random_points(search: TuningConfig) -> list[Point]:
    """Return `search.trials` points sampled from the space with the search's seed."""
    space = _build_space(search)
    return [
        _decode_configuration(search, space.sample_configuration()) for _ in range(search.trials)
    ]


def propose_smac_points(
    search: TuningConfig, history: Sequence[tuple[Point, float | None]]
) -> list[Point]:
    """Return the next batch of points, given the evaluated points and their objective values.

    An objective value is None for a failed trial, which counts as the worst value observed. The
    initial points are those of random search, so the two methods share those runs and differ only
    by the surrogate model. SMAC is rebuilt from `history` for each point, so resuming needs no
    other state.
    """
    batch_size = min(search.at_once, search.trials - len(history))
    objectives = [objective for _, objective in history if objective is not None]
    if len(history) < search.trials * INITIAL_DESIGN_FRACTION or not objectives:
        return propose_random_points(search)[len(history) :][:batch_size]
    observations = [
        (point, min(objectives) if objective is None else objective) for point, objective in history
    ]
    for _ in range(batch_size):
        # Constant liar: a pending point gets the mean objective value, to diversify the batch.
        observations.append((_propose_point(search, observations), statistics.fmean(objectives)))
    return [point for point, _ in observations[len(history) :]]


def _propose_point(search: TuningConfig, observations: Sequence[tuple[Point, float]]) -> Point:
    """Return the point that SMAC's Gaussian process, its most sample-efficient model, proposes."""
    space, seed = _build_space(search), (search.seed + len(observations)) % 2**31
    with tempfile.TemporaryDirectory() as output_directory:
        scenario = Scenario(
            space,
            output_directory=Path(output_directory),
            deterministic=True,
            n_trials=10**6,
            seed=seed,
        )
        initial_design = BlackBoxFacade.get_initial_design(scenario, n_configs=0)
        smac = BlackBoxFacade(scenario, initial_design=initial_design, logging_level=False)
        for point, objective in observations:
            trial = TrialInfo(_encode_point(search, space, point), seed=0)
            smac.tell(trial, TrialValue(cost=-objective), save=False)
        try:
            return _decode_configuration(search, smac.ask().config)
        except StopIteration:  # A finite space has no untried point.
            return observations[-1][0]


def _build_space(search: TuningConfig) -> ConfigurationSpace:
    """Build the ConfigSpace. Choices are encoded by index, since values may be lists or tables."""
    space = ConfigurationSpace(seed=search.seed % 2**32)
    for name, parameter in search.space.items():
        low, high = parameter.extremes[:2]
        if parameter.type == "choice":
            space.add(Categorical(name, range(len(parameter.values))))
        elif parameter.type == "integer":
            space.add(Integer(name, (int(low), int(high)), log=parameter.log))
        else:
            space.add(Float(name, (low, high), log=parameter.log))
    return space


def _decode_configuration(search: TuningConfig, configuration: Configuration) -> Point:
    """Decode a ConfigSpace configuration, rounding real values to a few significant digits."""
    point: Point = {}
    for name, parameter in search.space.items():
        value, (low, high) = configuration[name], parameter.extremes[:2]
        if parameter.type == "real":
            # A narrow range gets more digits, so that 0.9995 is not rounded to 1.
            digits = SIGNIFICANT_DIGITS + max(
                0, math.ceil(math.log10(max(-low, high) / (high - low)))
            )
            point[name] = min(max(float(f"{value:.{digits}g}"), low), high)
        else:
            point[name] = parameter.values[value] if parameter.values else int(value)
    return point


def _encode_point(search: TuningConfig, space: ConfigurationSpace, point: Point) -> Configuration:
    """Encode `point` as a ConfigSpace configuration."""
    values = {
        name: parameter.values.index(point[name]) if parameter.values else point[name]
        for name, parameter in search.space.items()
    }
    return Configuration(space, values)
