"""Runs dm_env_rpc's stock client and its compliance suite against the env server."""

from contextlib import closing

import dm_env
import grpc
import numpy as np
import pytest
from dm_env_rpc.v1 import compliance, dm_env_adaptor, error
from dm_env_rpc.v1 import dm_env_rpc_pb2 as dm
from dm_env_rpc.v1.connection import Connection
from dm_env_rpc.v1.tensor_utils import pack_tensor

import simyard
from tests.support.programs import read_metric


@pytest.fixture
def dm_connection(hosted_env_server):
    with grpc.insecure_channel(hosted_env_server.address) as channel:
        yield Connection(channel)


class WorldFixtureMixin:
    """The attributes that the compliance suite needs. Each test gets a new connection and world."""

    env_id = "snake"
    connection = world_name = specs = None
    has_multiple_world_support = True
    invalid_world_settings = property(lambda _: {"widht": pack_tensor(5), "seed": pack_tensor(-1)})
    invalid_join_settings = property(lambda _: {"sead": pack_tensor(1), "seed": pack_tensor(0.5)})
    required_world_settings = property(lambda self: {"env_id": pack_tensor(self.env_id)})

    @pytest.fixture(autouse=True)
    def _create_world(self, dm_connection):
        self.connection = dm_connection
        self.world_name = dm_env_adaptor.create_world(dm_connection, {"env_id": self.env_id})
        if isinstance(self, compliance.Step):
            self.specs = dm_connection.send(dm.JoinWorldRequest(world_name=self.world_name)).specs
        yield
        dm_connection.send(dm.LeaveWorldRequest())
        dm_connection.send(dm.DestroyWorldRequest(world_name=self.world_name))


class TestCreateDestroyWorld(WorldFixtureMixin, compliance.CreateDestroyWorld): ...


class TestJoinLeaveWorld(WorldFixtureMixin, compliance.JoinLeaveWorld): ...


class TestResetWorld(WorldFixtureMixin, compliance.ResetWorld): ...


class TestReset(WorldFixtureMixin, compliance.Reset):
    def join_world(self):
        return self.connection.send(dm.JoinWorldRequest(world_name=self.world_name)).specs


class TestStep(WorldFixtureMixin, compliance.Step): ...


@pytest.mark.full
class TestMultiAgentContinuousStep(WorldFixtureMixin, compliance.Step):
    env_id = "hosted/tag"


@pytest.mark.parametrize(
    ("env_id", "options", "expected_discounts"),
    [("snake", {"width": 5, "height": 4, "max_steps": 4}, {0, 1}), ("battle/3m", {}, {0})],
)
def test_stock_adaptor_matches_local_env(dm_connection, env_id, options, expected_discounts):
    def squeeze_batch_axes(rows):
        return rows[0, 0] if local_env.spec.agents == 1 else rows[0]

    local_env = simyard.make(env_id, seed=7, **options)
    final_discounts = set()
    adaptor_env, _ = dm_env_adaptor.create_and_join_world(
        dm_connection, {"env_id": env_id, "seed": 7, **options}, {}
    )
    (head,) = local_env.spec.heads
    name = next(iter(local_env.spec.obs))
    step = local_env.reset()
    with closing(adaptor_env):
        for episode in range(12):
            timestep = adaptor_env.reset() if episode % 2 else adaptor_env.step({})
            assert timestep.first()
            while not timestep.last():
                np.testing.assert_equal(
                    timestep.observation["obs"][name], squeeze_batch_axes(step.obs[name])
                )
                actions = local_env.sample_actions()
                step = local_env.step(actions)
                timestep = adaptor_env.step({head: squeeze_batch_axes(actions)})
                np.testing.assert_equal(timestep.reward, squeeze_batch_axes(step.reward))
                assert timestep.last() == step.ended.item()
            np.testing.assert_equal(
                timestep.observation["obs"][name], squeeze_batch_axes(step.final_obs[name])
            )
            assert timestep.discount == step.truncated.item()
            final_discounts.add(timestep.discount)
    assert final_discounts >= expected_discounts


def test_last_step_has_final_mask_and_alive(dm_connection):
    step_count, unlimited_env = 12, simyard.make("battle/3m")
    settings = {"env_id": "battle/3m", "max_steps": step_count}
    limited_env, _ = dm_env_adaptor.create_and_join_world(dm_connection, settings, {})
    (head,), step = unlimited_env.spec.heads, unlimited_env.reset()
    with closing(limited_env):
        limited_env.reset()
        for _ in range(step_count):
            stop_actions = step.alive.astype(np.int32)
            step, timestep = (
                unlimited_env.step(stop_actions),
                limited_env.step({head: stop_actions[0]}),
            )
    assert timestep.last()
    assert not step.alive.all()
    np.testing.assert_equal(timestep.observation["mask"][head], step.mask[0])
    np.testing.assert_equal(timestep.observation["alive"], step.alive[0])
    np.testing.assert_equal(timestep.observation["active"], step.active[0])


def test_invalid_action_leaves_env_unchanged_and_controls_have_bounds(dm_connection):
    env, name = dm_env_adaptor.create_and_join_world(
        dm_connection, {"env_id": "hosted/pendulum"}, {"seed": 1}
    )
    assert env.action_spec()["action"] == dm_env.specs.BoundedArray([1], np.float32, -2, 2)
    env.reset()
    with pytest.raises(error.DmEnvRpcError, match="is 3; choose a finite number"):
        env.step({"action": [3]})
    assert [env.step({"action": [1]}).last() for _ in range(20)] == [False] * 19 + [True]
    env.close()
    dm_connection.send(dm.DestroyWorldRequest(world_name=name))


def test_second_connection_and_oversized_tensor_are_rejected(hosted_env_server, dm_connection):
    env, name = dm_env_adaptor.create_and_join_world(dm_connection, {"env_id": "snake"}, {})
    env.reset()
    oversized_tensor = dm.Tensor(int32s={"array": [1]}, shape=[1 << 20, 1 << 20])
    for request in (
        dm.StepRequest(actions={1: oversized_tensor}),
        dm.CreateWorldRequest(settings={"a": oversized_tensor}),
    ):
        with pytest.raises(error.DmEnvRpcError, match="larger than the limit"):
            dm_connection.send(request)
    with grpc.insecure_channel(hosted_env_server.address) as channel:
        other_connection = Connection(channel)
        for request_type in (dm.JoinWorldRequest, dm.ResetWorldRequest, dm.DestroyWorldRequest):
            with pytest.raises(error.DmEnvRpcError, match=r"joined|has a connection"):
                other_connection.send(request_type(world_name=name))
    assert env.step({"move": 1}).mid()
    assert (
        read_metric(hosted_env_server.metrics_url, "simyard_env_refusals_total", error="UsageError")
        >= 3
    )
