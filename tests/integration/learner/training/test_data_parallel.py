"""Tests of data-parallel training with the gloo backend."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack

import psutil
import pytest
import torch
from torch.testing import assert_close

import simyard
from simyard import _native
from simyard.checkpoints import Checkpoint
from simyard.runs import Run
from simyard.store import StorePath
from simyard_learner.config import run_config
from simyard_learner.training import data_parallel
from tests.support.cluster import rank_process
from tests.support.cluster.network import Host, Network, wait_for_output
from tests.support.programs import ROOT, SIMYARD, wait_until
from tests.support.training import STEPS_PER_UPDATE, open_run, read_last_tensors, run_training

LOOPBACK_ENVIRONMENT = {"GLOO_SOCKET_IFNAME": "lo"}
TORCHRUN = (sys.executable, "-m", "torch.distributed.run")
LIST_THREADS_SCRIPT = """
import json, os, pathlib, sys, torch
from simyard_learner.distributed import ranks
def print_threads():
    tasks = pathlib.Path("/proc/self/task").iterdir()
    is_batch = lambda task: os.sched_getscheduler(int(task.name)) == os.SCHED_BATCH
    print(json.dumps([((task / "comm").read_text(), is_batch(task)) for task in tasks]))
with ranks.open_process_group(sys.argv[1]):
    torch.optim.Adam([torch.zeros(1, requires_grad=True)])
    print_threads()
print_threads()
"""


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    """The output directory of two ranks that run tests/support/cluster/rank_process.py."""
    directory = tmp_path_factory.mktemp("ranks")
    run_training(directory / "alone", "ippo", stop_after=1, **rank_process.RECIPE)
    command = [sys.executable, "-m", rank_process.__name__, directory / "rendezvous"]
    popen_options = {"cwd": ROOT, "env": os.environ | LOOPBACK_ENVIRONMENT}
    processes = [subprocess.Popen([*command, rank, directory], **popen_options) for rank in "01"]
    try:
        assert [process.wait(200) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    return directory


@pytest.mark.parametrize("masks", rank_process.MASK_CASES)
def test_two_rank_gradient_matches_single_rank_on_concatenated_batch(output_directory, masks):
    first, second = (torch.load(output_directory / f"{masks}-{rank}.pt") for rank in "01")
    assert_close(first, second, rtol=0, atol=0)
    assert_close(first, rank_process.compute_gradient(masks), rtol=1e-5, atol=1e-6)
    assert first["norm"] > 0.1


@pytest.mark.parametrize("recipe", rank_process.RECIPES)
def test_two_ranks_resume_bit_for_bit(output_directory, recipe):
    whole, resumed = (output_directory / recipe / name for name in ("whole", "resumed"))
    assert read_last_tensors(resumed) == read_last_tensors(whole)
    assert open_run(whole).read_latest_row()["steps"] == 3 * STEPS_PER_UPDATE


def test_one_rank_resumes_both_ranks_episodes(output_directory, tmp_path):
    shutil.copytree(output_directory / "qmix-pymarl" / "whole", tmp_path / "run")
    run_training(tmp_path / "run", "qmix-pymarl", resume=True, steps=4 * STEPS_PER_UPDATE)
    run = open_run(tmp_path / "run")
    tensors = Checkpoint.load(run.get_checkpoint_path(4)).tensors
    _, slots, is_complete = tensors["experience/episodes"].T
    assert slots[is_complete == 1].bincount().tolist() == [4 * 16 // 6] * 16
    assert tensors["algorithm/counts"].tolist() == [160, 160 // 8]


def test_checkpoint_has_all_snapshots_and_resumes_at_any_world_size(output_directory):
    run_training(output_directory / "halted", "ippo", resume=True)
    for run in ("halted", "alone"):
        assert open_run(output_directory / run).list_updates() == [1, 2, 3]
        snapshots = _native.split_snapshot(
            read_last_tensors(output_directory / run)["collector/env_snapshots"]
        )
        assert len(set(snapshots)) == 16


@pytest.mark.parametrize(
    ("recipe", "overrides", "message"),
    [
        ("bicnet-paper", {}, "objective = ddpg cannot be trained by several ranks"),
        ("five", {"self_play": {}}, "self_play cannot be used by several ranks"),
        (
            "snake",
            {"start_states": {"failure_fraction": 0.5}},
            "start_states cannot be used by several ranks",
        ),
        ("snake", {"num_envs": 9}, "num_envs = 9 cannot be shared"),
        ("snake", {"ppo": {"minibatch": 9}}, "ppo.minibatch = 9 cannot be shared"),
        ("snake", {"device": "cuda:0"}, "a GPU of its own"),
    ],
)
def test_check_recipe_rejects_unsupported_setting(recipe, overrides, message):
    with pytest.raises(simyard.OptionError, match=message):
        data_parallel.check_recipe(
            run_config.build_recipe(run_config.load_builtin_recipe(recipe), overrides), 2
        )


@pytest.mark.parametrize(
    ("local_ranks", "gpu_counts", "message"),
    [
        ([0, 1], [1, 1], "rank 1 needs GPU 1 of its machine, which has 1"),
        ([0, 1, 0, 1], [2, 2, 0, 0], "rank 2 needs GPU 0 of its machine, which has 0"),
    ],
)
def test_check_gpu_counts_rejects_more_ranks_than_gpus(local_ranks, gpu_counts, message):
    data_parallel.check_gpu_counts(local_ranks, [2] * len(local_ranks))
    data_parallel.check_gpu_counts(local_ranks, [0] * len(local_ranks))
    with pytest.raises(simyard.OptionError, match=message):
        data_parallel.check_gpu_counts(local_ranks, gpu_counts)


def test_torchrun_restarts_killed_rank_from_last_checkpoint(tmp_path):
    """Runs in a network namespace, because torchrun's own store listens on every interface."""
    with ExitStack() as stack:
        host = Host(stack, tmp_path, "node", LOOPBACK_ENVIRONMENT)
        addresses = ["127.0.0.1:50051", "127.0.0.1:50061"]
        servers = [host.serve(*SIMYARD, "serve", f"--listen={address}") for address in addresses]
        for server in servers:
            server.wait_until_ready()
        launch_flags = (
            "--standalone",
            "--local-addr=127.0.0.1",
            "--nproc-per-node=2",
            "--max-restarts=1",
        )
        small_settings = (
            "num_envs=16",
            "rollout_steps=16",
            "steps=1e9",
            "checkpoints.every_seconds=0.2",
        )
        torchrun = host.start(
            *(*TORCHRUN, *launch_flags, "-m", "simyard", "train"),
            *("snake", "--out=run", f"--address={','.join(addresses)}"),
            *(f"--set={setting}" for setting in small_settings),
        )
        run = Run(StorePath.from_location(host.directory / "run"))

        def get_last_update():
            assert torchrun.poll() is None, torchrun.read_output()
            return max(run.list_updates(), default=0)

        wait_until(get_last_update, 200)
        history_before = run.read_history()
        workers = psutil.Process(torchrun.pid).children()
        next(worker for worker in workers if worker.environ().get("RANK") == "1").kill()
        psutil.wait_procs(workers, 100)
        update_at_kill = get_last_update()
        wait_until(lambda: get_last_update() > update_at_kill, 200)
        torchrun.terminate()
        wait_for_output(torchrun, "stopped early")
        assert f"at update {run.list_updates()[-1]:,}," in torchrun.read_output()

    # The row includes timings, so equality shows that training did not start over.
    assert run.read_history()[0] == history_before[0]
    for server in servers:
        events = [json.loads(line) for line in server.read_output().splitlines() if line[0] == "{"]
        assert [event["envs"] for event in events if event.get("event") == "opened"] == [8] * 2


