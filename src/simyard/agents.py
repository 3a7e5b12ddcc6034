"""`simyard.evaluate`, which scores any callable or target, in this process or on an evaluator."""

import functools
import os
from typing import Any

from simyard import simulators
from simyard.actors.callable_agent import Agent, AgentBatch, CallableActor
from simyard.errors import OptionError, UsageError
from simyard.statistics.intervals import Evaluation

__all__ = ["AgentBatch", "StoredEvaluation", "evaluate"]


class StoredEvaluation(Evaluation, frozen=True):
    """An evaluation that an evaluator has stored as the job `job_id`."""

    job_id: int


def evaluate(
    agent: Agent | str | os.PathLike[str],
    env_id: str | None = None,
    *,
    episodes: int = 100,
    seed: int = 0,
    first_episode: int = 0,
    greedy: bool = True,
    name: str | None = None,
    address: str | None = None,
    token: str | None = None,
    record: bool = False,
    **options: Any,
) -> Evaluation:
    """Run `episodes` episodes, and return each metric's mean with its 95% confidence interval.

    `agent` is a target of `simyard eval`, or a callable. A callable takes an `AgentBatch`, and
    returns actions as for `VectorEnv.step`, or the tuple (actions, state) if it is recurrent. Both
    may be NumPy arrays or torch tensors. The result labels it "agent/" and `name`, which defaults
    to the callable's own. Other keyword arguments are the settings of `simyard eval --set`.

    With `address="HOST:PORT"`, that evaluator steps the envs and stores a job, with a replay if
    `record` is true, and the result is a `StoredEvaluation`. The callable still runs in this
    process. `token` defaults to $SIMYARD_TOKEN.
    """
    settings = {"episodes": episodes, "seed": seed, "first_episode": first_episode}
    if not (callable(agent) or isinstance(agent, str | os.PathLike)):
        raise OptionError(
            f"evaluate: agent must be a callable or a target's name, not {type(agent).__name__}"
        )
    if (callable(agent) or env_id is not None) and not isinstance(env_id, str):
        raise OptionError(f"evaluate: env_id must be a string such as 'snake', not {env_id!r:.80}")
    name = name or getattr(agent, "__name__", type(agent).__name__)
    if address is None:
        if record:
            raise OptionError("evaluate: record needs the address of an evaluator, which stores it")
        return _evaluate_in_process(agent, name, env_id, options, settings | {"greedy": greedy})
    if not callable(agent):
        raise OptionError(
            f"evaluate: address needs a callable agent; queue {agent} with `simyard submit`"
        )
    assert env_id is not None
    settings |= {"sample": not greedy, "record": record}
    return _evaluate_remotely(agent, name, env_id, options, settings, address, token)


def _evaluate_in_process(
    agent: Agent | str | os.PathLike[str],
    name: str,
    env_id: str | None,
    options: dict[str, Any],
    settings: dict[str, Any],
) -> Evaluation:
    try:
        from simyard import evaluation, targets
    except ModuleNotFoundError as error:
        raise UsageError(
            f"evaluate needs the 'eval' extra ({error.name} is missing), or an evaluator's address"
        ) from None

    config = evaluation.EvalConfig.parse(settings, "evaluate")
    if callable(agent):
        make_actor = functools.partial(CallableActor, agent)
        target, _ = targets.load_agent_target(name, make_actor, env_id, options, read_files=True)
    else:
        target = targets.load_target(os.fspath(agent), env_id, options, read_files=True)
    return evaluation.evaluate(target, config)


def _evaluate_remotely(
    agent: Agent,
    name: str,
    env_id: str,
    options: dict[str, Any],
    settings: dict[str, Any],
    address: str,
    token: str | None,
) -> StoredEvaluation:
    from simyard.v1.agent_pb2 import AgentStart  # in-process programs never load gRPC
    from simyard.wire.agent_client import play_agent_job
    from simyard.wire.objects import write_object

    options_json = write_object(simulators.read_files(env_id, options), "options")
    start = AgentStart(env_id=env_id, options_json=options_json)
    for key, value in (settings | {"name": name}).items():
        try:
            setattr(start, key, value)
        except (TypeError, ValueError) as error:
            raise OptionError(f"evaluate: {key} cannot be {value!r:.80}: {error}") from None
    job = play_agent_job(agent, start, address, token)
    return StoredEvaluation(job_id=job.id, **dict(Evaluation.model_validate_json(job.result_json)))
