"""Tests of the properties that simulators declare on their options."""

import pytest

import simyard
from simyard.simulators import SIMULATORS


def test_reward_options_cover_every_variant():
    reward_options = SIMULATORS["moba"].reward_options
    assert {"reward_advance", "reward_last_hit", "reward_decay"} <= reward_options
    assert not {"opponent", "capacity", "max_steps"} & reward_options


def test_renamed_option_error_gives_new_name():
    with pytest.raises(simyard.OptionError, match="renamed to 'starvation_timeout'"):
        simyard.make("snake", patience=5)