@pytest.fixture(scope="module")
def thread_listings(tmp_path_factory):
    """The (name, uses SCHED_BATCH) pair of each thread, inside a process group and after it."""
    rendezvous_url = f"file://{tmp_path_factory.mktemp('threads')}/a?world_size=1&rank=0"
    command = [sys.executable, "-c", LIST_THREADS_SCRIPT, rendezvous_url]
    lines = subprocess.check_output(command, env=os.environ | LOOPBACK_ENVIRONMENT).splitlines()
    return [json.loads(line) for line in lines]


def test_gloo_threads_exit_with_process_group(thread_listings):
    has_gloo_thread = [any("gloo" in name for name, _ in listing) for listing in thread_listings]
    assert has_gloo_thread == [True, False]


def test_gloo_threads_use_batch_scheduling_but_main_thread_does_not(thread_listings):
    (_, main_is_batch), *other_threads = thread_listings[0]
    assert not main_is_batch
    assert {is_batch for name, is_batch in other_threads if "gloo" in name} == {True}


@pytest.mark.full
def test_two_node_training_uses_store_only_on_main_rank(output_directory, tmp_path):
    """The nodes are launched like the job in k8s/overlays/gpu."""
    set_flags = [
        f"--set={key}={value}" for key, value in run_config._flatten_settings(rank_process.RECIPE)
    ]
    with Network(tmp_path, {"GLOO_SOCKET_IFNAME": "eth0"}) as network:
        first, second = (network.add_host(f"node-{n}", f"10.77.0.{n}") for n in (1, 2))
        launch_flags = "--nnodes=2", f"--master-addr={first.address}", "--master-port=29500"
        nodes = [
            host.start(
                *(*TORCHRUN, *launch_flags, f"--node-rank={node_rank}"),
                *("--module", "simyard", "train", "ippo", "--out=run", *set_flags),
            )
            for node_rank, host in enumerate((first, second))
        ]
        for node in nodes:
            assert node.wait() == 0, node.read_output()
    assert read_last_tensors(first.directory / "run") == read_last_tensors(
        output_directory / "whole"
    )
    assert not list(second.directory.iterdir())
