"""`simyard.evaluate` with callables, in process."""

from collections import namedtuple
from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.agent_scoring import create_policy_agent, take_last_legal_action
from simyard import evaluation
from simyard.actors.callable_agent import AgentRunner, check_actions, select_step_rows
from simyard.agents import evaluate
from simyard.envs import make
from simyard.errors import ActionError, OptionError
from simyard.specs import Field

Pair = namedtuple("Pair", "first second")


@pytest.mark.parametrize("options", [{}, {"max_steps": 12}])
def test_torch_callable_matches_its_checkpoint(options):
    expected = evaluate("pretrained/bicnet-3m", episodes=6, seed=3, **options)
    agent = create_policy_agent("pretrained/bicnet-3m")
    result = evaluate(agent, "battle/3m", episodes=6, seed=3, **expected.options)
    assert result == expected.model_copy(update={"player": "agent/run_policy"})


def test_state_follows_its_slot_and_restarts_with_each_block(monkeypatch):
    monkeypatch.setattr(evaluation, "EPISODES_PER_BLOCK", 7)
    slot_counts, row_counts = [], set()

    def agent(batch):
        if batch.step_index == 0:
            assert batch.state is None
            slot_counts.append(batch.slot_count)
        else:
            assert batch.state["slots"].tolist() == batch.slots.tolist()
            assert batch.state["pair"].second[0].tolist() == batch.slots.tolist()
        row_counts.add(len(batch.slots))
        state = {"slots": batch.slots, "pair": Pair(None, [torch.tensor(batch.slots)])}
        return torch.tensor(batch.slots % 3), state  # Snake has one agent, whose axis is optional

    evaluate(agent, "snake", episodes=10, max_steps=30)
    assert slot_counts == [7, 3]
    assert len(row_counts) > 2


@pytest.mark.parametrize(
    ("env_id", "opponent"), [("moba/5v5", "scripted/hard"), ("battle/5m_vs_6m", "random")]
)
def test_agent_with_opponent_sees_only_its_team(env_id, opponent):
    def agent(batch):
        assert batch.obs.keys() == make(env_id).spec.obs.keys()
        assert batch.alive.shape[1] == batch.reward.shape[1] == batch.spec.agents == 5
        return take_last_legal_action(batch)

    result = evaluate(agent, env_id, episodes=2, max_steps=3, versus=opponent, name="mine")
    assert (result.player, result.options["versus"]) == ("agent/mine", opponent)


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        (lambda batch: np.ones((2, 2), int), r"\[rows, agents\] = \(2, 3\), not \(2, 2\)"),
        (lambda batch: np.ones(2, int), r"\(2, 3\), not \(2,\)"),
        (lambda batch: torch.ones(2, 3, requires_grad=True), "integers, not float32"),
        (lambda batch: None, "integers, not NoneType"),
        (lambda batch: [[1], [1, 1]], "not an array"),
        (lambda batch: {"move": 1}, r"not \['move'\]"),
        (
            lambda batch: [[1, 1, 1], [1, 1, 0]],
            r"step 0, row 1 \(slot 1\), agent 2: action 0 .*\[1,",
        ),
        (lambda batch: np.full((2, 3), -1), "action -1 is illegal"),
        (lambda batch: np.full((2, 3), 2**32 + 1), "action 4294967297 is illegal"),
    ],
)
def test_invalid_actions_are_named(agent, message):
    with pytest.raises(ActionError, match=message):
        evaluate(agent, "battle/3m", episodes=2)


def test_changing_the_mask_legalizes_nothing():
    def agent(batch):
        batch.mask[:] = True
        return np.zeros((2, 3), int)

    with pytest.raises(ActionError, match="action 0 is illegal"):
        evaluate(agent, "battle/3m", episodes=2)


@pytest.mark.parametrize("value", [1.5, np.nan])
def test_continuous_action_outside_its_bounds_is_named(value):
    with make("snake", num_envs=3) as env:
        step, slots = env.reset(), np.array([0, 2])
    spec = replace(env.spec, controls=(Field("force", np.dtype(np.float32), (1, 2), -1, 1),))
    (head,) = spec.heads
    runner = AgentRunner(lambda batch: {head: [0, 0], "force": [[0, 1], [0, value]]}, spec)
    actions = runner.select_actions(select_step_rows(spec, step, slots), slots, 3, 0)
    with pytest.raises(ActionError, match=rf"row 1 \(slot 2\).*'force' {value} .* -1 to 1"):
        check_actions(actions, spec, step, slots, 0)


def test_state_without_a_row_axis_is_refused():
    with pytest.raises(OptionError, match=r"4 rows.*Tensor of shape \(1, 4, 8\)"):
        evaluate(lambda batch: ([0] * 4, torch.zeros(1, 4, 8)), "snake", episodes=4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"agent": 5}, "callable.*not int"),
        ({"env_id": None}, "env_id.*None"),
        ({"episodes": 0}, "episodes"),
        ({"widht": 5}, "did you mean 'width'"),
        ({"record": True}, "record needs"),
        ({"search": {}}, "search needs"),
        ({"agent": "random", "address": "127.0.0.1:1"}, "simyard submit"),
        ({"seed": -1, "address": "127.0.0.1:1"}, "seed cannot be -1"),
    ],
)
def test_invalid_arguments_are_refused(arguments, message):
    with pytest.raises(OptionError, match=message):
        evaluate(**{"agent": take_last_legal_action, "env_id": "snake"} | arguments)
